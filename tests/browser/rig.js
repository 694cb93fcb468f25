// Real nodes on loopback, and their dashboards in headless Chromium. BROWNIAN and CHROMIUM name the programs, if they
// are not the release build and the `chromium` on PATH.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

export const MARKUP = "<img src=x onerror=alert(1)>";
export const ENDLESS = "< (replace Count:n by Count:n + 1), Count:0 >";
/** Uses up `n` tasks at a steady pace. */
export const TASKS = `param n = 2000 in param rounds = 3_000_000 in
  let spin(x, left) = if left == 0 then x else spin((x * 48271 + left) % 2147483647, left - 1) in
  < (replace Task:i by Done:spin(i, rounds)), for i in 1..n yield Task:i >`;

const PATIENCE_MS = 60_000;

/** @param {string} path From the repository's root. */
export function repository(path) {
  return fileURLToPath(new URL(`../../${path}`, import.meta.url));
}

const binary = resolve(process.env.BROWNIAN ?? repository("target/release/brownian"));

/**
 * Tries until `attempt` stops throwing.
 * @template T
 * @param {() => T | Promise<T>} attempt
 */
export async function eventually(attempt) {
  for (const end = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > end) throw error;
    }
  }
}

/** A node, and its user's home directory. */
export class Machine {
  home = mkdtempSync(join(tmpdir(), "brownian-"));
  #place = { cwd: this.home, env: { HOME: this.home } };

  /** @param {string[]} options */
  constructor(options) {
    const confined = ["--always", "--normal-priority", "--no-mdns", "--listen", "/ip4/127.0.0.1/tcp/0"];
    this.node = this.start("node", ...confined, ...options);
  }

  /** @param {...string} words */
  start(...words) {
    return spawn(binary, words, { ...this.#place, stdio: "ignore" });
  }

  /** @param {...string} words */
  run(...words) {
    return execFileSync(binary, words, { ...this.#place, encoding: "utf8", stdio: "pipe" }).trim();
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  write(name, text) {
    writeFileSync(join(this.home, name), text);
  }

  /**
   * @param {string} name
   * @param {string} program
   * @param {...string} options
   */
  submit(name, program, ...options) {
    this.write("job.hocl", program);
    return this.run("submit", "job.hocl", "--name", name, ...options);
  }
}

export class Rig {
  /** Errors of scripts, breaches of the content policy, dialogs, and requests to anywhere else. @type {string[]} */
  surprises = [];
  /** @type {Machine[]} */
  #machines = [];
  /** @type {import("playwright-core").Browser | undefined} */
  #browser;

  /**
   * Starts a node, which joins the first one's grid.
   * @param {string} name
   * @param {number} threads
   */
  async add(name, threads) {
    const ticket = this.#machines[0]?.run("invite", "--submit");
    const machine = new Machine(["--name", name, "--threads", String(threads), ...(ticket ? ["--join", ticket] : [])]);
    this.#machines.push(machine);
    await eventually(() => machine.run("peers"));
    return machine;
  }

  /** @param {Machine} machine */
  async open(machine) {
    const address = machine.run("dashboard", "--no-open");
    const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
    const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"];
    this.#browser ??= await chromium.launch({ executablePath, args });
    const page = await this.#browser.newPage({ viewport: { width: 1120, height: 720 } });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => this.surprises.push(error.message));
    page.on("dialog", (dialog) => this.surprises.push(dialog.message()));
    page.on("console", (message) => /Content Security|Trusted/i.test(message.text()) && this.surprises.push(message.text()));
    page.on("request", (request) => request.url().startsWith(address) || this.surprises.push(request.url()));
    await page.goto(address);
    return page;
  }

  async close() {
    await this.#browser?.close();
    for (const { node, home } of this.#machines) {
      if (node.kill("SIGKILL")) await once(node, "exit");
      rmSync(home, { recursive: true });
    }
  }
}

/**
 * @param {import("playwright-core").Page} page
 * @param {"This machine" | "Jobs" | "Peers"} name
 */
export function go(page, name) {
  return page.getByRole("link", { name, exact: true }).click();
}

/**
 * @param {import("playwright-core").Page} page
 * @param {string} name
 */
export function cardOf(page, name) {
  return page.locator("article").filter({ has: page.getByRole("heading", { name, exact: true }) });
}
