// The strip above every view: the whole run's CPU time by kind, its pauses and its allocation. Dragging in it sets the range.

import { bins, columnTotals, peakOf } from "../model/bins.js";
import { facts, measureNamed, measures } from "../model/data.js";
import { allEvents, isPause } from "../model/events.js";
import { ofChosenThreads } from "../model/samples.js";
import { range, shownThreads } from "../model/state.js";
import { chart, clear, colour, onPointer } from "../ui/canvas.js";
import { make, onKeys } from "../ui/dom.js";
import { memo } from "../ui/memo.js";
import { whenPlaced } from "../ui/shell.js";
import { seconds } from "./columns.js";
import { describeEvent, drawEvents, eventAt, selectEvent } from "./event_marks.js";
import {
  AXIS_HEIGHT,
  COLUMN_WIDTH,
  RANGE_HINT,
  RANGE_KEYS,
  describeBin,
  drawAxis,
  drawBars,
  scaleOf,
  timeOfDay,
} from "./time_axis.js";

/** @import { Measure } from "../model/data.js" */

const [MAIN_HEIGHT, PAUSES_HEIGHT, ALLOCATION_HEIGHT] = [34, 12, 16];
/** With fewer samples, the heights of columns would be mostly noise. */
const [SAMPLES_A_COLUMN, FEWEST_COLUMNS] = [10, 100];
const main = measureNamed("cpu") ?? measures[0];
const allocation = measures.find((by) => by.name === "alloc" && by !== main);
const PAUSES_TOP = AXIS_HEIGHT + MAIN_HEIGHT;
const HEIGHT = PAUSES_TOP + PAUSES_HEIGHT + (allocation ? ALLOCATION_HEIGHT : 0);

const wholeRun = memo(
  (/** @type {Measure} */ by, /** @type {number} */ width) => [by, width, shownThreads()],
  (by, width) => {
    const [shown, { thread }] = [shownThreads(), by.set.samples];
    const count = ofChosenThreads(by).counts[thread.length];
    const columns = Math.ceil(Math.min(width / COLUMN_WIDTH, Math.max(count / SAMPLES_A_COLUMN, FEWEST_COLUMNS)));
    const all = bins(by, { from: facts.from, to: facts.to, columns, rows: 1 }, (sample) => shown[thread[sample]] - 1);
    return { all, totals: columnTotals(all, 0) };
  },
);

const pauses = memo(
  () => [],
  () => allEvents().filter(isPause),
);

/** @type {(by: Measure, amount: number, nanoseconds: number) => string} */
function rate({ name, unit }, amount, nanoseconds) {
  if (unit === "ms") return `${(amount / nanoseconds).toFixed(2)} ${name === "cpu" ? "cores" : "threads"}`;
  return `${((amount / nanoseconds) * (unit === "MB" ? 1e3 : 1e9)).toFixed(0)} ${unit} a second`;
}

export function strip() {
  const canvas = chart("strip", `The whole run. Drag to choose a range. ${RANGE_HINT}`);
  const holder = make("div", {}, canvas);
  onKeys(canvas, RANGE_KEYS);
  whenPlaced(() => {
    const width = holder.clientWidth;
    const [context, scale] = [clear(canvas, width, HEIGHT), scaleOf(facts.from, facts.to, width)];
    drawAxis(context, facts.from, facts.to, width, HEIGHT);
    /** @type {(by: Measure, bottom: number, height: number) => void} */
    const draw = (by, bottom, height) =>
      drawBars(context, wholeRun(by, width).all, 0, {
        bottom,
        height,
        width,
        full: peakOf(wholeRun(by, width).totals),
      });
    draw(main, PAUSES_TOP, MAIN_HEIGHT);
    if (allocation) draw(allocation, HEIGHT, ALLOCATION_HEIGHT - 1);
    drawEvents(context, pauses(), scale, () => [PAUSES_TOP + 2, PAUSES_HEIGHT - 3]);

    const [left, right] = range().map(scale.xOf);
    [context.fillStyle, context.globalAlpha] = [colour("panel"), 0.75];
    context.fillRect(0, AXIS_HEIGHT, left, HEIGHT);
    context.fillRect(right, AXIS_HEIGHT, width, HEIGHT);
    [context.strokeStyle, context.globalAlpha, context.lineWidth] = [colour("accent"), 1, 2];
    if (right - left < width) context.strokeRect(left, 1, right - left, HEIGHT - 2);

    /** @param {import("../ui/canvas.js").Point} point */
    const pauseAt = ({ x, y }) =>
      y >= PAUSES_TOP && y < PAUSES_TOP + PAUSES_HEIGHT ? eventAt(pauses(), scale, x) : undefined;
    onPointer(canvas, {
      drag: scale.drag,
      click: (point) => pauseAt(point) && selectEvent(pauseAt(point)),
      describe: (point) => {
        const [pause, by] = [pauseAt(point), allocation && point.y >= PAUSES_TOP + PAUSES_HEIGHT ? allocation : main];
        const { all, totals } = wholeRun(by, width);
        const column = Math.min(Math.floor((point.x / width) * all.columns), all.columns - 1);
        const time = scale.timeAt(point.x);
        const sum = `${facts.isFlight ? timeOfDay(time) : `${seconds(time)} s`}: ${rate(by, totals[column], (facts.to - facts.from) / all.columns)}`;
        return pause ? describeEvent(pause) : [sum, ...(by.set.hasCpu ? describeBin(all, 0, column) : [])];
      },
    });
  });
  /** @type {(text: string, height: number) => HTMLElement} */
  const label = (text, height) => make("div", { style: `line-height: ${height}px` }, text);
  const labels = [
    label(main.title, MAIN_HEIGHT),
    label("Pauses", PAUSES_HEIGHT),
    ...(allocation ? [label(allocation.title, ALLOCATION_HEIGHT)] : []),
  ];
  return [make("div", { class: "quiet", style: `padding-top: ${AXIS_HEIGHT}px` }, ...labels), holder];
}
