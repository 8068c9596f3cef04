// Each cluster's attempts over time. It is a canvas, so that many thousands cost no more than a few.

/** @import {Job, Span} from "./parts.js" */
import { element, now, roughly } from "./parts.js";

const [LEFT, AXIS, HEIGHT] = [84, 20, 330];

/** @typedef {{job: Job, span: Span, from: number, to: number, lane: number}} Bar */

/** @param {string | null} ending */
function colour(ending) {
  if (ending === null) return "--busy";
  if (ending === "Succeeded") return "--good";
  return ["Vacated", "Reshaped", "Walltime", "Cancelled", "Withdrawn"].includes(ending) ? "--warn" : "--bad";
}

/**
 * Gives each bar the first lane that is free, and returns how many that takes.
 * @param {Bar[]} bars
 */
function stack(bars) {
  /** @type {number[]} */
  const ends = [];
  for (const bar of bars.sort((a, b) => a.from - b.from)) {
    const free = ends.findIndex((end) => end < bar.from);
    bar.lane = free < 0 ? ends.length : free;
    ends[bar.lane] = bar.to;
  }
  return ends.length;
}

export class Timeline {
  canvas = element("canvas", "");
  /** @type {{job: Job, title: string, box: number[]}[]} */
  drawn = [];

  /** @param {(job: Job) => void} choose */
  constructor(choose) {
    /** @param {MouseEvent} event */
    const under = ({ offsetX, offsetY }) =>
      this.drawn.findLast(
        ({ box: [x, y, w, h] }) => offsetX >= x && offsetX <= x + w && offsetY >= y && offsetY <= y + h,
      );
    this.canvas.onmousemove = (event) => {
      this.canvas.title = under(event)?.title ?? "";
      this.canvas.style.cursor = this.canvas.title ? "pointer" : "";
    };
    this.canvas.onclick = (event) => {
      const found = under(event);
      if (found) choose(found.job);
    };
  }

  /**
   * @param {Job[]} jobs
   * @param {string[]} names of the clusters that are shown even without a job
   * @param {number} seconds how far back to show, or 0 for all
   */
  draw(jobs, names, seconds) {
    const [end, width] = [now(), this.canvas.clientWidth];
    const spans = jobs.flatMap((job) => job.spans.map((span) => ({ job, span })));
    const start = seconds ? end - seconds : spans.reduce((first, { span }) => Math.min(first, span.start), end - 60);
    /** @param {number} time */
    const x = (time) => LEFT + ((width - LEFT - 4) * (Math.max(time, start) - start)) / (end - start);
    /** @type {Map<string, Bar[]>} */
    const bands = new Map(names.map((name) => [name, []]));
    for (const { job, span } of spans.filter(({ span }) => (span.end ?? end) >= start)) {
      if (!bands.has(span.cluster)) bands.set(span.cluster, []);
      const from = x(span.start);
      bands.get(span.cluster)?.push({ job, span, from, to: Math.max(x(span.end ?? end), from + 3), lane: 0 });
    }

    const band = Math.max(28, (HEIGHT - AXIS) / Math.max(bands.size, 1));
    const height = band * bands.size + AXIS;
    [this.canvas.width, this.canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = /** @type {CanvasRenderingContext2D} */ (this.canvas.getContext("2d"));
    const style = getComputedStyle(this.canvas);
    /** @param {string} name */
    const ink = (name) => {
      pen.fillStyle = style.getPropertyValue(name);
      return pen;
    };
    pen.scale(devicePixelRatio, devicePixelRatio);
    [pen.font, pen.textBaseline, this.drawn] = ["12px system-ui, sans-serif", "middle", []];
    for (const [at, [name, bars]] of [...bands].entries()) {
      ink("--line").fillRect(0, band * (at + 1) - 1, width, 1);
      ink("--text").fillText(name, 0, band * (at + 0.5), LEFT - 8);
      const lane = Math.min(22, (band - 8) / Math.max(stack(bars), 1));
      for (const { job, span, from, to, lane: number } of bars) {
        const [top, thickness] = [band * at + 4 + number * lane, Math.max(1, lane > 4 ? lane - 2 : lane)];
        ink(colour(span.ending)).fillRect(from, top, to - from, thickness);
        if (lane >= 14 && pen.measureText(job.name).width < to - from - 8) {
          ink("--card").fillText(job.name, from + 4, top + thickness / 2 + 1);
        }
        const title = `${job.name}: ${span.ending ?? "running"}, ${roughly((span.end ?? end) - span.start)}`;
        this.drawn.push({ job, title, box: [from, top, to - from, thickness] });
      }
    }
    for (const share of [0, 0.25, 0.5, 0.75, 1]) {
      pen.textAlign = share === 1 ? "right" : "left";
      const label = share === 1 ? "now" : `${roughly((end - start) * (1 - share))} ago`;
      ink("--quiet").fillText(label, x(start + (end - start) * share), height - AXIS / 2);
    }
    this.canvas.ariaLabel = `${this.drawn.length} attempts on ${bands.size} clusters`;
  }
}
