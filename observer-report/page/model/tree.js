// All stacks merged, as the mode shows them, and after focusing, hiding and folding. The range changes none of this.

import { memo } from "../ui/memo.js";
import { BLOCKED, facts } from "./data.js";
import { entries, entriesNamed, isUserMode, listIn, mode, state } from "./state.js";

/** @import { SampleSet } from "./data.js" */

/**
 * The nodes are in depth-first order, so each one's callees lie between it and its `end`. Node 0 stands above all.
 * @typedef {object} Tree
 * @property {Int32Array} parent
 * @property {Int32Array} entry
 * @property {Int32Array} end
 * @property {Int32Array} ofSamples where each sample ends, or -1 if it is left out
 * @property {Int32Array} ofNodes what each node of the samples' own stacks is shown as, or -1
 */

class TreeBuilder {
  /** @param {number} most */
  constructor(most) {
    this.parent = new Int32Array(most);
    this.entry = new Int32Array(most).fill(-1);
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(1.5 * most)));
    this.count = 1;
  }

  /**
   * @param {number} above
   * @param {number} wanted
   */
  child(above, wanted) {
    const { parent, entry, slots } = this;
    for (let slot = Math.imul(above, 0x9e3779b1) + Math.imul(wanted, 0x85ebca6b); ; slot++) {
      const known = slots[slot & (slots.length - 1)];
      if (known === 0) {
        parent[this.count] = above;
        entry[this.count] = wanted;
        return (slots[slot & (slots.length - 1)] = this.count++);
      }
      if (parent[known] === above && entry[known] === wanted) return known;
    }
  }

  /**
   * @param {Int32Array} ofSamples
   * @param {Int32Array} ofNodes
   * @returns {Tree}
   */
  finish(ofSamples, ofNodes) {
    const [size, place, free, parent, entry, end] = [1, 0, 1, 0, -1, this.count].map((value) =>
      new Int32Array(this.count).fill(value),
    );
    for (let node = this.count - 1; node > 0; node--) size[this.parent[node]] += size[node];
    for (let node = 1; node < this.count; node++) {
      const at = (place[node] = free[this.parent[node]]);
      free[this.parent[node]] = end[at] = at + size[node];
      free[node] = at + 1;
      parent[at] = place[this.parent[node]];
      entry[at] = this.entry[node];
    }
    for (const nodes of [ofSamples, ofNodes]) {
      for (let at = 0; at < nodes.length; at++) if (nodes[at] >= 0) nodes[at] = place[nodes[at]];
    }
    return { parent, entry, end, ofSamples, ofNodes };
  }
}

/**
 * The entry, `<JVM>` or `<kernel>`, that user mode adds to a stack that ends with this word on a CPU, or -1.
 * @param {number} word
 */
export const groupOf = (word) => ((word >> 1) & 3) - 1;

export const wholeTree = memo(
  (/** @type {SampleSet} */ set) => [set, mode()],
  ({ nodes: { parent, word }, samples }) => {
    const [builder, { ofFrames }, hides] = [new TreeBuilder(2 * parent.length + 1), mode(), isUserMode()];
    const [reached, ofNodes, withGroup] = [0, -1, -1].map((value) => new Int32Array(parent.length).fill(value));
    for (let node = 1; node < parent.length; node++) {
      const entry = hides && word[node] & 1 ? -1 : ofFrames[word[node] >>> 3];
      reached[node] = entry < 0 ? reached[parent[node]] : (ofNodes[node] = builder.child(reached[parent[node]], entry));
    }
    const ofSamples = new Int32Array(samples.node.length);
    for (let sample = 0; sample < ofSamples.length; sample++) {
      const node = samples.node[sample];
      const group = hides && samples.category[sample] !== BLOCKED ? groupOf(word[node]) : -1;
      if (group >= 0 && withGroup[node] < 0) withGroup[node] = builder.child(reached[node], group);
      ofSamples[sample] = group < 0 ? reached[node] : withGroup[node];
    }
    return builder.finish(ofSamples, ofNodes);
  },
);

/** @param {string} titles */
function marked(titles) {
  const marks = new Uint8Array(entries().length);
  for (const entry of listIn(titles).flatMap(entriesNamed)) marks[entry] = 1;
  return marks;
}

export const hasIdle = facts.modes[0].entries.some(([, kind]) => kind === "idle");

/** Idle threads are left out unless they are asked for, since they would fill most of a server's flame graph. */
export const transformedTree = memo(
  (/** @type {SampleSet} */ set) => [wholeTree(set), state.focus, state.hide, state.drop, state.fold, state.idle],
  (set) => {
    const whole = wholeTree(set);
    const dropsIdle = hasIdle && !state.idle;
    if (!(state.focus || state.hide || state.drop || state.fold || dropsIdle)) return whole;
    const [builder, [isFocus, isHidden, isDropped]] = [
      new TreeBuilder(whole.parent.length),
      [state.focus, state.hide, state.drop].map(marked),
    ];
    if (dropsIdle) entries().forEach(([, kind], entry) => (isDropped[entry] |= Number(kind === "idle")));
    const [reached, shownAs] = [-1, -1].map((value) => new Int32Array(whole.parent.length).fill(value));
    reached[0] = state.focus ? -1 : 0;
    for (let node = 1; node < reached.length; node = isDropped[whole.entry[node]] ? whole.end[node] : node + 1) {
      const entry = whole.entry[node];
      const above = Math.max(reached[whole.parent[node]], isFocus[entry] - 1);
      if (above < 0 || isDropped[entry]) continue;
      // A call of a function that is already on the path goes back to there.
      let earlier = state.fold ? above : 0;
      while (earlier > 0 && builder.entry[earlier] !== entry) earlier = builder.parent[earlier];
      reached[node] = isHidden[entry] ? above : earlier || (shownAs[node] = builder.child(above, entry));
    }
    return builder.finish(
      whole.ofSamples.map((node) => reached[node]),
      whole.ofNodes.map((node) => (node < 0 ? -1 : shownAs[node])),
    );
  },
);

/**
 * The panel's figures are those of the view beside it.
 * @param {SampleSet} set
 */
export const treeInView = (set) => (["flame", "tree"].includes(state.view) ? transformedTree(set) : wholeTree(set));
