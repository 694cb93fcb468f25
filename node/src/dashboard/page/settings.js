// The form with the settings that a running node follows. A field follows the node until the user edits it.

import { List, find, fromTemplate, show, write } from "./dom.js";
import { PATIENCE_MS, ask, explain, showRefusal, tell } from "./node.js";

/**
 * @typedef {object} Setting
 * @property {string} key
 * @property {string | null} value
 * @property {string | null} meaning
 * @property {string} default
 * @property {boolean} from_flag
 * @property {boolean} is_switch
 * @property {string} about
 */

class Field {
  element = fromTemplate("#field");
  input = /** @type {HTMLInputElement} */ (find("input", this.element));
  isEdited = false;
  problem = "";

  constructor() {
    this.input.addEventListener("input", () => {
      [this.isEdited, this.problem] = [true, ""];
      write(find("#saved"), "Not saved yet.");
    });
  }

  get text() {
    return this.input.type === "checkbox" ? String(this.input.checked) : this.input.value;
  }

  /** @param {Setting} setting */
  show(setting) {
    const { input } = this;
    if (!input.name) {
      Object.assign(input, { name: setting.key, type: setting.is_switch ? "checkbox" : "text", placeholder: setting.default });
      write(find("b", this.element), setting.key);
      write(find(".about", this.element), setting.about);
    }
    if (!this.isEdited) {
      input.checked = (setting.value ?? setting.default) === "true";
      if (input.value !== (setting.value ?? "")) input.value = setting.value ?? "";
    }
    const standing = setting.from_flag ? `Set by --${setting.key}, until you save a value.` : (setting.meaning ?? "");
    show(find(".note", this.element), this.problem || (this.isEdited ? "" : standing));
    find(".note", this.element).classList.toggle("wrong", Boolean(this.problem));
    input.ariaInvalid = String(Boolean(this.problem));
  }
}

const fields = new List(find("#fields"), () => new Field());
/** Counts the saves, so that settings read before one are not shown after it. */
let saves = 0;

export async function refreshSettings() {
  const turn = saves;
  const answer = await ask("settings", { patienceMs: PATIENCE_MS });
  const { settings, problem } = /** @type {{settings: Setting[], problem: string | null}} */ (await answer.json());
  if (turn !== saves) return;
  show(find("#broken"), problem ? `The settings file is broken, so the node keeps the settings that it had.\n${problem}` : "");
  fields.show(settings, (setting) => setting.key, (field, setting) => field.show(setting));
}

/** Sends only what was edited, so that a change made elsewhere meanwhile stands. */
async function save() {
  const edited = [...fields.views].filter(([, field]) => field.isEdited);
  if (edited.length === 0) return "Nothing was changed.";
  const changes = Object.fromEntries(edited.map(([key, field]) => [key, field.text]));
  const problems = /** @type {Record<string, string>} */ (await (await tell("settings", changes)).json());
  const isSaved = Object.keys(problems).length === 0;
  saves += 1;
  for (const [key, field] of edited) {
    field.problem = problems[key] ?? "";
    field.isEdited = !isSaved || field.text !== changes[key];
  }
  edited.find(([, field]) => field.problem)?.[1].input.focus();
  await refreshSettings();
  return isSaved ? "Saved." : "Nothing was saved: see the marked field.";
}

find("#settings").addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    write(find("#saved"), await save());
    showRefusal("");
  } catch (error) {
    showRefusal(`The settings were not saved. ${explain(error)}`);
  }
});
