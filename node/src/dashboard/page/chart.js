// Small live charts of the last few minutes.

import { make, write } from "./dom.js";
import { count, duration } from "./words.js";

const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
const HEADROOM = 1.15;
/** Work is counted when a step ends, so a rate over less time would only show the steps. */
const RATE_MS = 10_000;
/** Nothing is known of a longer time between two samples, as while the page was hidden, so nothing is drawn there. */
const GAP_MS = 4000;

/** @typedef {{at: number, value: number}} Sample */

/**
 * @param {"svg" | "path"} tag
 * @param {Record<string, string>} attributes
 */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

export class Chart {
  /** Runs of samples, with a gap between each and the next. @type {Sample[][]} */
  #runs = [];
  /** @type {Sample[]} */
  #totals = [];
  #latest = make("b", "");
  #span = make("span", "");
  #peak = make("span", "");
  #area = shape("path", { class: "area" });
  #curve = shape("path", { class: "curve" });
  #format;

  /**
   * @param {HTMLElement} parent
   * @param {string} title
   * @param {(value: number) => string} format
   */
  constructor(parent, title, format = count) {
    this.#format = format;
    const plot = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
    plot.append(shape("path", { class: "rules", d: "M0 0H100M0 50H100M0 100H100" }), this.#area, this.#curve);
    const caption = make("figcaption", "", make("span", "", title), this.#latest);
    parent.append(make("figure", "", caption, plot, make("div", "axis", this.#span, this.#peak)));
  }

  /** Leaves a gap before the next sample. */
  interrupt() {
    this.#runs = [...this.#runs.filter((run) => run.length > 0), []];
    this.#totals = [];
  }

  /** @param {number} value */
  add(value) {
    const now = performance.now();
    this.#runs = this.#runs.map((run) => run.filter(({ at }) => now - at <= LONGEST_MS));
    const run = this.#runs.at(-1);
    if (run && now - (run.at(-1)?.at ?? now) <= GAP_MS) run.push({ at: now, value });
    else this.#runs.push([{ at: now, value }]);

    const runs = this.#runs.filter((run) => run.length > 0);
    const span = Math.max(SHORTEST_MS, now - (runs[0]?.[0]?.at ?? now));
    const peak = Math.max(...runs.flat().map((sample) => sample.value));
    const top = HEADROOM * (peak || 1);
    const lines = runs.map((run) => run.map(({ at, value }) => [100 * (1 - (now - at) / span), 100 * (1 - value / top)]));
    this.#curve.setAttribute("d", lines.map((points) => `M${points.join("L")}`).join(""));
    this.#area.setAttribute("d", lines.map((points) => `M${points.join("L")}V100H${points[0]?.[0]}Z`).join(""));
    write(this.#latest, this.#format(value));
    write(this.#span, `last ${duration(span)}`);
    write(this.#peak, `peak ${this.#format(peak)}`);
  }

  /**
   * Charts how much a total grows each second.
   * @param {number} total
   * @param {boolean} isAtRest Nobody is working, so work from before the last sample does not count.
   */
  addRate(total, isAtRest = false) {
    const now = performance.now();
    const last = this.#totals.at(-1);
    if (last && now - last.at > GAP_MS) this.interrupt();
    this.#totals = this.#totals.filter(({ at }) => now - at <= RATE_MS).slice(isAtRest && total === last?.value ? -1 : 0);
    const earlier = this.#totals[0];
    this.#totals.push({ at: now, value: total });
    if (earlier && now > earlier.at) this.add((1000 * Math.max(0, total - earlier.value)) / (now - earlier.at));
  }
}
