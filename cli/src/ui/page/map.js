// The federation: this site in the middle, and each cluster around it as a ring that fills with its load.

/** @import {Cluster} from "./parts.js" */

const RADIUS = 30;

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(...children);
  return made;
}

/** @param {Cluster} cluster */
function health({ state }) {
  if (state === "Ready") return "good";
  return state === "Cordoned" || state === "Draining" ? "warn" : "bad";
}

/**
 * @param {Cluster} cluster
 * @param {number} x
 * @param {number} y
 */
function ring(cluster, x, y) {
  const { name, site, system, state, message, nodes, idle, queued, speed } = cluster;
  const busy = nodes ? Math.round((100 * (nodes - idle)) / nodes) : 0;
  const where = [system, site ? `site ${site}` : "here"].filter(Boolean).join(", ");
  const figures = state === "Ready" ? `${nodes - idle}/${nodes} nodes, ${queued} queued` : state;
  const arc = { r: RADIUS, pathLength: 100, "stroke-dasharray": `${busy} 100`, transform: "rotate(-90)" };
  // Its words go on the side that is away from its line.
  const top = y < -1 ? -RADIUS - 28 : RADIUS + 20;
  return shape(
    "g",
    { transform: `translate(${x} ${y})` },
    shape("title", {}, message || (speed ? `The link carries ${speed} MB/s` : state)),
    shape("circle", { r: RADIUS }),
    shape("circle", { ...arc, class: "load Running" }),
    shape("text", { y: 5 }, nodes ? `${busy}%` : "?"),
    shape("text", { y: top }, `${name} (${where})`),
    shape("text", { y: top + 16, class: health(cluster) }, figures),
  );
}

/** @param {Cluster[]} clusters */
export function drawMap(clusters) {
  const sorted = clusters.toSorted((a, b) => `${a.site ?? ""}/${a.name}`.localeCompare(`${b.site ?? ""}/${b.name}`));
  const reach = Math.max(100, 26 * sorted.length);
  const places = sorted.map((cluster, at) => {
    const angle = (2 * Math.PI * at) / sorted.length - Math.PI / 2;
    return { cluster, x: 1.6 * reach * Math.cos(angle), y: reach * Math.sin(angle) };
  });
  const lines = places.map(({ cluster, x, y }) =>
    shape("line", { x2: x, y2: y, class: health(cluster) === "bad" ? "bad broken" : "good" }),
  );
  const [width, height] = [1.6 * reach + 100, reach + 78];
  return shape(
    "svg",
    {
      viewBox: `${-width} ${-height} ${2 * width} ${2 * height}`,
      role: "img",
      "aria-label": "The clusters and their load",
    },
    ...lines,
    shape("circle", { r: RADIUS + 4 }),
    shape("text", { y: 5 }, "this site"),
    ...places.map(({ cluster, x, y }) => ring(cluster, x, y)),
  );
}
