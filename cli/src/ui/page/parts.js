// What the views share. Text only ever becomes a text node.

/**
 * @typedef {{cluster: string, start: number, end: number | null, nodes: number, ending: string | null}} Span
 * @typedef {{kind: "Job", namespace: string, name: string, phase: string, cluster: string | null,
 *   created: number, note: string, spans: Span[]}} Job
 * @typedef {{kind: "Subsystem", name: string, site: string | null, system: string | null, state: string,
 *   message: string, nodes: number, idle: number, queued: number, speed: number | null}} Cluster
 */

const token = location.hash.slice(1) || sessionStorage.getItem("token") || "";
sessionStorage.setItem("token", token);
// It is then in no screenshot and no bookmark.
history.replaceState(null, "", "/");

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function ask(path) {
  const response = await fetch(`/api/${path}`, { headers: { "x-decent-token": token } });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @param {unknown} error */
export const words = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} id */
export const byId = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string[]} heading
 * @param {(Node | string)[][]} rows
 */
export function table(heading, rows) {
  const body = rows.map((row) => element("tr", "", ...row.map((cell) => element("td", "", cell))));
  return element("table", "", element("tr", "", ...heading.map((cell) => element("th", "", cell))), ...body);
}

/** @param {number} seconds */
export function roughly(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

export const now = () => Date.now() / 1000;
