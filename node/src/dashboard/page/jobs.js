// The submitter's view: each job's progress, failures and result, and the peers.

import { Chart } from "./chart.js";
import { ask, count, duration, explain, find, make, nameOf, write } from "./common.js";

/** @import {Job, Member, State} from "./common.js" */

const FORMATS = { text: "Text", csv: "CSV", jsonl: "JSON lines" };
/** Members with a colour of their own in a job's bar. */
const LEADERS = 4;

class Card {
  element = document.importNode(find("article", /** @type {HTMLTemplateElement} */ (find("#job")).content), true);
  /** @type {{reactions: Chart, molecules: Chart, peers: Chart} | undefined} */
  #charts;
  #refusal = "";

  /** @param {string} id */
  constructor(id) {
    for (const [format, label] of Object.entries(FORMATS)) {
      const button = make("button", "", label);
      button.addEventListener("click", async () => {
        button.disabled = true;
        this.#refusal = await download(`jobs/${id}/result?format=${format}`).then(() => "", explain);
        button.disabled = false;
      });
      this.#part(".downloads").append(button);
    }
    this.#part("details").addEventListener("toggle", async (event) => {
      if (event.newState !== "open") return;
      write(this.#part("pre"), await ask(`jobs/${id}/failures`).then((response) => response.text(), explain));
    });
  }

  /** @param {string} selector */
  #part(selector) {
    return find(selector, this.element);
  }

  /**
   * @param {Job} job
   * @param {State} state
   */
  show(job, state) {
    const work = `${count(job.reactions)} reactions in ${duration(job.ageMs)}`;
    write(this.#part(".name"), job.name);
    write(this.#part(".state"), job.state);
    this.#part(".state").dataset.state = job.state;
    write(this.#part(".about"), `${job.id.slice(0, 12)} · ${nameOf(state, job.owner)} · ${work}`);
    write(this.#part(".kind"), job.state === "done" ? "Result" : "Partial result");
    this.#part(".downloads").hidden = job.owner !== state.node.id;

    const problems = [job.failure, job.trouble, this.#refusal].filter(Boolean).join("\n");
    write(this.#part(".failure"), problems);
    this.#part(".failure").hidden = !problems;
    write(this.#part("summary"), job.failure ? "Where it failed" : `Failed reactions set aside: ${job.failures}`);
    this.#part("details").hidden = job.owner !== state.node.id || !(job.failure || job.failures > 0);

    if (!job.ended) this.#chart(job);
    this.#showShares(job, state);
  }

  /** @param {Job} job */
  #chart(job) {
    const parent = this.#part(".charts");
    this.#charts ??= {
      reactions: new Chart(parent, "Reactions a second"),
      molecules: new Chart(parent, "Molecules"),
      peers: new Chart(parent, "Peers at work"),
    };
    this.#charts.reactions.addRate(job.reactions);
    this.#charts.molecules.add(job.molecules);
    this.#charts.peers.add(job.peersAtWork);
  }

  /**
   * @param {Job} job
   * @param {State} state
   */
  #showShares(job, state) {
    const ranked = job.shares.filter((share) => share.reactions > 0).sort((a, b) => b.reactions - a.reactions);
    const shares = ranked.slice(0, LEADERS).map(({ id, reactions }) => ({ label: nameOf(state, id), reactions }));
    const rest = ranked.slice(LEADERS);
    if (rest.length > 0) shares.push({ label: `${rest.length} more`, reactions: sum(rest) });
    const percent = (/** @type {number} */ reactions) => (100 * reactions) / sum(shares);
    const bars = shares.map(({ reactions }) => {
      const bar = make("span", "");
      bar.style.width = `${percent(reactions)}%`;
      return bar;
    });
    this.#part(".shares").replaceChildren(...bars);
    const labels = shares.map(({ label, reactions }) => make("span", "", `${label} ${Math.round(percent(reactions))}%`));
    this.#part(".legend").replaceChildren(...labels);
  }
}

/** @param {{reactions: number}[]} shares */
function sum(shares) {
  return shares.reduce((total, share) => total + share.reactions, 0);
}

/**
 * Fetches before it saves, so that a refusal is shown and not saved as the result.
 * @param {string} path
 */
async function download(path) {
  const response = await ask(path);
  const link = make("a", "");
  link.download = response.headers.get("Content-Disposition")?.split('"')[1] ?? "result";
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * @param {Member} member
 * @param {State} state
 */
function peerRow(member, state) {
  const link = member.id === state.node.id ? "this machine" : (member.route ?? "down");
  const cells = [
    nameOf(state, member.id),
    member.banned ? "banned for a false receipt" : link,
    member.roundTripMs === null ? "" : `${member.roundTripMs.toFixed(1)} ms`,
    count(member.reactions),
    duration(member.millis),
  ];
  return make("tr", member.banned ? "banned" : member.up ? "" : "quiet", ...cells.map((text) => make("td", "", text)));
}

/** @type {Map<string, Card>} */
let cards = new Map();

/** @param {State} state */
export function showGrid(state) {
  cards = new Map(state.jobs.map((job) => [job.id, cards.get(job.id) ?? new Card(job.id)]));
  for (const job of state.jobs) cards.get(job.id)?.show(job, state);
  // Moving a card takes the focus from it, so cards move only when their order has changed.
  const [list, wanted] = [find("#jobs"), [...cards.values()].map((card) => card.element)];
  if (list.children.length !== wanted.length || wanted.some((card, place) => list.children[place] !== card)) {
    list.replaceChildren(...wanted);
  }
  find("#no-jobs").hidden = wanted.length > 0;
  const members = state.members.toSorted((a, b) => Number(b.up) - Number(a.up) || a.name.localeCompare(b.name));
  find("#peers").replaceChildren(...members.map((member) => peerRow(member, state)));
}
