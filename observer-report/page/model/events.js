// Pauses, compilations, lock waits and long calls, and who held a lock during a wait.

import { memo } from "../ui/memo.js";
import { facts, frames, measureNamed } from "./data.js";
import { around, limits, shareIn } from "./samples.js";
import { shownThreads } from "./state.js";

/** @import { Measure, SampleSet, Stack } from "./data.js" */

/**
 * @typedef {object} TimedEvent
 * @property {number} id
 * @property {string} kind
 * @property {number} thread
 * @property {number} time
 * @property {number} duration
 * @property {string} label
 * @property {Stack} stack
 * @property {number} sample its position among the samples of locks, which then has its stack, or -1
 */

/** Times are kept to a microsecond. */
const ROUNDING = 2000;
export const SAMPLED = " (sampled)";
const [, EXPERT] = facts.modes;
const [lock, holder] = [measureNamed("lock"), measureNamed("holder")];

/** @type {(set: SampleSet, node: number) => string} */
const titleAt = ({ nodes }, node) => EXPERT.entries[EXPERT.ofFrames[nodes.word[node] >>> 3]]?.[0] ?? "";

/**
 * A wait that was sampled has a sample for each look at it, and those are joined.
 * @param {SampleSet} set
 */
function sampledWaits(set) {
  const { time, length, thread, node } = set.samples;
  const [waits, latest] = [/** @type {Omit<TimedEvent, "id">[]} */ ([]), new Int32Array(facts.threads.length).fill(-1)];
  for (let sample = 0; sample < time.length; sample++) {
    const last = waits[latest[thread[sample]]];
    // A wait that was over before its stack could be read says nothing of its length.
    if (set.isEstimateAt(sample) && titleAt(set, set.nodes.parent[node[sample]]).startsWith("<broken")) continue;
    if (
      set.isEstimateAt(sample) &&
      last &&
      set.isEstimateAt(last.sample) &&
      node[last.sample] === node[sample] &&
      time[sample] <= last.time + last.duration + ROUNDING
    ) {
      last.duration = Math.max(last.duration, time[sample] + length[sample] - last.time);
    } else {
      const label = titleAt(set, node[sample]) + (set.isEstimateAt(sample) ? SAMPLED : "");
      latest[thread[sample]] =
        waits.push({
          kind: "lock",
          thread: thread[sample],
          time: time[sample],
          duration: length[sample],
          label,
          stack: [],
          sample,
        }) - 1;
    }
  }
  return waits;
}

/** The samples of `--lock` also have stacks, and the waits for `java.util.concurrent` locks. Merged ones are no single waits. */
export const hasSampledWaits = facts.isSampled && lock?.set.slice === 0;

/** The longest comes first. */
export const allEvents = memo(
  () => [],
  /** @returns {TimedEvent[]} */
  () => {
    const spans = facts.spans.map(([kind, thread, time, duration, label, stack]) => ({
      kind: facts.spanKinds[kind].word,
      thread,
      time,
      duration,
      label,
      stack,
      sample: -1,
    }));
    const all =
      lock && hasSampledWaits ? spans.filter(({ kind }) => kind !== "lock").concat(sampledWaits(lock.set)) : spans;
    return all.sort((a, b) => b.duration - a.duration).map((event, id) => ({ ...event, id }));
  },
);

/** @param {TimedEvent} event */
export const isPause = ({ kind }) => kind === "gc" || kind === "safepoint";

/** Pauses concern every thread. */
export const chosenEvents = memo(
  () => [shownThreads(), ...limits()],
  () => {
    const [shown, [from, to]] = [shownThreads(), limits()];
    return allEvents().filter(
      (event) => shareIn(event.time, event.duration, from, to) >= 0 && (isPause(event) || shown[event.thread]),
    );
  },
);

/**
 * Gives the samples of a measure that touch a stretch of time.
 * @type {(by: Measure, from: number, to: number, isWanted: (sample: number) => boolean) => number[]}
 */
export function samplesDuring(by, from, to, isWanted) {
  const [[first, end], { time, length }, found] = [around(by, from, to), by.set.samples, /** @type {number[]} */ ([])];
  for (let sample = first; sample < end; sample++)
    if (time[sample] + length[sample] >= from && isWanted(sample)) found.push(sample);
  return found;
}

/**
 * Gives the stacks that were seen to hold the lock of a sampled wait, heaviest first, each by one of its samples.
 * @param {TimedEvent} wait
 */
export function holdersDuring(wait) {
  if (!lock || !holder || wait.sample < 0) return [];
  // A holder's stack begins with the place where its lock was awaited, which tells locks of one class apart.
  const roots = new Set();
  for (let node = lock.set.samples.node[wait.sample]; node !== 0; node = lock.set.nodes.parent[node]) {
    const line = frames.line[lock.set.nodes.word[node] >>> 3];
    roots.add(`<awaited in ${titleAt(lock.set, node).replace(/\(.*/, "")}${line < 0 ? "" : `:${line}`}>`);
  }
  const [{ nodes, samples }, awaited] = [holder.set, titleAt(lock.set, lock.set.samples.node[wait.sample])];
  /** @param {number} sample */
  const isOfThisLock = (sample) => {
    if (samples.thread[sample] === wait.thread || titleAt(holder.set, samples.node[sample]) !== awaited) return false;
    let node = samples.node[sample];
    while (node !== 0 && !roots.has(titleAt(holder.set, node))) node = nodes.parent[node];
    return node !== 0;
  };
  /** @type {Map<string, {sample: number, count: number}>} */
  const stacks = new Map();
  for (const sample of samplesDuring(holder, wait.time, wait.time + wait.duration, isOfThisLock)) {
    const key = `${samples.thread[sample]} ${samples.node[sample]}`;
    stacks.set(key, { sample, count: (stacks.get(key)?.count ?? 0) + 1 });
  }
  return [...stacks.values()].sort((a, b) => b.count - a.count);
}
