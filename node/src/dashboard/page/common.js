// The node's answers, and what every view needs. Text from the node only ever goes into `textContent`.

/**
 * @typedef {object} NodeState
 * @property {string} id
 * @property {string} name
 * @property {string} activity
 * @property {boolean} paused
 * @property {number} threads
 * @property {string[]} running The job of each step in hand.
 * @property {number} reactions
 * @property {number} steps
 * @property {number} sent
 * @property {number} received
 * @property {number} disk
 * @property {number} memory
 *
 * @typedef {object} Member
 * @property {string} id
 * @property {string} name
 * @property {boolean} up
 * @property {string | null} route
 * @property {number | null} roundTripMs
 * @property {number} reactions
 * @property {number} millis
 * @property {boolean} banned
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {string} owner
 * @property {string} state
 * @property {boolean} ended
 * @property {number} ageMs
 * @property {number} reactions
 * @property {number} molecules
 * @property {number} peersAtWork
 * @property {string | null} failure
 * @property {number} failures
 * @property {string | null} trouble
 * @property {{id: string, reactions: number}[]} shares
 *
 * @typedef {{node: NodeState, members: Member[], jobs: Job[]}} State
 */

/**
 * Asks the node, and throws its explanation if it refuses.
 * @param {string} path
 * @param {unknown} [body] Makes the request a POST.
 */
export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body === undefined ? {} : post).catch(() => {
    throw new Error("The node does not answer. Once it runs again, `brownian dashboard` opens a new page.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * @param {string} selector
 * @param {ParentNode} root
 */
export function find(selector, root = document) {
  const found = root.querySelector(selector);
  if (!(found instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * Leaves the same text alone, so that it stays selected and is not read out again.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Anyone can take any name, so the id goes with it. The marks keep a right-to-left name from reordering its line.
 * @param {State} state
 * @param {string} id
 */
export function nameOf(state, id) {
  const name = state.members.find((member) => member.id === id)?.name;
  return name ? `\u2068${name}\u2069 (${id.slice(0, 8)})` : id.slice(0, 8);
}

export const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.round(millis / 1000);
  if (millis > 0 && millis < 1000) return `${Math.ceil(millis)} ms`;
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${count(seconds / 3600)} h`;
}
