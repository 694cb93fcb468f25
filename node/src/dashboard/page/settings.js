// The form with the settings that a running node follows.

import { ask, explain, find, make, write } from "./common.js";

/** @typedef {{key: string, value: string | null, default: string, is_switch: boolean, about: string}} Setting */

const form = find("#settings");

/** @param {Setting} setting */
function field(setting) {
  const input = make("input", "");
  input.name = setting.key;
  input.type = setting.is_switch ? "checkbox" : "text";
  input.placeholder = setting.default;
  input.defaultValue = setting.value ?? "";
  input.defaultChecked = (setting.value ?? setting.default) === "true";
  return make("label", "", make("b", "", setting.key), input, make("small", "quiet", setting.about));
}

async function load() {
  const settings = /** @type {Setting[]} */ (await (await ask("settings")).json());
  find("#fields").replaceChildren(...settings.map(field));
}

/** Sends only what was edited, so that a change made elsewhere meanwhile stands. */
async function save() {
  /** @type {Record<string, string>} */
  const changes = {};
  for (const input of form.querySelectorAll("input")) {
    if (input.value !== input.defaultValue) changes[input.name] = input.value;
    if (input.checked !== input.defaultChecked) changes[input.name] = String(input.checked);
  }
  await ask("settings", changes);
  await load();
}

/**
 * @param {string} text
 * @param {"quiet" | "wrong"} tone
 */
function tell(text, tone) {
  write(find("#saved"), text);
  find("#saved").className = tone;
}

export function startSettings() {
  /** @param {unknown} error */
  const complain = (error) => tell(explain(error), "wrong");
  form.addEventListener("input", () => tell("", "quiet"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    save().then(() => tell("Saved.", "quiet"), complain);
  });
  load().catch(complain);
}
