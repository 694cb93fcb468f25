// What the node answers, and how the page asks it and acts on it.

import { find, make, show } from "./dom.js";

/**
 * @typedef {object} NodeState
 * @property {string} id
 * @property {string} activity
 * @property {boolean} paused
 * @property {string[]} running The job of each step in hand.
 * @property {number} reactions Since the node started, as are `sent` and `received`.
 * @property {number} sent
 * @property {number} received
 * @property {number} disk
 * @property {number} memory
 * @property {{cpu_ms: number, reactions: number, steps: number, since: number | null}} given
 *
 * @typedef {object} Member
 * @property {string} id
 * @property {string} name
 * @property {boolean} up
 * @property {string} state
 * @property {number | null} lastSeen
 * @property {{cores: number, memory: number, platform: string, version: string} | null} machine
 * @property {string | null} route
 * @property {number | null} roundTripMs
 * @property {number} reactions
 * @property {number} cpuMs
 * @property {boolean} submits
 * @property {boolean} refused
 *
 * @typedef {object} Progress
 * @property {string} unit "rows", or the tag of the molecules that the job uses up.
 * @property {number} total
 * @property {number} finished
 * @property {number} failed
 * @property {number | null} leftMs
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {string} owner
 * @property {string} state
 * @property {boolean} ended
 * @property {number} submitted
 * @property {number} ageMs
 * @property {number} reactions
 * @property {number} molecules
 * @property {number} peersAtWork
 * @property {string | null} failure
 * @property {number} failures
 * @property {string[]} why What holds the job up.
 * @property {Progress | null} progress
 * @property {{folder: string, version: string | null} | null} sweep `version` changes whenever the summary does.
 * @property {"cancel" | "resume" | null} order What this node may tell the job to do.
 * @property {{id: string, reactions: number}[]} shares
 *
 * @typedef {{node: NodeState, members: Member[], jobs: Job[], moreJobs: number}} State
 */

/** A node that is frozen takes a request and never answers. */
export const PATIENCE_MS = 5000;

/**
 * Asks the node, and throws its explanation if it refuses.
 * @param {string} path
 * @param {{body?: unknown, patienceMs?: number}} options A body makes the request a POST.
 */
export async function ask(path, { body, patienceMs } = {}) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const signal = patienceMs ? AbortSignal.timeout(patienceMs) : null;
  const response = await fetch(`api/${path}`, { ...(body === undefined ? {} : post), signal }).catch(() => {
    const advice = signal?.aborted ? "It may be frozen or overloaded." : "Once it runs again, `brownian dashboard` opens a new page.";
    throw new Error(`The node does not answer. ${advice}`);
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * Changes something on the node.
 * @param {string} path
 * @param {unknown} body
 */
export function tell(path, body) {
  return ask(path, { body, patienceMs: 2 * PATIENCE_MS });
}

/**
 * Fetches before it saves, so that a refusal is shown and not saved as the file.
 * @param {string} path
 */
export async function download(path) {
  const response = await ask(path);
  const link = make("a", "");
  link.download = decodeURIComponent(response.headers.get("Content-Disposition")?.split("''")[1] ?? "result");
  link.href = URL.createObjectURL(await response.blob());
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** @param {unknown} error */
export function explain(error) {
  return error instanceof Error ? error.message : String(error);
}

/** Says in a banner why an action failed, until it is dismissed or another succeeds. @param {string} text */
export function showRefusal(text) {
  show(find("#refusal span"), text);
  find("#refusal").hidden = !text;
}

/** Fires "changed" when the page should ask for the node's state at once. */
export const news = new EventTarget();

/**
 * Runs `action` when the button is pressed. The second half of a double click is ignored, since by then the button may
 * stand for the opposite action. A busy button is not `disabled`, which would cost it the focus.
 * @param {HTMLElement} button
 * @param {() => Promise<unknown>} action
 */
export function onPress(button, action) {
  button.addEventListener("click", async (event) => {
    if (event.detail > 1 || button.ariaBusy) return;
    const label = button.textContent;
    button.ariaBusy = "true";
    showRefusal(await action().then(() => "", (error) => `“${label}” failed. ${explain(error)}`));
    button.ariaBusy = null;
    news.dispatchEvent(new Event("changed"));
  });
}
