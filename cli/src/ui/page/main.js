// Keeps the page current.

/** @import {Cluster, Job} from "./parts.js" */
import { JobView } from "./job.js";
import { drawMap } from "./map.js";
import { ask, byId, element, table, words } from "./parts.js";
import { Timeline } from "./timeline.js";

const MOST_LISTED = 200;
const PHASES = ["Running", "Queued", "Pending", "Suspended", "Failed", "Succeeded"];

/** @type {Map<string, Job | Cluster>} */
const rows = new Map();
const timeline = new Timeline(choose);
let version = 0;
/** @type {JobView | undefined} */
let chosen;

/** @param {Job} job */
function choose(job) {
  chosen = new JobView(job, byId("job"));
  chosen.refresh();
}

const clusters = () => [...rows.values()].filter((row) => row.kind === "Subsystem");
const jobs = () => [...rows.values()].filter((row) => row.kind === "Job");

function wanted() {
  const terms = byId("filter").value.toLowerCase().split(/\s+/);
  return jobs().filter((job) => {
    const text = `${job.namespace}/${job.name} ${job.phase} ${job.cluster ?? ""}`.toLowerCase();
    return terms.every((term) => text.includes(term));
  });
}

function drawTimeline() {
  const names = clusters().map((cluster) => cluster.name);
  timeline.draw(wanted(), names.sort(), Number(byId("window").value));
}

function drawList() {
  const all = wanted().sort((a, b) => PHASES.indexOf(a.phase) - PHASES.indexOf(b.phase) || b.created - a.created);
  const listed = all.slice(0, MOST_LISTED).map((job) => {
    const button = Object.assign(element("button", "", job.name), { onclick: () => choose(job), title: job.namespace });
    return [button, element("span", job.phase, job.phase), job.cluster ?? "", job.note];
  });
  const rest = all.length > MOST_LISTED ? `${all.length - MOST_LISTED} more match. Narrow the filter to see them.` : "";
  byId("jobs").replaceChildren(table(["Name", "Phase", "Cluster", "Note"], listed), element("p", "quiet", rest));
}

function drawAll() {
  const all = jobs();
  const counts = PHASES.map((phase) => ({ phase, count: all.filter((job) => job.phase === phase).length }));
  const shown = counts.filter(({ count }) => count > 0).map(({ phase, count }) => `${count} ${phase.toLowerCase()}`);
  byId("counts").textContent = shown.length ? `${all.length} jobs: ${shown.join(", ")}` : "No jobs";
  byId("map").replaceChildren(drawMap(clusters()));
  drawList();
}

async function keepCurrent() {
  try {
    /** @type {{version: number, rows: Record<string, Job | Cluster | null>, troubles: string[]}} */
    const news = await ask(`changes?since=${version}`);
    for (const [key, row] of Object.entries(news.rows)) {
      if (row) rows.set(key, row);
      else rows.delete(key);
    }
    if (news.version !== version || version === 0) drawAll();
    version = news.version;
    byId("trouble").textContent = news.troubles.join(" ");
    drawTimeline();
  } catch (error) {
    byId("trouble").textContent = `Not current: ${words(error)}`;
  }
  setTimeout(keepCurrent, 1000);
}

async function keepJobCurrent() {
  if (!document.hidden) await chosen?.refresh();
  setTimeout(keepJobCurrent, 2000);
}

byId("timeline").append(timeline.canvas);
byId("window").onchange = drawTimeline;
byId("filter").oninput = () => {
  drawList();
  drawTimeline();
};
keepCurrent();
keepJobCurrent();
