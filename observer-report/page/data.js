// Unpacks the profile. `page.rs` writes it. Times are in nanoseconds from the start of the run, and -1 stands for none.

import { inflate } from "./shell.js";

/**
 * @typedef {[title: string, kind: string, functionIndex: number]} Entry
 * @typedef {[kind: number, thread: number, time: number, duration: number, label: string, stack: [string, number | null][]]} Span
 * @typedef {{title: string, version: number | null, rows: [offset: number, text: string, source: string | null][]}} Section
 * @typedef {{source: {path: string, first: number, text: string[] | null} | null, sections: Section[]}} Detail
 * @typedef {{level: number, name: string, count: number, times: number[], notes: string, values: string | null, onPath: boolean[]}} CallRow
 * @typedef {{thread: number | null, time: number, plain: CallRow[], folded: CallRow[]}} CallTree
 *
 * @typedef {object} Facts
 * @property {string | null} title
 * @property {number} began in milliseconds of Unix time
 * @property {number} from the start of the time that the page covers
 * @property {number} to its end
 * @property {number} firstSample
 * @property {number} slice the width of the slices in which calls were merged, or 0
 * @property {boolean} isSampled
 * @property {boolean} hasLengths whether samples have a column of lengths, which otherwise equal their amounts
 * @property {string} measure
 * @property {string} unit what the measure is shown in: ms, MB or throws
 * @property {boolean} hasCpu
 * @property {string[]} jvms
 * @property {string[]} findings
 * @property {string[]} warnings
 * @property {boolean} hasElapsed
 * @property {[all: number, cut: number, broken: number]} stacks of Java threads on a CPU
 * @property {number} mode the first to show
 * @property {{name: string, entries: Entry[], ofFrames: number[]}[]} modes
 * @property {[word: string, phrase: string][]} categories
 * @property {{name: string, tid: number, role: string}[]} threads
 * @property {{word: string, name: string, count: number | null, estimatedNs: number | null}[]} spanKinds
 * @property {Span[]} spans
 * @property {Record<number, Detail | undefined>} details by function
 * @property {CallTree[] | null} callTrees
 * @property {[frames: number, nodes: number, samples: number]} counts
 */

const packed = await inflate();
const factBytes = new DataView(packed).getUint32(0, true);
let readTo = 4 + Math.ceil(factBytes / 4) * 4;

/** @type {Facts} */
export const facts = JSON.parse(new TextDecoder().decode(new Uint8Array(packed, 4, factBytes)));
const [frameCount, nodeCount, sampleCount] = facts.counts;

/** @param {number} length */
function integers(length) {
  readTo += 4 * length;
  return new Int32Array(packed, readTo - 4 * length, length);
}

/** @param {Int32Array} column */
const asFloats = (column) => new Float32Array(packed, column.byteOffset, column.length);

/** A frame at one place. */
export const frames = {
  functionIndex: integers(frameCount),
  line: integers(frameCount),
  bytecode: integers(frameCount),
  version: integers(frameCount),
  offset: integers(frameCount),
  isInlined: integers(frameCount),
};

/** Stacks share their nodes, and each comes after its parent. Node 0 stands above all. */
export const nodes = {
  parent: integers(nodeCount).map((distance, node) => node - distance),
  // The frame, then two bits for user mode's group plus one, and one for whether that mode hides the node.
  word: integers(nodeCount),
};

const steps = integers(sampleCount);
const threadAndCategory = integers(sampleCount);
const [sampleNodes, amounts, cpuTimes] = [integers(sampleCount), asFloats(integers(sampleCount)), asFloats(integers(sampleCount))];

/** They are in the order of their times. An amount is elapsed time, or bytes for allocations. */
export const samples = {
  time: new Float64Array(sampleCount),
  length: facts.hasLengths ? asFloats(integers(sampleCount)) : amounts,
  thread: threadAndCategory.map((word) => word >> 4),
  category: threadAndCategory.map((word) => word & 15),
  node: sampleNodes,
  amount: amounts,
  cpu: cpuTimes,
};
// A step is in microseconds, or if it is negative in milliseconds.
for (let sample = 0, now = facts.firstSample; sample < sampleCount; sample++) {
  samples.time[sample] = now += steps[sample] * (steps[sample] < 0 ? -1e6 : 1e3);
}

export const BLOCKED = facts.categories.findIndex(([word]) => word === "blocked");
export const USER_MODE = 0;
