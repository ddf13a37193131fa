// Threads by pool. A pool's threads have one name, but for its last number.

import { memo } from "../ui/memo.js";
import { facts } from "./data.js";
import { isOwnThread, isUserMode } from "./state.js";

/** @import { Measure } from "./data.js" */

/**
 * @typedef {object} Pool a thread that is in no pool is one by itself
 * @property {string} name
 * @property {string} filter the choice of threads that means it
 * @property {number[]} threads
 */

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

/** The busiest comes first, over the whole run, so that lanes stay in their places. User mode has one pool of the JVM's own. */
export const pools = memo(
  (/** @type {Measure} */ by) => [by, isUserMode()],
  /** @returns {Pool[]} */
  (by) => {
    const [{ thread, cpu }, weights] = [by.set.samples, new Float64Array(facts.threads.length)];
    const amounts = cpu ?? by.amounts;
    for (let sample = 0; sample < thread.length; sample++) weights[thread[sample]] += amounts[sample] + 1e-6;
    const groups = Map.groupBy(facts.threads.keys(), (at) =>
      isUserMode() && !isOwnThread(at) ? "jvm" : `pool ${facts.threads[at].pool}`,
    );
    const all = Array.from(groups, ([filter, threads]) => {
      const [first, weight] = [facts.threads[threads[0]], threads.reduce((sum, at) => sum + weights[at], 0)];
      threads.sort((a, b) => inOrder(facts.threads[a].name, facts.threads[b].name));
      if (filter === "jvm") return { name: "<JVM>", filter, threads, weight };
      if (threads.length === 1) return { name: first.name, filter: String(threads[0]), threads, weight };
      return {
        name: first.pool === first.name ? first.name : first.name.replace(/\d+(\D*)$/, "*$1"),
        filter,
        threads,
        weight,
      };
    });
    return all.sort((a, b) => b.weight - a.weight);
  },
);
