// Takes the manual's pictures of the dashboard from a real grid: `npm run screenshots [-- FOLDER]`.

import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Rig, TASKS, cardOf, go, repository } from "./rig.js";

const folder = process.argv[2] ?? repository("docs");
const rig = new Rig();
try {
  const laptop = await rig.add("laptop", 0);
  await rig.add("lab-1", 1);
  await rig.add("lab-2", 1);
  (await rig.add("lab-3", 1)).run("pause");
  laptop.write("runs.csv", `mode,seed\n${Array.from({ length: 400 }, (_, row) => `${row % 45 === 7 ? "sing" : "shout"},${row}\n`).join("")}`);
  const tool = repository("tests/kernel-cases/tool.wasm");
  await once(laptop.start("map", tool, "--input", "runs.csv", "--grid", "--", "{mode}", "{seed}"), "exit");
  laptop.submit("orbits", TASKS, "--set", "n=12000");

  const page = await rig.open(laptop);
  await page.setViewportSize({ width: 1120, height: 660 });
  await go(page, "Jobs");
  await sleep(25_000);
  await cardOf(page, "orbits").getByText("left").waitFor();
  await page.screenshot({ path: join(folder, "dashboard.png") });
  await go(page, "Peers");
  await page.screenshot({ path: join(folder, "peers.png"), clip: { x: 0, y: 0, width: 1120, height: 420 } });
} finally {
  await rig.close();
}
