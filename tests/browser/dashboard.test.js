// Drives the dashboard of a real node in headless Chromium. BROWNIAN and CHROMIUM name the programs, if they are not
// the release build and the `chromium` on PATH.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

const PATIENCE_MS = 60_000;
const MARKUP = "<img src=x onerror=alert(1)>";
const binary = resolve(process.env.BROWNIAN ?? fileURLToPath(new URL("../../target/release/brownian", import.meta.url)));
const home = mkdtempSync(join(tmpdir(), "brownian-"));
const place = { cwd: home, env: { HOME: home } };

/** @type {import("node:child_process").ChildProcess} */
let node;
/** @type {import("playwright-core").Browser} */
let browser;
/** @type {import("playwright-core").Page} */
let page;
/** Errors of scripts, breaches of the content policy, dialogs, and requests to anywhere else. @type {string[]} */
const surprises = [];

/** @param {...string} words */
function brownian(...words) {
  return execFileSync(binary, words, { ...place, encoding: "utf8", stdio: "pipe" }).trim();
}

/**
 * Submits a program, and gives its card.
 * @param {string} name
 * @param {string} program
 * @param {...string} options
 */
async function submit(name, program, ...options) {
  writeFileSync(join(home, "job.hocl"), program);
  const id = brownian("submit", "job.hocl", "--name", name, ...options);
  await page.getByRole("link", { name: "Jobs and peers" }).click();
  return page.locator("article", { hasText: id.slice(0, 12) });
}

async function dashboardAddress() {
  for (const end = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    try {
      return brownian("dashboard", "--no-open");
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

before(async () => {
  const options = ["--always", "--normal-priority", "--threads", "1", "--no-mdns", "--listen", "/ip4/127.0.0.1/tcp/0"];
  node = spawn(binary, ["node", "--name", MARKUP, ...options], { ...place, stdio: "ignore" });
  const address = await dashboardAddress();
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  page = await browser.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => surprises.push(error.message));
  page.on("dialog", (dialog) => surprises.push(dialog.message()));
  page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && surprises.push(message.text()));
  page.on("request", (request) => request.url().startsWith(address) || surprises.push(request.url()));
  await page.goto(address);
});

after(async () => {
  await browser?.close();
  if (node.kill("SIGKILL")) await once(node, "exit");
  rmSync(home, { recursive: true });
});

test("the button pauses and unpauses the node", async () => {
  await page.getByRole("button", { name: "Pause", exact: true }).click();
  await page.getByText("Not working: it is paused.").waitFor();
  assert.equal(JSON.parse(brownian("status", "--json")).paused, true);
  await page.getByRole("button", { name: "Unpause" }).click();
  await page.getByText("no job needs it").waitFor();
});

test("settings are saved, and a wrong one is explained", async () => {
  await page.locator("[name=memory]").fill("lots");
  await page.getByRole("button", { name: "Save" }).click();
  await page.locator("output.wrong", { hasText: "memory" }).waitFor();
  await page.locator("[name=memory]").fill("2 GB");
  await page.locator("[name=on-battery]").check();
  await page.getByRole("button", { name: "Save" }).click();
  await page.getByText("Saved.").waitFor();
  assert.deepEqual(["memory", "on-battery"].map((key) => brownian("config", "get", key)), ["2 GB", "true"]);
});

test("a job is charted while it lives, and its result downloads", async () => {
  const card = await submit("sum", "< (replace x, y by x + y), 1, 2, 3 >", "--open");
  await card.locator("figure", { hasText: "Molecules" }).locator(".curve[d*=L]").waitFor({ state: "attached" });
  brownian("close", "sum");
  await card.getByText("done", { exact: true }).waitFor();
  const [download] = await Promise.all([page.waitForEvent("download"), card.getByRole("button", { name: "Text" }).click()]);
  assert.match(download.suggestedFilename(), /^sum-[0-9a-f]{8}\.txt$/);
  assert.equal(readFileSync(await download.path(), "utf8"), "6\n");
});

test("failures are shown, and names and messages stay text", async () => {
  const program = `< (replace Task:n by error("${MARKUP}")), Task:1, Task:2 >`;
  const failed = await submit(MARKUP, program);
  await failed.locator(".failure", { hasText: MARKUP }).waitFor();
  assert.equal(await failed.locator(".name").textContent(), MARKUP);
  const kept = await submit("kept", program, "--keep-going");
  await kept.getByText("done", { exact: true }).waitFor();
  await kept.getByText("set aside: 2").click();
  await kept.locator("pre", { hasText: "Task:2" }).waitFor();
  await page.locator("#peers", { hasText: MARKUP }).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});

test("it follows the system's light or dark", async () => {
  /** @param {"light" | "dark"} colorScheme */
  const red = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return Number(String(await page.evaluate("getComputedStyle(document.body).backgroundColor")).match(/\d+/));
  };
  assert.ok((await red("light")) > 200 && (await red("dark")) < 50);
});

test("it says when the node has gone, and has fetched nothing from elsewhere", async () => {
  node.kill();
  await page.getByRole("alert").getByText("does not answer").waitFor();
  assert.deepEqual(surprises, []);
});
