// One job: its attempts, checkpoints, reasons and the end of its log.

/** @import {Job} from "./parts.js" */
import { ask, element, now, roughly, table, words } from "./parts.js";

/**
 * @typedef {{placement: number, run: number, subsystem: string, nodes: number, startedAt?: string,
 *   endedAt?: string, restoredFrom?: string, reason?: string, message?: string}} Attempt
 * @typedef {{type: string, status: string, reason: string, message?: string}} Condition
 * @typedef {{name: string, time: string, bytes: number, stallMillis: number | null}} Saved
 * @typedef {{status: {phase: string, attempts?: Attempt[], conditions?: Condition[]}, checkpoints: Saved[], why: string}} Details
 */

/** @param {string} time */
const seconds = (time) => Date.parse(time) / 1000;

/** @param {number} bytes */
function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @param {Attempt} it */
const attemptRow = (it) => [
  `${it.placement}.${it.run}`,
  it.subsystem,
  String(it.nodes),
  it.startedAt ? roughly((it.endedAt ? seconds(it.endedAt) : now()) - seconds(it.startedAt)) : "",
  it.restoredFrom ?? "the start",
  it.reason ? `${it.reason}: ${it.message ?? ""}` : "",
];

/** @param {Saved} it */
const savedRow = (it) => [
  it.name,
  `${roughly(now() - seconds(it.time))} ago`,
  size(it.bytes),
  it.stallMillis === null ? "" : `${it.stallMillis} ms`,
];

/**
 * Leaves text that is the same alone, so that it can be scrolled and selected.
 * @param {HTMLElement} place
 * @param {string} text
 */
function update(place, text) {
  const wasAtEnd = place.scrollTop + place.clientHeight >= place.scrollHeight - 4;
  if (place.textContent === text) return;
  place.textContent = text;
  if (wasAtEnd && place.id === "log") place.scrollTop = place.scrollHeight;
}

export class JobView {
  tables = element("div", "");
  why = element("pre", "");
  log = Object.assign(element("pre", ""), { id: "log" });

  /**
   * @param {Job} job
   * @param {HTMLElement} place
   */
  constructor({ namespace, name }, place) {
    this.path = `${namespace}/${name}`;
    const [log, why] = [element("h3", "", "The end of its log"), element("h3", "", "Why this cluster and size")];
    place.replaceChildren(element("h2", "", this.path), this.tables, log, this.log, why, this.why);
  }

  async refresh() {
    const log = ask(`logs/${this.path}`).catch(words);
    try {
      /** @type {Details} */
      const { status, checkpoints, why } = await ask(`jobs/${this.path}`);
      const said = (status.conditions ?? []).filter((it) => it.message);
      const saved = checkpoints.length
        ? [table(["Checkpoint", "Taken", "Size", "Held it up"], checkpoints.map(savedRow))]
        : [];
      this.tables.replaceChildren(
        element("p", status.phase, status.phase),
        ...said.map((it) => element("p", "", element("span", "quiet", `${it.reason}: `), it.message ?? "")),
        table(["Attempt", "Cluster", "Nodes", "Ran", "From", "Ended"], (status.attempts ?? []).map(attemptRow)),
        ...saved,
      );
      update(this.why, why);
    } catch (error) {
      this.tables.replaceChildren(element("p", "bad", words(error)));
    }
    update(this.log, String(await log));
  }
}
