// The submitter's view: the list of jobs, and its search.

import { Card } from "./card.js";
import { List, find, show, steadily } from "./dom.js";
import { news } from "./node.js";
import { exact } from "./words.js";

const JOBS_A_PAGE = 50;

const search = /** @type {HTMLInputElement} */ (find("#search"));
const cards = new List(find("#jobs"), (id) => new Card(id));
let limit = JOBS_A_PAGE;

/** @param {number} jobs */
function askFor(jobs) {
  limit = jobs;
  news.dispatchEvent(new Event("changed"));
}

search.addEventListener("input", () => askFor(JOBS_A_PAGE));
find("#more").addEventListener("click", () => askFor(limit + JOBS_A_PAGE));

export function jobsQuery() {
  return new URLSearchParams({ search: search.value, ended: String(limit) });
}

/** @param {import("./node.js").State} state */
export function showJobs(state) {
  steadily(find("#jobs"), () => cards.show(state.jobs, (job) => job.id, (card, job) => card.show(job, state)));
  find("#no-jobs").hidden = state.jobs.length > 0 || search.value !== "";
  find("#no-match").hidden = state.jobs.length > 0 || search.value === "";
  show(find("#more"), state.moreJobs ? `Show older jobs (${exact(state.moreJobs)})` : "");
}
