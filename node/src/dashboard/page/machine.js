// The volunteer's view: what this machine does, and what it has given.

import { Chart } from "./chart.js";
import { count, duration, find, make, nameOf, size, write } from "./common.js";

const charts = find("#machine-charts");
const threads = new Chart(charts, "Threads at work");
const reactions = new Chart(charts, "Reactions a second");
const traffic = new Chart(charts, "Network", (bytes) => `${size(bytes)}/s`);

/** @param {[label: string, value: string, note: string]} texts */
function figure([label, value, note]) {
  return make("div", "", make("dt", "", label), make("dd", "", value), make("dd", "", note));
}

/** @param {import("./common.js").State} state */
export function showMachine(state) {
  const { node, members, jobs } = state;
  write(find("#whoami"), nameOf(state, node.id));
  write(find("#activity"), node.activity.replace(/; `brownian unpause`.*/, "."));
  write(find("#pause"), node.paused ? "Unpause" : "Pause");
  find("#light").className = `light ${node.paused ? "paused" : node.running.length > 0 ? "working" : ""}`;

  const here = jobs.filter((job) => node.running.includes(job.id));
  const others = members.filter((member) => member.up).length - 1;
  const company = `${others} other ${others === 1 ? "member is" : "members are"} up`;
  write(find("#running"), here.map((job) => `${job.name}, for ${nameOf(state, job.owner)}`).join("; ") || company);

  const given = members.find((member) => member.id === node.id)?.millis ?? 0;
  const all = members.reduce((sum, member) => sum + member.millis, 0);
  find("#figures").replaceChildren(
    figure(["Time given", duration(given), `${Math.round((100 * given) / (all || 1))}% of all members'`]),
    figure(["Reactions", count(node.reactions), `in ${count(node.steps)} steps`]),
    figure(["Memory", size(node.memory), "for the whole node"]),
    figure(["Disk", size(node.disk), "of jobs' data"]),
    figure(["Sent", size(node.sent), `and ${size(node.received)} received`]),
  );
  threads.add(node.running.length);
  reactions.addRate(node.reactions);
  traffic.addRate(node.sent + node.received);
}
