// What the chosen samples add up to, by node and by function.

import { memo } from "../ui/memo.js";
import { EXECUTIONS, frames } from "./data.js";
import { chosen, sumBy } from "./samples.js";
import { entries, entriesNamed, foundEntries, measure, state } from "./state.js";
import { treeInView } from "./tree.js";

/** @import { Measure } from "./data.js" */
/** @import { Tree } from "./tree.js" */
/** @typedef {{own: Float64Array, total: Float64Array}} Sums */

/** @type {(own: Float64Array, parent: Int32Array) => Float64Array} */
function withCallees(own, parent) {
  const total = own.slice();
  for (let node = total.length - 1; node > 0; node--) total[parent[node]] += total[node];
  return total;
}

export const nodeSums = memo(
  (/** @type {Tree} */ tree, /** @type {Measure} */ by) => [tree, chosen(by)],
  (tree, by) => {
    const own = sumBy(by, tree.ofSamples, tree.parent.length);
    return { own, total: withCallees(own, tree.parent) };
  },
);

/**
 * Adds up the tree's nodes by a key, which is -1 for a node to leave out. A key that is in a stack twice counts once in its total.
 * @type {(by: Measure, keys: number, keyOf: (node: number, tree: Tree) => number) => Sums}
 */
export function sumByKey(by, keys, keyOf) {
  const tree = treeInView(by.set);
  const [{ own, total }, sums, countedTo] = [
    nodeSums(tree, by),
    { own: new Float64Array(keys), total: new Float64Array(keys) },
    new Int32Array(keys),
  ];
  for (let node = 1; node < own.length; node = total[node] > 0 ? node + 1 : tree.end[node]) {
    const key = keyOf(node, tree);
    if (key < 0) continue;
    sums.own[key] += own[node];
    if (node < countedTo[key]) continue;
    sums.total[key] += total[node];
    countedTo[key] = tree.end[node];
  }
  return sums;
}

export const entrySums = memo(
  (/** @type {Measure} */ by) => [treeInView(by.set), chosen(by)],
  (by) => sumByKey(by, entries().length, (node, tree) => tree.entry[node]),
);

/**
 * Gives the keys that have any amount, by self and then by total.
 * @param {Sums} sums
 */
export function ranked({ own, total }) {
  const keys = [];
  for (let key = 0; key < total.length; key++) if (total[key] > 0) keys.push(key);
  return keys.sort((a, b) => own[b] - own[a] || total[b] - total[a]);
}

/** The entries that the search matches, by their self amounts. */
export const heaviestEntries = memo(
  () => [entrySums(measure()), foundEntries()],
  () => {
    const found = foundEntries();
    return ranked(entrySums(measure())).filter((entry) => found[entry]);
  },
);

/** Gives the selected entry, or -1. Of a function's several versions, it is the heaviest. */
export function selectedEntry() {
  const all = entriesNamed(state.function);
  return all.length < 2
    ? (all[0] ?? -1)
    : all.sort((a, b) => entrySums(measure()).total[b] - entrySums(measure()).total[a])[0];
}

/** For each node, how much of its total its own frame spent in each of the `EXECUTIONS`. */
export const executionSums = memo(
  (/** @type {Tree} */ tree, /** @type {Measure} */ by) => [tree, chosen(by)],
  (tree, by) => {
    const [{ nodes, samples }, { first, amounts }] = [by.set, chosen(by)];
    const [own, sums] = [
      new Float64Array(nodes.parent.length),
      new Float32Array(EXECUTIONS.length * tree.parent.length),
    ];
    for (let at = 0; at < amounts.length; at++)
      if (tree.ofSamples[first + at] >= 0) own[samples.node[first + at]] += amounts[at];
    const total = withCallees(own, nodes.parent);
    for (let node = 1; node < total.length; node++) {
      const execution = frames.execution[nodes.word[node] >>> 3];
      if (tree.ofNodes[node] >= 0 && execution < EXECUTIONS.length)
        sums[EXECUTIONS.length * tree.ofNodes[node] + execution] += total[node];
    }
    return sums;
  },
);
