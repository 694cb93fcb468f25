// The members of the grid: what each is, and what it is doing.

import { List, find, fromTemplate, show, write } from "./dom.js";
import { onPress, tell } from "./node.js";
import { counted, date, duration, nameOf, size } from "./words.js";

/** @import {Member, State} from "./node.js" */

class Row {
  element = fromTemplate("#peer");
  #isRefused = false;

  /** @param {string} id */
  constructor(id) {
    onPress(find("button", this.element), () => tell("refuse", { submitter: id, refuse: !this.#isRefused }));
  }

  /**
   * @param {Member} member
   * @param {State} state
   */
  show(member, state) {
    const cell = (/** @type {number} */ place) => find(`td:nth-child(${place})`, this.element);
    const { machine, roundTripMs, lastSeen } = member;
    const isMe = member.id === state.node.id;
    write(cell(1), nameOf(state, member.id));
    const chip = find(".state", this.element);
    write(chip, member.state === "gone" && lastSeen ? `gone since ${date(lastSeen)}` : member.state);
    chip.dataset.state = member.state;
    write(cell(3), machine ? `${counted(machine.cores, "core")}, ${size(machine.memory)}\n${machine.platform}, ${machine.version}` : "");
    write(cell(4), isMe ? "this machine" : [member.route, roundTripMs && `${roundTripMs.toFixed(1)} ms`].filter(Boolean).join(", "));
    write(cell(5), member.reactions ? `${counted(member.reactions, "reaction")}\n${duration(member.cpuMs)} of CPU time` : "");
    this.#isRefused = member.refused;
    show(find("button", this.element), member.refused ? "Stop refusing" : member.submits && !isMe ? "Refuse its jobs" : "");
  }
}

const rows = new List(find("#peers"), (id) => new Row(id));

/** @param {State} state */
export function showFleet(state) {
  const members = state.members.toSorted((a, b) => Number(b.up) - Number(a.up) || a.name.localeCompare(b.name));
  rows.show(members, (member) => member.id, (row, member) => row.show(member, state));
  const states = members.map((member) => member.state);
  const census = [...new Set(states)].sort().map((name) => `${states.filter((other) => other === name).length} ${name}`);
  write(find("#census"), census.join(", "));
}
