// One job: how far it is, what holds it up, what failed, and its result.

import { Chart } from "./chart.js";
import { List, find, fromTemplate, make, show, write } from "./dom.js";
import { ask, download, explain, onPress, tell } from "./node.js";
import { counted, date, duration, exact, nameOf, size } from "./words.js";

/** @import {Job, Progress, State} from "./node.js" */

/**
 * A sweep's rows, as its summary has them.
 * @typedef {object} Rows
 * @property {number} total
 * @property {number} done
 * @property {number} failed
 * @property {{row: number, cells: string, error: string, log: string}[]} failures The first of them.
 */

/** The members that are named for their share of a job's work. */
const LEADERS = 4;

export class Card {
  element = fromTemplate("#job");
  /** @type {{reactions: Chart, molecules: Chart, peers: Chart} | undefined} */
  #charts;
  /** @type {Job["order"]} */
  #order = null;
  /** @type {Rows | undefined} */
  #rows;
  /** @type {string | undefined} */
  #rowsVersion;
  #failedRows = new List(this.#part(".rows .stack"), () => {
    const view = { element: fromTemplate("#failed-row"), log: "" };
    onPress(find("button", view.element), () => this.#downloadFile(view.log));
    return view;
  });
  #path;

  /** @param {string} id */
  constructor(id) {
    this.#path = `jobs/${id}`;
    for (const button of this.#part(".downloads").querySelectorAll("button")) {
      const format = button.dataset.format;
      onPress(button, () => (format ? download(`${this.#path}/result?format=${format}`) : this.#listFiles()));
    }
    onPress(this.#part(".folder button"), () => this.#downloadFile("summary.csv"));
    onPress(this.#part(".steer"), () => tell(`${this.#path}/order`, this.#order));
    this.#part(".set-aside").addEventListener("toggle", async (event) => {
      if (event.newState !== "open") return;
      write(this.#part(".set-aside pre"), await ask(`${this.#path}/failures`).then((answer) => answer.text(), explain));
    });
  }

  /** @param {string} selector */
  #part(selector) {
    return find(selector, this.element);
  }

  /** @param {string} name */
  #downloadFile(name) {
    return download(`${this.#path}/file?${new URLSearchParams({ name })}`);
  }

  async #listFiles() {
    const answer = await ask(`${this.#path}/files`);
    const { files, more } = /** @type {{files: {name: string, bytes: number}[], more: number}} */ (await answer.json());
    const buttons = files.map(({ name, bytes }) => {
      const button = make("button", "", `${name} (${size(bytes)})`);
      onPress(button, () => this.#downloadFile(name));
      return button;
    });
    const note = more ? `and ${exact(more)} more; \`brownian result JOB --output DIR\` writes them all` : "";
    this.#part(".files").replaceChildren(...buttons, make("span", "quiet", files.length ? note : "The result is empty."));
  }

  /**
   * @param {Job} job
   * @param {State} state
   */
  show(job, state) {
    const isOwn = job.owner === state.node.id;
    write(this.#part(".name"), job.name);
    write(this.#part(".about"), `${job.id.slice(0, 12)} · ${nameOf(state, job.owner)} · ${date(job.submitted)}`);
    this.#order = job.order;
    show(this.#part(".steer"), job.order ? { cancel: "Stop", resume: "Go on" }[job.order] : "");

    const rows = job.ended ? this.#rows : undefined;
    const progress = rows ? { ...rows, unit: "rows", finished: rows.done + rows.failed, leftMs: null } : job.progress;
    const hasFailures = job.state === "done" && Boolean(progress?.failed || job.failures);
    const label = hasFailures ? "done, with failures" : job.state;
    write(this.#part(".state"), label);
    this.#part(".state").dataset.state = hasFailures ? "failed" : label;
    this.#showProgress(progress);
    show(this.#part(".why"), job.why.join("\n"));
    this.#part(".why").classList.toggle("quiet", job.state === "running");

    show(this.#part(".failure"), job.failure ?? "");
    write(this.#part(".set-aside summary"), job.failure ? "Where it failed" : `Failed reactions set aside: ${job.failures}`);
    this.#part(".set-aside").hidden = !isOwn || Boolean(job.sweep) || !(job.failure || job.failures > 0);
    write(this.#part(".kind"), job.state === "done" ? "Result" : "Partial result");
    this.#part(".downloads").hidden = !isOwn || Boolean(job.sweep);
    this.#showSweep(job);
    this.#chart(job);
    write(this.#part(".work"), `${counted(job.reactions, "reaction")} in ${duration(job.ageMs)}${describeShares(job, state)}`);
  }

  /** @param {Progress | null} progress */
  #showProgress(progress) {
    this.#part(".progress").hidden = !progress;
    if (!progress) return;
    const { unit, total, finished, failed, leftMs } = progress;
    const share = total ? finished / total : 1;
    const failures = failed ? `, ${exact(failed)} failed` : "";
    const what = unit === "rows" ? "rows" : `${unit} used up`;
    write(this.#part(".done"), `${Math.floor(100 * share)}%: ${exact(finished)} of ${exact(total)} ${what}${failures}`);
    write(this.#part(".left"), leftMs === null ? "" : `about ${duration(Math.max(leftMs, 1000))} left`);
    /** @type {HTMLProgressElement} */ (this.#part("progress")).value = share;
  }

  /** @param {Job} job */
  #showSweep({ sweep }) {
    this.#part(".folder").hidden = !sweep;
    this.#part(".folder button").hidden = !sweep?.version;
    write(this.#part(".folder span"), sweep ? `Each row's files are in ${sweep.folder}` : "");
    if (sweep?.version && sweep.version !== this.#rowsVersion) {
      this.#rowsVersion = sweep.version;
      ask(`${this.#path}/rows`)
        .then(async (answer) => (this.#rows = await answer.json()))
        .catch(() => (this.#rowsVersion = undefined));
    }
    const { failed = 0, failures = [] } = this.#rows ?? {};
    this.#part(".rows").hidden = failed === 0;
    const shown = failures.length < failed ? ` (the first ${failures.length}; summary.csv has all)` : "";
    write(this.#part(".rows summary"), `Failed rows: ${exact(failed)}${shown}`);
    this.#failedRows.show(failures, ({ row }) => String(row), (view, { row, cells, error, log }) => {
      view.log = log;
      write(find("b", view.element), `Row ${row}`);
      write(find("span", view.element), cells);
      write(find("pre", view.element), error);
      find("button", view.element).hidden = !log;
    });
  }

  /** A job that has ended has no rate, so its charts go, and come back with a gap if it goes on. @param {Job} job */
  #chart(job) {
    const parent = this.#part(".charts");
    parent.hidden = job.ended;
    if (job.ended) return Object.values(this.#charts ?? {}).forEach((chart) => chart.interrupt());
    this.#charts ??= {
      reactions: new Chart(parent, "Reactions a second"),
      molecules: new Chart(parent, "Molecules"),
      peers: new Chart(parent, "Peers at work"),
    };
    this.#charts.reactions.addRate(job.reactions, job.peersAtWork === 0);
    this.#charts.molecules.add(job.molecules);
    this.#charts.peers.add(job.peersAtWork);
  }
}

/**
 * In words, since a bar of shares would read as progress. The members keep their order as their shares change.
 * @param {Job} job
 * @param {State} state
 */
function describeShares(job, state) {
  const ranked = job.shares.filter((share) => share.reactions > 0).sort((a, b) => b.reactions - a.reactions);
  const all = ranked.reduce((sum, share) => sum + share.reactions, 0);
  const shares = ranked.slice(0, LEADERS).map(({ id, reactions }) => `${nameOf(state, id)} ${Math.round((100 * reactions) / all)}%`);
  const rest = ranked.length > LEADERS ? ` and ${ranked.length - LEADERS} more` : "";
  return all ? `, by ${shares.sort().join(", ")}${rest}` : "";
}
