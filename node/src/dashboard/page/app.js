// Asks the node for its state once a second while the page can be seen, and hands it to the views.

import { find, show } from "./dom.js";
import { showFleet } from "./fleet.js";
import { jobsQuery, showJobs } from "./jobs.js";
import { showMachine, showSilence } from "./machine.js";
import { PATIENCE_MS, ask, explain, news, showRefusal } from "./node.js";
import { refreshSettings } from "./settings.js";

const PERIOD_MS = 1000;
const VIEWS = ["#machine", "#grid", "#fleet"];

/** Counts the requests for the state, so that a slow answer never replaces a later one. */
let asked = 0;

function showView() {
  const view = VIEWS.includes(location.hash) ? location.hash : "#machine";
  for (const link of find("nav").querySelectorAll("a")) {
    link.ariaCurrent = String(link.hash === view);
    find(link.hash).hidden = link.hash !== view;
  }
  document.body.style.minHeight = "";
  scrollTo(0, 0);
}

async function refresh() {
  const turn = ++asked;
  let silence = "";
  try {
    const response = await ask(`state?${jobsQuery()}`, { patienceMs: PATIENCE_MS });
    const state = /** @type {import("./node.js").State} */ (await response.json());
    if (turn !== asked) return;
    showMachine(state);
    showJobs(state);
    showFleet(state);
    if (!find("#machine").hidden) await refreshSettings();
  } catch (error) {
    silence = `${explain(error)} What this page shows is out of date.`;
    showSilence();
  }
  show(find("#silence"), silence);
  document.body.classList.toggle("offline", Boolean(silence));
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, PERIOD_MS);
}

find("#refusal button").addEventListener("click", () => showRefusal(""));
news.addEventListener("changed", refresh);
addEventListener("hashchange", showView);
showView();
poll();
