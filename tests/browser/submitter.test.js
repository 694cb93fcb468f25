// The dashboard as a submitter uses it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";

import { ENDLESS, MARKUP, Rig, TASKS, cardOf, eventually, go, repository } from "./rig.js";

const rig = new Rig();
after(() => rig.close());
const laptop = await rig.add("laptop", 1);
const page = await rig.open(laptop);
await go(page, "Jobs");

/**
 * @param {import("playwright-core").Locator} within
 * @param {string | RegExp} name Of the button.
 */
async function download(within, name) {
  const [file] = await Promise.all([page.waitForEvent("download"), within.getByRole("button", { name }).first().click()]);
  return { name: file.suggestedFilename(), bytes: readFileSync(await file.path()) };
}

/**
 * @param {import("playwright-core").Locator} card
 * @param {string} state
 */
function reaches(card, state) {
  return card.locator(".state").getByText(state, { exact: true }).waitFor();
}

test("a job shows the share that is done, and why it has stalled", async () => {
  laptop.submit("tasks", TASKS, "--set", "n=20000");
  const card = cardOf(page, "tasks");
  await card.getByText(/^\d+%: [\d,]+ of 20,000 Task used up$/).waitFor();
  await card.getByText(/^about .* left$/).waitFor();
  laptop.run("pause");
  await reaches(card, "stalled");
  const why = (await card.locator(".why").textContent()) ?? "";
  assert.ok(why && laptop.run("status", "tasks").includes(why), why);
  assert.equal(await card.locator(".left").textContent(), "");
  await card.locator("figcaption", { hasText: "Peers at work" }).getByText("0", { exact: true }).waitFor();
  laptop.run("unpause");
  await reaches(card, "running");
});

test("a job is stopped and goes on, with final figures and then a gap in its charts", async () => {
  const card = cardOf(page, "tasks");
  await card.getByRole("button", { name: "Stop" }).click();
  await reaches(card, "cancelled");
  assert.equal(await card.getByText("Peers at work").isVisible(), false);
  await card.getByText(/reactions in .*, by .*laptop.* 100%/).waitFor();
  await card.getByRole("button", { name: "Go on" }).click();
  await reaches(card, "running");
  const curve = card.locator("figure", { hasText: "Molecules" }).locator(".curve");
  await eventually(async () => assert.match((await curve.getAttribute("d")) ?? "", /^M.*L.*M/));
  laptop.run("cancel", "tasks");
});

test("a result downloads as text, and its files as themselves", async () => {
  laptop.submit("sum", "< (replace x, y by x + y), 1, 2, 3 >", "--wait");
  const text = await download(cardOf(page, "sum"), "Text");
  assert.match(text.name, /^sum-[0-9a-f]{8}\.txt$/);
  assert.equal(String(text.bytes), "6\n");

  laptop.run("submit", repository("examples/mandelbrot.hocl"), "--set", "width=40", "--set", "height=30", "--wait");
  await cardOf(page, "mandelbrot").getByRole("button", { name: "Files" }).click();
  const picture = await download(cardOf(page, "mandelbrot"), /^mandelbrot\.png/);
  assert.deepEqual([picture.name, picture.bytes.toString("latin1", 1, 4)], ["mandelbrot.png", "PNG"]);
});

test("failures are shown, and names and messages stay text", async () => {
  const program = `< (replace Task:n by error("${MARKUP}")), Task:1, Task:2 >`;
  laptop.submit(MARKUP, program);
  await cardOf(page, MARKUP).locator(".failure", { hasText: MARKUP }).waitFor();
  laptop.submit("kept", program, "--keep-going");
  const kept = cardOf(page, "kept");
  await reaches(kept, "done, with failures");
  await kept.getByText("set aside: 2").click();
  await kept.locator("pre", { hasText: "Task:2" }).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
});

test("a sweep shows its rows, each that failed with its log, and where its files are", async () => {
  const modes = Array.from({ length: 40 }, (_, row) => (row % 13 === 5 ? "sing" : "shout"));
  laptop.write("runs.csv", `mode,seed\n${modes.map((mode, row) => `${mode},${row}\n`).join("")}`);
  laptop.run("pause");
  const tool = repository("tests/kernel-cases/tool.wasm");
  const sweep = laptop.start("map", tool, "--input", "runs.csv", "--grid", "--", "{mode}", "{seed}");
  const ended = once(sweep, "exit");
  const card = page.locator("article", { hasText: "Each row's files are in" });
  try {
    await card.getByText("0%: 0 of 40 rows").waitFor();
    laptop.run("unpause");
    await ended;
  } finally {
    sweep.kill("SIGKILL");
  }
  await card.getByText("100%: 40 of 40 rows, 3 failed").waitFor();
  await reaches(card, "done, with failures");
  await card.getByText("Failed rows: 3").click();
  await card.getByText("mode = sing, seed = 18").waitFor();
  const log = String((await download(card, "Log")).bytes).trim();
  assert.ok(log && (await card.locator(".rows pre").first().textContent())?.includes(log));
  assert.equal(String((await download(card, "summary.csv")).bytes).trim().split("\n").length, 41);
  assert.match((await card.locator(".folder span").textContent()) ?? "", /brownian-.*\/results$/);
});

test("a new job takes neither the focus nor the selection, and moves nothing under the pointer", async () => {
  const card = cardOf(page, "sum");
  const csv = card.getByRole("button", { name: "CSV" });
  await csv.focus();
  await card.locator(".name").evaluate((name) => getSelection()?.selectAllChildren(name));
  await csv.hover();
  const before = await csv.boundingBox();
  laptop.submit("newcomer", "< 1 >", "--open");
  await cardOf(page, "newcomer").getByText("Molecules").waitFor({ state: "attached" });
  assert.deepEqual(await page.evaluate(() => [document.activeElement?.textContent, String(getSelection())]), ["CSV", "sum"]);
  assert.ok(Math.abs(((await csv.boundingBox())?.y ?? 0) - (before?.y ?? Infinity)) < 2);
});

test("an old job that ends after fifty newer ones keeps its card, and the rest can be searched", async () => {
  laptop.submit("veteran", ENDLESS, "--open");
  laptop.run("pause");
  for (let number = 0; number < 52; number++) laptop.run("cancel", laptop.submit(`quick-${number}`, ENDLESS));
  await cardOf(page, "quick-51").waitFor();
  await cardOf(page, "sum").waitFor({ state: "detached" });
  laptop.run("cancel", "veteran");
  await reaches(cardOf(page, "veteran"), "cancelled");
  await page.reload();
  await cardOf(page, "veteran").getByText(String(new Date().getFullYear())).waitFor();

  await page.getByRole("searchbox").fill("SUM done");
  await cardOf(page, "sum").waitFor();
  assert.equal(await page.locator("article").count(), 1);
  await page.getByRole("searchbox").fill("");
  await page.getByRole("button", { name: "Show older jobs" }).click();
  await cardOf(page, "tasks").waitFor();
  assert.deepEqual(rig.surprises, []);
});
