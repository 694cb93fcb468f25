// Small live charts of the last few minutes.

import { count, duration, make, write } from "./common.js";

const SHORTEST_MS = 30_000;
const LONGEST_MS = 300_000;
const HEADROOM = 1.15;
/** Work is counted when a step ends, so a rate over less time would only show the steps. */
const RATE_MS = 10_000;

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
  /** @type {Sample[]} */
  #samples = [];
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

  /** @param {number} value */
  add(value) {
    const now = performance.now();
    this.#samples = [...this.#samples.filter(({ at }) => now - at <= LONGEST_MS), { at: now, value }];
    const span = Math.max(SHORTEST_MS, now - (this.#samples[0]?.at ?? now));
    const peak = Math.max(...this.#samples.map((sample) => sample.value));
    const top = HEADROOM * (peak || 1);
    const points = this.#samples.map(({ at, value }) => [100 * (1 - (now - at) / span), 100 * (1 - value / top)]);
    const line = `M${points.join("L")}`;
    this.#curve.setAttribute("d", line);
    this.#area.setAttribute("d", `${line}V100H${points[0]?.[0]}Z`);
    write(this.#latest, this.#format(value));
    write(this.#span, `last ${duration(span)}`);
    write(this.#peak, `peak ${this.#format(peak)}`);
  }

  /**
   * Charts how much a total grows each second.
   * @param {number} total
   */
  addRate(total) {
    const now = performance.now();
    const earlier = this.#totals.find(({ at }) => now - at <= RATE_MS) ?? this.#totals.at(-1);
    this.#totals = [...this.#totals.filter(({ at }) => now - at <= RATE_MS), { at: now, value: total }];
    if (earlier && now > earlier.at) this.add((1000 * Math.max(0, total - earlier.value)) / (now - earlier.at));
  }
}
