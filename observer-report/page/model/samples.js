// The samples in the chosen range and threads.

import { memo } from "../ui/memo.js";
import { facts } from "./data.js";
import { range, shownThreads } from "./state.js";

/** @import { Measure } from "./data.js" */

/**
 * The chosen range. An end that the reader has not moved takes in all that lies beyond it.
 * @returns {[from: number, to: number]}
 */
export function limits() {
  const [from, to] = range();
  return [from > facts.from ? from : -Infinity, to < facts.to ? to : Infinity];
}

/**
 * The share of an interval that lies in a range, or -1 if none does. This is the rule of `range.rs`.
 * @type {(start: number, length: number, from: number, to: number) => number}
 */
export function shareIn(start, length, from, to) {
  if (start >= from && start < to && start + length <= to) return 1;
  const inside = Math.min(start + length, to) - Math.max(start, from);
  return inside > 0 ? inside / length : -1;
}

/**
 * Gives the first of the positions up to `count` that is not too early.
 * @type {(count: number, isTooEarly: (at: number) => boolean) => number}
 */
export function firstFrom(count, isTooEarly) {
  let [low, high] = [0, count];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isTooEarly(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * Gives the positions between which lie all samples that touch a range.
 * @type {(measure: Measure, from: number, to: number) => [first: number, end: number]}
 */
export function around({ set }, from, to) {
  const { time, longest } = set.samples;
  return [firstFrom(time.length, (at) => time[at] + longest < from), firstFrom(time.length, (at) => time[at] <= to)];
}

/** The samples that count, each one's amount within the range, their sum, and how many began in the range. */
export const chosen = memo(
  (/** @type {Measure} */ measure) => [measure, shownThreads(), ...limits()],
  (measure) => {
    const [shown, [from, to], all, { time, length, thread }] = [
      shownThreads(),
      limits(),
      measure.amounts,
      measure.set.samples,
    ];
    const [first, end] = around(measure, from, to);
    const [positions, amounts] = [new Int32Array(end - first), new Float32Array(end - first)];
    let count = 0,
      begun = 0,
      total = 0;
    for (let sample = first; sample < end; sample++) {
      const share = shareIn(time[sample], length[sample], from, to);
      if (share < 0 || !shown[thread[sample]]) continue;
      positions[count] = sample;
      total += amounts[count++] = all[sample] * share;
      if (time[sample] >= from) begun++;
    }
    return { positions: positions.subarray(0, count), amounts, begun, total };
  },
);

/**
 * Adds up the chosen samples by a column of theirs, where that is not negative.
 * @type {(measure: Measure, column: ArrayLike<number>, keys: number) => Float64Array}
 */
export function sumBy(measure, column, keys) {
  const [{ positions, amounts }, sums] = [chosen(measure), new Float64Array(keys)];
  for (let at = 0; at < positions.length; at++) {
    const key = column[positions[at]];
    if (key >= 0) sums[key] += amounts[at];
  }
  return sums;
}
