// What the charts over time share: the axis, the stacked bars, and the ways to move the range.

import { ACTIVITIES, binAt } from "../model/bins.js";
import { facts } from "../model/data.js";
import { change, range } from "../model/state.js";
import { colour } from "../ui/canvas.js";
import { percent } from "../ui/dom.js";

/** @import { Bins } from "../model/bins.js" */

export const AXIS_HEIGHT = 16;
export const COLUMN_WIDTH = 2;
const SHORTEST_RANGE = 1e5;
const PIXELS_A_TICK = 110;
const GAP_HEIGHT = 4;
/** These are in seconds. */
const CLOCK_STEPS = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** @type {(from: number, to: number, series?: string) => void} */
export function showRange(from, to, series) {
  const length = Math.min(Math.max(to - from, SHORTEST_RANGE), facts.to - facts.from);
  const start = Math.min(Math.max(from, facts.from), facts.to - length);
  // A drag is no more exact than a thousandth of its length.
  const digits = Math.min(Math.max(Math.ceil(12 - Math.log10(length)), 0), 6);
  const [first, last] = [start, start + length].map((time) => String(Number((time / 1e9).toFixed(digits))));
  change({ from: start > facts.from ? first : "", to: start + length < facts.to ? last : "" }, series);
}

/** @type {(factor: number, shift: number) => void} */
export function moveRange(factor, shift) {
  const [from, to] = range();
  const middle = from + (to - from) * (0.5 + shift);
  showRange(middle - ((to - from) * factor) / 2, middle + ((to - from) * factor) / 2, "range");
}

export const RANGE_HINT = "Plus and minus zoom, Left and Right pan, and Escape shows the whole run.";
export const RANGE_KEYS = {
  "+": () => moveRange(0.5, 0),
  "=": () => moveRange(0.5, 0),
  "-": () => moveRange(2, 0),
  ArrowLeft: () => moveRange(1, -0.25),
  ArrowRight: () => moveRange(1, 0.25),
  Escape: () => showRange(facts.from, facts.to),
};

/** @type {(from: number, to: number, width: number) => {xOf: (time: number) => number, timeAt: (x: number) => number, drag: (a: {x: number}, b: {x: number}) => void}} */
export function scaleOf(from, to, width) {
  /** @param {number} x */
  const timeAt = (x) => from + (x / width) * (to - from);
  return {
    xOf: (time) => ((time - from) / (to - from || 1)) * width,
    timeAt,
    drag: (a, b) => showRange(timeAt(Math.min(a.x, b.x)), timeAt(Math.max(a.x, b.x))),
  };
}

/** @type {(from: number, to: number, width: number) => [time: number, label: string][]} */
function ticks(from, to, width) {
  const rough = Math.max(((to - from) * PIXELS_A_TICK) / width, 1);
  const decimal = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough)));
  const isClock = facts.isFlight && rough > 1e9;
  const step = (isClock ? CLOCK_STEPS.map((seconds) => seconds * 1e9) : decimal).find((step) => step >= rough) ?? rough;
  const sinceMidnight = isClock ? (facts.began - new Date(facts.began).setHours(0, 0, 0, 0)) * 1e6 : 0;
  const first = Math.ceil((from + sinceMidnight) / step) * step - sinceMidnight;
  return Array.from({ length: Math.max(Math.floor((to - first) / step) + 1, 0) }, (_, index) => {
    const time = first + index * step;
    return [time, isClock ? timeOfDay(time) : `${Number((time / 1e9).toFixed(6))} s`];
  });
}

/** @param {number} time */
export const timeOfDay = (time) => new Date(facts.began + Math.round(time / 1e6)).toLocaleTimeString("en-GB");

/** @type {(context: CanvasRenderingContext2D, from: number, to: number, width: number, height: number) => void} */
export function drawAxis(context, from, to, width, height) {
  const { xOf } = scaleOf(from, to, width);
  for (const [start, end, pid] of facts.gaps) {
    const [left, right] = [Math.max(xOf(start), 0), Math.min(xOf(end), width)];
    if (right < left) continue;
    context.fillStyle = colour("rule");
    context.fillRect(left, AXIS_HEIGHT, Math.max(right - left, 1), pid === null ? height : GAP_HEIGHT);
    context.fillStyle = colour("ink");
    const label = pid === null ? "not recorded" : `pid ${pid} not recorded`;
    if (context.measureText(label).width < right - left) context.fillText(label, left + 3, AXIS_HEIGHT * 1.5);
  }
  for (const [time, label] of ticks(from, to, width)) {
    context.fillStyle = colour("quiet");
    context.fillText(label, xOf(time) + 3, AXIS_HEIGHT / 2);
    context.fillStyle = colour("rule");
    context.fillRect(Math.round(xOf(time)), 0, 1, height);
  }
}

/**
 * Draws one row of bins. A column with the amount `full` is as tall as the box. Gives the activities that it has drawn.
 * @type {(context: CanvasRenderingContext2D, bins: Bins, row: number, box: {bottom: number, height: number, width: number, full: number}) => number[]}
 */
export function drawBars(context, { sums, columns }, row, { bottom, height, width, full }) {
  const [tops, step] = [new Float32Array(columns).fill(bottom), width / columns];
  return [...ACTIVITIES.keys()].filter((activity) => {
    let isDrawn = false;
    for (
      let column = 0, at = row * columns * ACTIVITIES.length + activity;
      column < columns;
      column++, at += ACTIVITIES.length
    ) {
      if (sums[at] === 0) continue;
      if (!isDrawn) context.fillStyle = colour(ACTIVITIES[activity][0]);
      isDrawn = true;
      // Even one sample is to be seen.
      const tall = Math.min(
        Math.max((height * sums[at]) / full, tops[column] === bottom ? 1.5 : 0),
        tops[column] - bottom + height,
      );
      tops[column] -= tall;
      context.fillRect(
        Math.round(column * step),
        tops[column],
        Math.round((column + 1) * step) - Math.round(column * step),
        tall,
      );
    }
    return isDrawn;
  });
}

/** @type {(bins: Bins, row: number, column: number) => string[]} */
export function describeBin(bins, row, column) {
  const parts = [...binAt(bins, row, column).entries()].filter(([, amount]) => amount > 0).sort((a, b) => b[1] - a[1]);
  const whole = parts.reduce((sum, [, amount]) => sum + amount, 0);
  return parts.map(([activity, amount]) => `${percent(amount / whole)} ${ACTIVITIES[activity][1]}`);
}
