// Asks the node for its state once a second while the page can be seen, and hands it to the views.

import { ask, explain, find, write } from "./common.js";
import { showGrid } from "./jobs.js";
import { showMachine } from "./machine.js";
import { startSettings } from "./settings.js";

const PERIOD_MS = 1000;

const pause = /** @type {HTMLButtonElement} */ (find("#pause"));
let isPaused = false;

function showView() {
  const view = location.hash === "#grid" ? "#grid" : "#machine";
  for (const link of document.querySelectorAll("a")) {
    link.ariaCurrent = String(link.hash === view);
    find(link.hash).hidden = link.hash !== view;
  }
  scrollTo(0, 0);
}

/** @param {string} text */
function showTrouble(text) {
  write(find("#trouble"), text);
  find("#trouble").hidden = !text;
  document.body.classList.toggle("offline", Boolean(text));
  pause.disabled = Boolean(text);
}

async function refresh() {
  const state = /** @type {import("./common.js").State} */ (await (await ask("state")).json());
  isPaused = state.node.paused;
  showMachine(state);
  showGrid(state);
}

async function poll() {
  if (!document.hidden) showTrouble(await refresh().then(() => "", explain));
  setTimeout(poll, PERIOD_MS);
}

pause.addEventListener("click", async () => {
  showTrouble(await ask("pause", !isPaused).then(refresh).then(() => "", explain));
});
addEventListener("hashchange", showView);
showView();
startSettings();
poll();
