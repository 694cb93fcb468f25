// The volunteer's view: what this machine does, and what it has given.

import { Chart } from "./chart.js";
import { List, find, fromTemplate, write } from "./dom.js";
import { onPress, tell } from "./node.js";
import { count, counted, date, duration, nameOf, size } from "./words.js";

const charts = find("#machine-charts");
const threads = new Chart(charts, "Threads at work");
const reactions = new Chart(charts, "Reactions a second");
const traffic = new Chart(charts, "Network", (bytes) => `${size(bytes)}/s`);
const figures = new List(find("#figures"), () => ({ element: fromTemplate("#figure") }));
let isPaused = false;

onPress(find("#pause"), () => tell("pause", !isPaused));

export function showSilence() {
  write(find("#activity"), "It is not known what the node is doing.");
  write(find("#running"), "");
  find("#light").className = "light";
}

/** @param {import("./node.js").State} state */
export function showMachine(state) {
  const { node, members, jobs } = state;
  isPaused = node.paused;
  write(find("#whoami"), nameOf(state, node.id));
  write(find("#activity"), node.activity.replace(/; `brownian unpause`.*/, "."));
  write(find("#pause"), node.paused ? "Unpause" : "Pause");
  find("#light").className = `light ${node.paused ? "paused" : node.running.length > 0 ? "working" : ""}`;

  const here = jobs.filter((job) => node.running.includes(job.id));
  const others = members.filter((member) => member.up).length - 1;
  const company = `${others} other ${others === 1 ? "member is" : "members are"} up`;
  write(find("#running"), here.map((job) => `${job.name}, for ${nameOf(state, job.owner)}`).join("; ") || company);

  const since = node.given.since === null ? "in all" : `since ${date(node.given.since)}`;
  const texts = [
    ["CPU time given", duration(node.given.cpu_ms), since],
    ["Reactions", count(node.given.reactions), `in ${counted(node.given.steps, "finished step")}, since then`],
    ["Memory", size(node.memory), "now, for the whole node"],
    ["Disk", size(node.disk), "now, for jobs' data"],
    ["Sent", size(node.sent), `and ${size(node.received)} received, since the node started`],
  ];
  figures.show(texts, ([label]) => label ?? "", ({ element }, figure) => {
    figure.forEach((text, place) => write(find(`:nth-child(${place + 1})`, element), text));
  });
  threads.add(node.running.length);
  reactions.addRate(node.reactions, node.running.length === 0);
  traffic.addRate(node.sent + node.received);
}
