// Single samples on a chart over time: selecting one, and saying what it is.

import { ACTIVITIES, isTime } from "../model/bins.js";
import { facts, measureNamed } from "../model/data.js";
import { around } from "../model/samples.js";
import { UNSELECTED, change, entries, range, state } from "../model/state.js";
import { wholeTree } from "../model/tree.js";
import { seconds, withUnit } from "./columns.js";

/** @import { Measure } from "../model/data.js" */

/** The URL has the measure's name and the sample's position. */
export function selectedSample() {
  const [name, position] = state.sample.split(" ");
  const [by, sample] = [measureNamed(name), Number(position)];
  return by && by.amounts[sample] !== undefined ? { by, sample } : undefined;
}

/** @type {(by: Measure, sample: number | undefined, series?: string) => void} */
export const selectSample = (by, sample, series) =>
  change({ ...UNSELECTED, sample: sample === undefined ? "" : `${by.name} ${sample}` }, series);

/** @type {(by: Measure, sample: number) => string[]} */
export function describeSample(by, sample) {
  const [{ thread, time }, { entry, ofSamples }] = [by.set.samples, wholeTree(by.set)];
  const what = `${withUnit(by.amounts[sample], by)}: ${isTime(by) ? ACTIVITIES[by.set.samples.activity[sample]][1] : by.title}`;
  return [
    `${facts.threads[thread[sample]].name} at ${seconds(time[sample])} s`,
    what,
    entries()[entry[ofSamples[sample]]]?.[0] ?? "",
  ];
}

/**
 * Gives the keys that go to the next and the previous sample of some threads, within the range.
 * @type {(by: Measure, threadsNow: () => number[]) => Record<string, () => void>}
 */
export function stepThroughSamples(by, threadsNow) {
  /** @param {number} step */
  const move = (step) => {
    const [threads, [first, end], selected] = [new Set(threadsNow()), around(by, ...range()), selectedSample()];
    let sample =
      selected?.by === by && selected.sample >= first && selected.sample < end
        ? selected.sample + step
        : step > 0
          ? first
          : end - 1;
    while (sample >= first && sample < end && !threads.has(by.set.samples.thread[sample])) sample += step;
    if (sample >= first && sample < end) selectSample(by, sample, "samples");
  };
  return { ".": () => move(1), ",": () => move(-1) };
}
