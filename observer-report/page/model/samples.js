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

/** Each sample's amount, or 0 if its thread is not chosen. Before each sample, the sum and the number of those that count. */
export const ofChosenThreads = memo(
  (/** @type {Measure} */ measure) => [measure, shownThreads()],
  (measure) => {
    const [shown, { thread }, amounts] = [shownThreads(), measure.set.samples, measure.amounts.slice()];
    const [sums, counts] = [new Float64Array(amounts.length + 1), new Int32Array(amounts.length + 1)];
    for (let sample = 0; sample < amounts.length; sample++) {
      sums[sample + 1] = sums[sample] + (amounts[sample] *= shown[thread[sample]]);
      counts[sample + 1] = counts[sample] + Number(amounts[sample] > 0);
    }
    return { amounts, sums, counts };
  },
);

/** What each sample from `first` on has within the range, the sum of that, and how many samples began in the range. */
export const chosen = memo(
  (/** @type {Measure} */ measure) => [measure, shownThreads(), ...limits()],
  (measure) => {
    const [all, [from, to], { time, length, longest }] = [ofChosenThreads(measure), limits(), measure.set.samples];
    const [[first, end], inside] = [around(measure, from, to), firstFrom(time.length, (at) => time[at] < from)];
    const [amounts, nearEnd] = [all.amounts.slice(first, end), firstFrom(time.length, (at) => time[at] + longest < to)];
    let total = all.sums[end] - all.sums[first];
    // Only samples near an end of the range can reach beyond it.
    for (const [start, stop] of [
      [first, inside],
      [Math.max(nearEnd, inside), end],
    ]) {
      for (let sample = start; sample < stop; sample++) {
        amounts[sample - first] *= Math.max(shareIn(time[sample], length[sample], from, to), 0);
        total -= all.amounts[sample] - amounts[sample - first];
      }
    }
    const begun = all.counts[firstFrom(time.length, (at) => time[at] < to)] - all.counts[inside];
    return { first, amounts, begun, total: amounts.some((amount) => amount > 0) ? total : 0 };
  },
);

/**
 * Adds up the chosen samples by a column of theirs, where that is not negative.
 * @type {(measure: Measure, column: Int32Array, keys: number) => Float64Array}
 */
export function sumBy(measure, column, keys) {
  const [{ first, amounts }, sums] = [chosen(measure), new Float64Array(keys)];
  for (let at = 0; at < amounts.length; at++) {
    const key = column[first + at];
    if (key >= 0) sums[key] += amounts[at];
  }
  return sums;
}
