// The frames of the flame graph and the tree, from the roots or, inverted, from where stacks end.

import { keyOf } from "../ui/frames.js";
import { memo } from "../ui/memo.js";
import { EXECUTIONS } from "./data.js";
import { entries, foundEntries, isSearching, measure, state } from "./state.js";
import { executionSums, nodeSums } from "./sums.js";
import { transformedTree } from "./tree.js";

/** @import { Frame, Matches } from "../ui/frames.js" */
/** @import { Tree } from "./tree.js" */
/** @import { Sums } from "./sums.js" */

/**
 * A frame stands for these amounts at these nodes of the tree. Unless it is inverted, it has one node.
 * @typedef {Frame & {own: number, nodes: number[], amounts: number[], children: TreeFrame[] | null}} TreeFrame
 */

/** @type {(frame: Frame) => TreeFrame} */
export const asTreeFrame = (frame) => /** @type {TreeFrame} */ (frame);

/** @type {(parent: TreeFrame | null, id: number, title: string) => TreeFrame} */
const emptyFrame = (parent, id, title) => ({
  id,
  key: keyOf(parent, id),
  title,
  total: 0,
  parent,
  own: 0,
  nodes: [],
  amounts: [],
  children: null,
});

/** @type {(tree: Tree, sums: Sums, titles: import("./data.js").Entry[]) => (frame: TreeFrame) => TreeFrame[]} */
function callees({ entry, end }, { own, total }, titles) {
  return (parent) => {
    const children = [];
    for (let node = parent.nodes[0] + 1; node < end[parent.nodes[0]]; node = end[node]) {
      if (total[node] === 0) continue;
      const [id, nodes, amounts] = [entry[node], [node], [total[node]]];
      children.push({
        id,
        key: keyOf(parent, id),
        title: titles[id][0],
        total: total[node],
        parent,
        own: own[node],
        nodes,
        amounts,
        children: null,
      });
    }
    return children;
  };
}

/** @type {typeof callees} */
function callers({ entry, parent: above }, { own }, titles) {
  const places = new Int32Array(titles.length).fill(-1);
  return (parent) => {
    /** @type {TreeFrame[]} */
    const children = [];
    /** @type {(node: number, amount: number) => void} */
    const add = (node, amount) => {
      if (node === 0 || amount === 0) return;
      if (places[entry[node]] < 0)
        places[entry[node]] = children.push(emptyFrame(parent, entry[node], titles[entry[node]][0])) - 1;
      const child = children[places[entry[node]]];
      const last = child.nodes.length - 1;
      child.total += amount;
      if (last >= 0 && child.nodes[last] === node) {
        child.amounts[last] += amount;
      } else {
        child.nodes.push(node);
        child.amounts.push(amount);
      }
    };
    if (parent.parent)
      for (let at = 0; at < parent.nodes.length; at++) add(above[parent.nodes[at]], parent.amounts[at]);
    else for (let node = 1; node < own.length; node++) add(node, own[node]);
    for (const child of children) {
      places[child.id] = -1;
      child.own = parent.parent ? 0 : child.total;
    }
    return children;
  };
}

export const frameTree = memo(
  () => [nodeSums(transformedTree(measure().set), measure()), state.inverted],
  () => {
    const tree = transformedTree(measure().set);
    const sums = nodeSums(tree, measure());
    const findChildren = (state.inverted ? callers : callees)(tree, sums, entries());
    return {
      root: {
        ...emptyFrame(null, -1, "All"),
        total: sums.total[0],
        own: sums.own[0],
        nodes: [0],
        amounts: [sums.total[0]],
      },
      /** @param {Frame} frame */
      childrenOf: (frame) =>
        (asTreeFrame(frame).children ??= findChildren(asTreeFrame(frame)).sort(
          (a, b) => b.total - a.total || a.id - b.id,
        )),
    };
  },
);

/**
 * Gives 1 for each node whose stack has a match.
 * @param {Tree} tree
 */
export function matchingStacks({ entry, end }) {
  const [found, has] = [foundEntries(), new Uint8Array(entry.length)];
  for (let node = 1; node < entry.length; node = found[entry[node]] ? end[node] : node + 1)
    if (found[entry[node]]) has.fill(1, node, end[node]);
  return has;
}

export const frameMatches = memo(
  () => [frameTree(), state.search],
  /** @returns {Matches | null} */
  () => {
    if (!isSearching()) return null;
    const [tree, found] = [transformedTree(measure().set), foundEntries()];
    const [{ total }, beyond, above] = [
      nodeSums(tree, measure()),
      new Float64Array(tree.entry.length),
      state.inverted ? matchingStacks(tree) : null,
    ];
    for (let node = beyond.length - 1; node > 0; node--) {
      if (found[tree.entry[node]]) beyond[node] = total[node];
      beyond[tree.parent[node]] += beyond[node];
    }
    /** @param {Frame} frame */
    const within = (frame) => {
      const { nodes, amounts, parent } = asTreeFrame(frame);
      return above && parent
        ? amounts.reduce((sum, amount, at) => sum + amount * above[nodes[at]], 0)
        : beyond[nodes[0]];
    };
    return { search: state.search, has: ({ id }) => found[id] === 1, within };
  },
);

/** Gives a function for the shares of a frame's total in each of the `EXECUTIONS`. */
export function executionShares() {
  const tree = transformedTree(measure().set);
  const [sums, { total }] = [executionSums(tree, measure()), nodeSums(tree, measure())];
  return (/** @type {Frame} */ frame) => {
    const { nodes, amounts } = asTreeFrame(frame);
    const parts = EXECUTIONS.map((_, kind) =>
      nodes.reduce((sum, node, at) => sum + (amounts[at] * sums[EXECUTIONS.length * node + kind]) / total[node], 0),
    );
    const whole = parts.reduce((sum, part) => sum + part);
    return parts.map((part) => part / whole || 0);
  };
}
