// Unpacks the profile, which `src/page` writes. Times are in nanoseconds from the start of the run, and -1 stands for none.

import { inflate } from "../ui/packed.js";

/**
 * @typedef {[title: string, kind: string, functionIndex: number, library: string]} Entry
 * @typedef {[title: string, line: number | null][]} Stack innermost first
 * @typedef {[kind: number, thread: number, time: number, duration: number, label: string, stack: Stack]} Span
 * @typedef {{title: string, version: number | null, rows: [offset: number, text: string, source: string | null][]}} Section
 * @typedef {{source: {path: string, first: number, text: string[] | null} | null, sections: Section[]}} Detail
 * @typedef {{level: number, name: string, count: number, times: number[], notes: string, values: string | null, onPath: boolean[]}} CallRow
 * @typedef {{thread: number | null, time: number, plain: CallRow[], folded: CallRow[]}} CallTree
 *
 * @typedef {object} SetFacts
 * @property {{name: string, title: string, unit: string}[]} measures
 * @property {number} firstSample
 * @property {number} slice the width of the slices in which samples were merged, or 0
 * @property {boolean} hasLengths whether samples have a column of lengths, which otherwise equal their amounts
 * @property {boolean} hasCpu
 * @property {boolean} isEstimate
 * @property {number} nodeCount
 * @property {number} sampleCount
 *
 * @typedef {object} Facts
 * @property {string[]} mainClasses
 * @property {number} began in milliseconds of Unix time
 * @property {boolean} isFlight whether it is a flight recording, whose axis has times of day
 * @property {[from: number, to: number, pid: number | null][]} gaps in which nothing was recorded of a JVM, or of any
 * @property {number} from the start of the time that the page covers
 * @property {number} to its end
 * @property {boolean} isSampled
 * @property {string} measure the first to show
 * @property {string} mode likewise
 * @property {string[]} jvms
 * @property {{sentence: string, link: Record<string, string>}[]} findings
 * @property {string[]} warnings
 * @property {[all: number, cut: number, broken: number]} stacks of Java threads on a CPU
 * @property {{name: string, entries: Entry[], ofFrames: number[]}[]} modes
 * @property {[word: string, phrase: string][]} categories
 * @property {string[]} reasons
 * @property {{name: string, pool: string, tid: number, role: string}[]} threads
 * @property {{word: string, name: string, count: number | null, estimatedNs: number | null}[]} spanKinds
 * @property {Span[]} spans
 * @property {Record<number, Detail | undefined>} details by function
 * @property {CallTree[] | null} callTrees
 * @property {number} frameCount
 * @property {SetFacts[]} sets
 */

const packed = await inflate();
const factBytes = new DataView(packed).getUint32(0, true);
let readTo = 4 + Math.ceil(factBytes / 4) * 4;

/** @type {Facts} */
export const facts = JSON.parse(new TextDecoder().decode(new Uint8Array(packed, 4, factBytes)));

/** @param {number} length */
function integers(length) {
  readTo += 4 * length;
  return new Int32Array(packed, readTo - 4 * length, length);
}

/** @param {number} length */
const floats = (length) => new Float32Array(packed, integers(length).byteOffset, length);

/** A frame is a function at one place. All measures share these. */
export const frames = {
  functionIndex: integers(facts.frameCount),
  line: integers(facts.frameCount),
  bytecode: integers(facts.frameCount),
  version: integers(facts.frameCount),
  offset: integers(facts.frameCount),
  execution: integers(facts.frameCount),
};

/** A frame's execution is a position in this list, or else it is a native method. */
export const EXECUTIONS = ["interpreted", "compiled", "inlined"];
export const INLINED = EXECUTIONS.indexOf("inlined");
export const BLOCKED = facts.categories.findIndex(([word]) => word === "blocked");

/** @param {SetFacts} about */
function readSet(about) {
  const { nodeCount, sampleCount, hasCpu, hasLengths } = about;
  const [parent, word] = [integers(nodeCount).map((distance, node) => node - distance), integers(nodeCount)];
  const [steps, labels, node, amount] = [
    integers(sampleCount),
    integers(sampleCount),
    integers(sampleCount),
    floats(sampleCount),
  ];
  const [cpu, length] = [hasCpu ? floats(sampleCount) : null, hasLengths ? floats(sampleCount) : amount];
  const [time, thread, category, activity] = [
    new Float64Array(sampleCount),
    new Int32Array(sampleCount),
    new Uint8Array(sampleCount),
    new Int32Array(sampleCount),
  ];
  let longest = 0;
  for (let sample = 0, now = about.firstSample; sample < sampleCount; sample++) {
    // A step is in microseconds, or if it is negative in milliseconds.
    time[sample] = now += steps[sample] * (steps[sample] < 0 ? -1e6 : 1e3);
    thread[sample] = labels[sample] >>> 10;

    category[sample] = labels[sample] & 15;
    activity[sample] =
      category[sample] === BLOCKED ? facts.categories.length + ((labels[sample] >> 4) & 31) : category[sample];
    longest = Math.max(longest, length[sample]);
  }
  return {
    ...about,
    /**
     * Stacks share their nodes, and each comes after its parent. Node 0 stands above all.
     * A word has the frame, then two bits for user mode's group plus one, and one for whether that mode hides the node.
     */
    nodes: { parent, word },
    /** They are in the order of their times. An activity is a category or, counting on from those, a reason to wait. */
    samples: { time, length, longest, thread, category, activity, node, amount, cpu },
    /** @param {number} sample */
    isEstimateAt: (sample) => ((labels[sample] >> 9) & 1) === 1,
  };
}

/** @typedef {ReturnType<typeof readSet>} SampleSet */
/** @typedef {{name: string, title: string, unit: string, set: SampleSet, amounts: Float32Array}} Measure */

export const sets = facts.sets.map(readSet);

/** @type {Measure[]} */
export const measures = sets.flatMap((set) =>
  set.measures.map((measure) => ({
    ...measure,
    set,
    amounts: (measure.name === "cpu" && set.samples.cpu) || set.samples.amount,
  })),
);

/** @param {string} name */
export const measureNamed = (name) => measures.find((measure) => measure.name === name);

/** It has all the time of each thread that the page knows of, if there is such a measure. */
export const timeMeasure = measureNamed("elapsed") ?? measureNamed("cpu");
