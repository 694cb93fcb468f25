// The dashboard as a volunteer uses it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { ENDLESS, MARKUP, Rig, cardOf, eventually, go } from "./rig.js";

const rig = new Rig();
after(() => rig.close());
const desktop = await rig.add(MARKUP, 1);
const page = await rig.open(desktop);

const field = (/** @type {string} */ key) => page.locator(`[name=${key}]`);
const noteOf = (/** @type {string} */ key) => page.locator("label", { has: field(key) }).locator(".note");
const button = (/** @type {string} */ name) => page.getByRole("button", { name, exact: true });
const isPaused = () => JSON.parse(desktop.run("status", "--json")).paused;

/** @param {Record<string, string>} texts */
async function save(texts) {
  for (const [key, text] of Object.entries(texts)) await field(key).fill(text);
  await button("Save").click();
}

test("the button pauses and unpauses, and a double click counts once", async () => {
  await page.getByText("no job needs it").waitFor();
  await page.locator("#pause").dblclick({ delay: 150 });
  await page.getByText("Not working: it is paused.").waitFor();
  await sleep(1000);
  assert.equal(isPaused(), true);
  await button("Unpause").click();
  await page.getByText("no job needs it").waitFor();
});

test("a pause that fails leaves a banner until it is dismissed", async () => {
  await page.route("**/api/pause", (route) => route.fulfill({ status: 409, body: "the disk is full" }), { times: 1 });
  await button("Pause").click();
  await sleep(2500);
  assert.match((await page.getByRole("alert").textContent()) ?? "", /“Pause” failed. the disk is full/);
  await button("Dismiss").click();
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("the form marks a flag, follows a change made elsewhere, and keeps what is being typed", async () => {
  await noteOf("threads").getByText("Set by --threads").waitFor();
  await field("memory").fill("3 GB");
  desktop.run("config", "set", "disk", "7 GB");
  await eventually(async () => assert.equal(await field("disk").inputValue(), "7 GB"));
  assert.equal(await field("memory").inputValue(), "3 GB");

  await field("threads").fill("");
  await save({ threads: "1" });
  await page.getByText("Saved.", { exact: true }).waitFor();
  await noteOf("threads").waitFor({ state: "hidden" });
  const saved = JSON.parse(desktop.run("config", "--json")).filter((/** @type {{value: unknown}} */ it) => it.value);
  const texts = saved.map((/** @type {Record<string, string>} */ it) => `${it.key} ${it.value} ${it.from_flag}`);
  assert.deepEqual(texts, ["threads 1 false", "memory 3 GB false", "disk 7 GB false", "always true true"]);
  await save({});
  await page.getByText("Nothing was changed.").waitFor();
});

test("a wrong value is explained at its field, and hours are said back", async () => {
  await save({ bandwidth: "2 MB/s", disk: "0", memory: "lots", hours: "9-5" });
  await noteOf("disk").getByText("disk cannot be 0").waitFor();
  await noteOf("memory").getByText("a size with a unit").waitFor();
  assert.equal(desktop.run("config", "get", "bandwidth"), "no cap");
  await save({ disk: "", memory: "" });
  await noteOf("hours").getByText("from 09:00 to 05:00 the next day").waitFor();
  assert.equal(desktop.run("config", "get", "bandwidth"), "2 MB");
  await save({ hours: "" });
  await noteOf("hours").waitFor({ state: "hidden" });
});

test("a broken settings file is named, and the form keeps its fields", async () => {
  const file = process.platform === "darwin" ? "Library/Application Support" : ".config";
  desktop.write(`${file}/brownian/settings.toml`, 'threads = 1\nmemory = "plenty"\n');
  await page.reload();
  await page.getByText("The settings file is broken").waitFor();
  assert.equal(await field("memory").inputValue(), "plenty");
  await save({ memory: "2 GB" });
  await page.locator("#broken").waitFor({ state: "hidden" });
});

test("a submitter is refused and taken back, and each member's state is shown", async () => {
  const colleague = await rig.add("colleague", 0);
  await eventually(() => assert.match(colleague.run("peers"), /idle/));
  colleague.submit("runaway", ENDLESS);
  await page.getByText("Working on 1 thread.").waitFor();
  await page.locator("#figures div", { hasText: "CPU time given" }).getByText(/^\d+ s$/).waitFor();
  await go(page, "Peers");
  const row = page.locator("tr", { hasText: "colleague" });
  await row.getByText("not lending").waitFor();
  await row.getByText(/\d+ cores?, .*B/).waitFor();
  await page.locator("tr", { hasText: MARKUP }).getByText("working").waitFor();
  await row.getByRole("button", { name: "Refuse its jobs" }).click();
  await row.getByRole("button", { name: "Stop refusing" }).waitFor();
  assert.equal(JSON.parse(desktop.run("status", "--json")).refused.length, 1);
  await row.getByRole("button", { name: "Stop refusing" }).click();
  await row.getByRole("button", { name: "Refuse its jobs" }).waitFor();

  await go(page, "Jobs");
  await cardOf(page, "runaway").getByText("Molecules").waitFor();
  await cardOf(page, "runaway").getByRole("button", { name: "Stop" }).click();
  await cardOf(page, "runaway").getByText("cancelled").waitFor();
  colleague.node.kill("SIGKILL");
  await go(page, "Peers");
  await row.getByText("gone since").waitFor();
});

/** Runs in the page: the texts whose contrast with what lies behind them is under 4.5. */
function faintTexts() {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminance = (/** @type {string[]} */ layers) => {
    if (!canvas) throw new Error("no canvas");
    for (const colour of layers) Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
    const linear = (/** @type {number} */ part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
    const [red = 0, green = 0, blue = 0] = [...canvas.getImageData(0, 0, 1, 1).data].map((part) => linear(part / 255));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  /** @type {(element: Element | null) => string[]} */
  const behind = (element) => (element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : []);
  const hasText = (/** @type {Element} */ it) => [...it.childNodes].some((node) => node instanceof Text && node.data.trim());
  return [...document.body.querySelectorAll("*")].filter((it) => it.checkVisibility() && hasText(it)).flatMap((element) => {
    const ratio = luminance(behind(element)) / luminance([...behind(element), getComputedStyle(element).color]);
    return Math.max(ratio, 1 / ratio) < 4.5 ? [element.textContent] : [];
  });
}

test("each view fits a phone, and its text has enough contrast in light and dark", async () => {
  desktop.submit("failing", '< (replace 1 by error("no")), 1 >');
  desktop.submit("open", "< 1 >", "--open");
  await go(page, "Jobs");
  await cardOf(page, "open").waitFor();
  await page.setViewportSize({ width: 360, height: 640 });
  const pages = new Set();
  for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
    await page.emulateMedia({ colorScheme });
    pages.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    for (const view of /** @type {const} */ (["Jobs", "Peers", "This machine"])) {
      await go(page, view);
      assert.deepEqual(await page.evaluate(faintTexts), [], `${view}, ${colorScheme}`);
      const right = () => Math.max(...[...document.querySelectorAll("body *")].map((it) => it.getBoundingClientRect().right));
      assert.ok((await page.evaluate(right)) <= 360, view);
    }
  }
  assert.equal(pages.size, 2);
});

test("a banner stays in view while the node is frozen or gone", async () => {
  await button("Save").scrollIntoViewIfNeeded();
  desktop.node.kill("SIGSTOP");
  const banner = page.getByRole("alert").getByText("does not answer");
  await banner.waitFor();
  const top = (await banner.boundingBox())?.y ?? -1;
  assert.ok(top >= 0 && top < 200 && (await page.evaluate(() => scrollY)) > 200);
  await page.getByText("It is not known what the node is doing.").waitFor();
  desktop.node.kill("SIGCONT");
  await banner.waitFor({ state: "hidden" });
  desktop.node.kill();
  await banner.waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  assert.deepEqual(rig.surprises, []);
});
