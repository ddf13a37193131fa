// Unpacks the profile. `profile/page.rs` writes it. Times are in nanoseconds, and -1 stands for none.

/**
 * @typedef {[title: string, kind: string, functionIndex: number]} Entry
 * @typedef {[kind: number, thread: number, time: number, duration: number, label: string, stack: [string, number | null][]]} Span
 * @typedef {{title: string, version: number | null, rows: [offset: number, text: string, source: string | null][]}} Section
 * @typedef {{source: {path: string, first: number, text: string[] | null} | null, sections: Section[]}} Detail
 * @typedef {{level: number, name: string, count: number, times: number[], notes: string, onPath: boolean[]}} CallRow
 * @typedef {{thread: number | null, time: number, plain: CallRow[], folded: CallRow[]}} CallTree
 *
 * @typedef {object} Facts
 * @property {string | null} title
 * @property {number} began in milliseconds of Unix time
 * @property {number} length
 * @property {string[]} jvms
 * @property {string[]} findings
 * @property {string[]} warnings
 * @property {boolean} hasBlocked
 * @property {[all: number, cut: number, broken: number]} stacks of Java threads on a CPU
 * @property {number} mode the first to show
 * @property {{name: string, entries: Entry[], ofSpots: number[]}[]} modes
 * @property {[word: string, phrase: string][]} work
 * @property {{name: string, tid: number, role: string}[]} threads
 * @property {{word: string, name: string, count: number | null, estimatedNs: number | null}[]} spanKinds
 * @property {Span[]} spans
 * @property {Record<number, Detail | undefined>} details by function
 * @property {CallTree[] | null} callTrees
 * @property {[spots: number, nodes: number, samples: number]} counts
 */

/** @returns {Promise<ArrayBuffer>} */
async function inflate() {
  const text = atob(document.getElementById("data")?.textContent ?? "");
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body?.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
}

const packed = await inflate();
const factBytes = new DataView(packed).getUint32(0, true);
let readTo = 4 + Math.ceil(factBytes / 4) * 4;

/** @type {Facts} */
export const facts = JSON.parse(new TextDecoder().decode(new Uint8Array(packed, 4, factBytes)));
const [spotCount, nodeCount, sampleCount] = facts.counts;

/** @param {number} length */
function integers(length) {
  readTo += 4 * length;
  return new Int32Array(packed, readTo - 4 * length, length);
}

/** @param {Int32Array} column */
const asFloats = (column) => new Float32Array(packed, column.byteOffset, column.length);

/** A frame at one place. */
export const spots = {
  functionIndex: integers(spotCount),
  line: integers(spotCount),
  bytecode: integers(spotCount),
  version: integers(spotCount),
  offset: integers(spotCount),
  isInlined: integers(spotCount),
};

/** Stacks share their nodes, and each comes after its parent. Node 0 stands above all. */
export const nodes = {
  parent: integers(nodeCount).map((distance, node) => node - distance),
  // The spot, then two bits for user mode's tail plus one, and one for whether that mode hides the node.
  word: integers(nodeCount),
};

const steps = integers(sampleCount);
const threadAndWork = integers(sampleCount);

/** In the order of their times. */
export const samples = {
  time: new Float64Array(sampleCount),
  thread: threadAndWork.map((word) => word >> 4),
  work: threadAndWork.map((word) => word & 15),
  node: integers(sampleCount),
  elapsed: asFloats(integers(sampleCount)),
  cpu: asFloats(integers(sampleCount)),
};
for (let sample = 0, now = 0; sample < sampleCount; sample++) samples.time[sample] = now += 1000 * (steps[sample] >>> 0);

export const BLOCKED = facts.work.findIndex(([word]) => word === "blocked");
export const USER_MODE = 0;
