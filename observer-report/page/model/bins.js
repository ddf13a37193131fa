// Spreads samples over columns of time, by what their threads were doing.

import { BLOCKED, facts } from "./data.js";
import { around } from "./samples.js";

/** @import { Measure } from "./data.js" */

/**
 * What a thread may be doing: each category, then each reason to be off the CPU, and last a measure that is not time.
 * @type {[colour: string, meaning: string][]}
 */
export const ACTIVITIES = [
  ...facts.categories.map(([word, phrase]) => /** @type {[string, string]} */ ([`cpu-${word}`, phrase])),
  ...facts.reasons.map(
    (word) =>
      /** @type {[string, string]} */ ([`wait-${word}`, word === "other" ? "other waits" : word.replace("_", " ")]),
  ),
  ["amount", "the measure"],
];

export const IDLE = ACTIVITIES.findIndex(([colour]) => colour === "wait-idle");

/** @param {Measure} by */
export const isTime = ({ name }) => name === "cpu" || name === "elapsed";

/**
 * Gives the amount of each activity, in each column, in each row.
 * @param {Measure} by
 * @param {{from: number, to: number, columns: number, rows: number}} shape
 * @param {(sample: number) => number} rowOf -1 for a sample to leave out
 */
export function bins(by, { from, to, columns, rows }, rowOf) {
  const [{ time, length, cpu, category, activity }, [first, end], scale] = [
    by.set.samples,
    around(by, from, to),
    columns / (to - from),
  ];
  const [sums, kinds] = [new Float32Array(rows * columns * ACTIVITIES.length), ACTIVITIES.length];
  /** @type {(at: number, left: number, right: number, amount: number) => void} */
  const spread = (at, left, right, amount) => {
    const column = Math.floor(left);
    if (right <= column + 1) {
      if (column >= 0 && column < columns) sums[at + column * kinds] += amount;
      return;
    }
    for (let next = Math.max(column, 0); next < Math.min(right, columns); next++) {
      sums[at + next * kinds] += (amount * (Math.min(right, next + 1) - Math.max(left, next))) / (right - left);
    }
  };
  const hasActivities = isTime(by);
  // A stretch of traced calls has time both on the CPU and off it.
  const onCpu = by.name === "elapsed" && !facts.isSampled ? cpu : null;
  for (let sample = first; sample < end; sample++) {
    const row = rowOf(sample);
    if (row < 0) continue;
    const left = (time[sample] - from) * scale;
    const right = left + length[sample] * scale;
    const amount = onCpu && category[sample] !== BLOCKED ? onCpu[sample] : by.amounts[sample];
    spread(row * columns * kinds + (hasActivities ? activity[sample] : kinds - 1), left, right, amount);
    if (amount < by.amounts[sample]) spread(row * columns * kinds + BLOCKED, left, right, by.amounts[sample] - amount);
  }
  return { sums, columns };
}

/** @typedef {ReturnType<typeof bins>} Bins */

/** @type {(bins: Bins, row: number, column: number) => Float32Array} */
export const binAt = ({ sums, columns }, row, column) =>
  sums.subarray((row * columns + column) * ACTIVITIES.length, (row * columns + column + 1) * ACTIVITIES.length);

/**
 * Gives the sum of each of a row's columns. Idle time is left out, since a pool's would dwarf its work.
 * @type {(bins: Bins, row: number) => Float32Array}
 */
export function columnTotals({ sums, columns }, row) {
  const [totals, start] = [new Float32Array(columns), row * columns * ACTIVITIES.length];
  for (let at = 0; at < columns * ACTIVITIES.length; at++)
    if (at % ACTIVITIES.length !== IDLE) totals[(at / ACTIVITIES.length) | 0] += sums[start + at];
  return totals;
}

/** @param {Float32Array} totals */
export const peakOf = (totals) => totals.reduce((peak, total) => Math.max(peak, total), 0);
