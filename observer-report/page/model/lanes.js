// The timeline's lanes: one for each pool of threads, and for each thread of an open pool.

import { memo } from "../ui/memo.js";
import { matching } from "../ui/search.js";
import { isTime } from "./bins.js";
import { facts, timeMeasure } from "./data.js";
import { matchingStacks } from "./frame_tree.js";
import { pools } from "./pools.js";
import { foundEntries, isSearching, listIn, measure, shownThreads, state } from "./state.js";
import { wholeTree } from "./tree.js";

/** @typedef {{name: string, filter: string, threads: number[], isPool: boolean, isOpen: boolean, isInPool: boolean}} Lane */

export const threadNames = facts.threads.map(({ name }) => name);

/** Lanes of time show the waits too, whichever of the two times is chosen. */
export const laneMeasure = () => (isTime(measure()) && timeMeasure) || measure();

/** With a search, this gives 1 for each sample whose stack or thread matches, and for each thread that has such a sample. */
export const searched = memo(
  () => [laneMeasure(), foundEntries()],
  () => {
    if (!isSearching()) return null;
    const [{ thread }, tree, named] = [
      laneMeasure().set.samples,
      wholeTree(laneMeasure().set),
      matching(state.search, threadNames),
    ];
    const [stacks, samples, threads] = [matchingStacks(tree), new Uint8Array(thread.length), named.slice()];
    for (let sample = 0; sample < samples.length; sample++)
      threads[thread[sample]] |= samples[sample] = named[thread[sample]] | stacks[tree.ofSamples[sample]];
    return { samples, threads };
  },
);

/** @returns {Lane[]} */
export function lanes() {
  const [shown, found, opened] = [shownThreads(), searched()?.threads, listIn(state.open)];
  /** @type {(thread: number, isInPool: boolean) => Lane} */
  const single = (thread, isInPool) => ({
    name: threadNames[thread],
    filter: String(thread),
    threads: [thread],
    isPool: false,
    isOpen: false,
    isInPool,
  });
  return pools(laneMeasure()).flatMap(({ name, filter, threads: all }) => {
    const threads = all.filter((thread) => shown[thread] && (found?.[thread] ?? 1));
    if (threads.length < 2) return threads.map((thread) => single(thread, false));
    const isOpen = opened.includes(filter) !== (state.thread === filter);
    return [
      { name, filter, threads, isPool: true, isOpen, isInPool: false },
      ...(isOpen ? threads.map((thread) => single(thread, true)) : []),
    ];
  });
}
