// What the reader has chosen, and the figures for that choice.

import { BLOCKED, USER_MODE, facts, nodes, samples, spots } from "./data.js";

export const ALL_THREADS = -1;
export const OWN_THREADS = -2;
export const JVM_THREADS = -3;

export const state = {
  view: "Overview",
  mode: facts.mode,
  search: "",
  thread: ALL_THREADS,
  from: 0,
  to: facts.length,
  /** The function that the source, disassembly and callers are of. */
  subject: -1,
  onChange: () => {},
};

/** @param {Partial<typeof state>} changes */
export function change(changes) {
  Object.assign(state, changes).onChange();
}

/** @param {string} text */
export const isFound = (text) => text.toLowerCase().includes(state.search.toLowerCase());

/** @param {number} thread */
export const isOwnThread = (thread) => ["java", "native"].includes(facts.threads[thread].role);

/** @param {number} thread */
export function showsThread(thread) {
  if (state.thread >= 0) return state.thread === thread;
  return state.thread === ALL_THREADS || (state.thread === OWN_THREADS) === isOwnThread(thread);
}

/**
 * Keeps the last result for as long as the key stays the same.
 * @template T
 * @param {() => unknown} key
 * @param {() => T} compute
 * @returns {() => T}
 */
function cached(key, compute) {
  /** @type {{key: string, value: T} | undefined} */
  let last;
  return () => {
    const now = String(key());
    if (last?.key !== now) last = { key: now, value: compute() };
    return last.value;
  };
}

const filterKey = () => [state.thread, state.from, state.to];

/** The positions of the samples that pass the filter. */
export const chosenSamples = cached(filterKey, () => {
  const shown = facts.threads.map((_, thread) => showsThread(thread));
  const chosen = new Int32Array(samples.time.length);
  let count = 0;
  samples.time.forEach((time, sample) => {
    if (time >= state.from && time <= state.to && shown[samples.thread[sample]]) chosen[count++] = sample;
  });
  return chosen.subarray(0, count);
});

/** Pauses concern every thread. */
export const chosenSpans = cached(filterKey, () =>
  facts.spans.filter(
    ([kind, thread, time, duration]) => time + duration >= state.from && time <= state.to && (kind < 2 || showsThread(thread)),
  ),
);

export const entries = () => facts.modes[state.mode].entries;

/** @param {number} node */
export function entryOf(node) {
  const word = nodes.word[node];
  return state.mode === USER_MODE && word & 1 ? -1 : facts.modes[state.mode].ofSpots[word >> 3];
}

/** @param {number} sample */
export function tailOf(sample) {
  return state.mode === USER_MODE && samples.work[sample] !== BLOCKED ? ((nodes.word[samples.node[sample]] >> 1) & 3) - 1 : -1;
}

/** The stacks as this mode shows them, with the node at which each sample ends. */
export const shape = cached(
  () => state.mode,
  () => {
    const most = nodes.parent.length + samples.node.length;
    const [parent, entry, shown] = [new Int32Array(most), new Int32Array(most).fill(-1), new Int32Array(nodes.parent.length)];
    const slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * most)));
    let count = 1;
    /** @type {(above: number, wanted: number) => number} */
    const child = (above, wanted) => {
      if (wanted < 0) return above;
      for (let slot = Math.imul(above, 0x9e3779b1) + Math.imul(wanted, 0x85ebca6b); ; slot++) {
        const known = slots[slot & (slots.length - 1)];
        if (known === 0) {
          [parent[count], entry[count]] = [above, wanted];
          return (slots[slot & (slots.length - 1)] = count++);
        }
        if (parent[known] === above && entry[known] === wanted) return known;
      }
    };
    for (let node = 1; node < shown.length; node++) shown[node] = child(shown[nodes.parent[node]], entryOf(node));
    const ofSamples = samples.node.map((node, sample) => child(shown[node], tailOf(sample)));
    const [firstChild, nextSibling] = [new Int32Array(count), new Int32Array(count)];
    for (let node = count - 1; node > 0; node--) {
      nextSibling[node] = firstChild[parent[node]];
      firstChild[parent[node]] = node;
    }
    return { count, parent, entry, ofSamples, firstChild, nextSibling };
  },
);

/** @typedef {{own: Float64Array, total: Float64Array, ownCpu: Float64Array, totalCpu: Float64Array}} Times */
/** @typedef {{own: number, total: number, ownCpu: number, totalCpu: number}} Time */

/** @type {(length: number) => Times} */
const noTimes = (length) => ({
  own: new Float64Array(length),
  total: new Float64Array(length),
  ownCpu: new Float64Array(length),
  totalCpu: new Float64Array(length),
});

/** @type {(times: Times, at: number) => Time} */
export const timeAt = (times, at) => ({ own: times.own[at], total: times.total[at], ownCpu: times.ownCpu[at], totalCpu: times.totalCpu[at] });

/** By node of the shape. */
export const treeTimes = cached(
  () => [state.mode, filterKey()],
  () => {
    const { count, parent, ofSamples } = shape();
    const times = noTimes(count);
    for (const sample of chosenSamples()) {
      times.own[ofSamples[sample]] += samples.elapsed[sample];
      times.ownCpu[ofSamples[sample]] += samples.cpu[sample];
    }
    times.total.set(times.own);
    times.totalCpu.set(times.ownCpu);
    for (let node = count - 1; node > 0; node--) {
      times.total[parent[node]] += times.total[node];
      times.totalCpu[parent[node]] += times.totalCpu[node];
    }
    return times;
  },
);

/**
 * Those that have time, heaviest first.
 * @param {number} node
 */
export function childrenOf(node) {
  const [{ firstChild, nextSibling }, { total }] = [shape(), treeTimes()];
  const children = [];
  for (let child = firstChild[node]; child !== 0; child = nextSibling[child]) if (total[child] > 0) children.push(child);
  return children.sort((a, b) => total[b] - total[a]);
}

/**
 * Adds up the shape's nodes by a key. A key that is in a stack twice counts once in its total.
 * @param {number} keys how many there are
 * @param {(node: number) => number} keyOf -1 for a node to leave out
 */
export function sumByKey(keys, keyOf) {
  const [{ parent, firstChild, nextSibling }, tree] = [shape(), treeTimes()];
  const [sums, open] = [noTimes(keys), new Int32Array(keys)];
  for (let node = firstChild[0]; node !== 0; ) {
    const key = keyOf(node);
    if (key >= 0) {
      sums.own[key] += tree.own[node];
      sums.ownCpu[key] += tree.ownCpu[node];
      if (open[key]++ === 0) {
        sums.total[key] += tree.total[node];
        sums.totalCpu[key] += tree.totalCpu[node];
      }
    }
    let next = tree.total[node] > 0 ? firstChild[node] : 0;
    for (; next === 0 && node !== 0; node = parent[node]) {
      if (keyOf(node) >= 0) open[keyOf(node)]--;
      next = nextSibling[node];
    }
    node = next;
  }
  return sums;
}

/** @typedef {Time & {entry: number}} EntryRow */

/** @type {(sums: Times) => EntryRow[]} */
export const entryRows = (sums) => entries().flatMap((_, entry) => (sums.total[entry] > 0 ? [{ entry, ...timeAt(sums, entry) }] : []));

/** By own time. */
export const functionRows = cached(
  () => [state.mode, filterKey()],
  () => {
    const { entry } = shape();
    return entryRows(sumByKey(entries().length, (node) => entry[node])).sort((a, b) => b.own - a.own || b.total - a.total);
  },
);

/** Until the reader picks one, it is the heaviest that has code. */
export function subject() {
  const heaviest = () => functionRows().find(({ entry }) => facts.details[entries()[entry][2]]?.sections.length ?? facts.callTrees);
  return state.subject >= 0 ? state.subject : (entries()[heaviest()?.entry ?? -1]?.[2] ?? -1);
}

/**
 * Time by line, bytecode or instruction. Own time is that with no shown frame beneath or, if `isPhysical`, no frame that really ran.
 * @param {boolean} isPhysical
 * @param {(spot: number) => number} placeOf -1 for a frame of no interest
 * @returns {Map<number, Time>}
 */
export function byPlace(isPhysical, placeOf) {
  const places = spots.line.map((_, spot) => placeOf(spot));
  // For each node: the nearest at or above it that has a place, and whether anything between them counts as a frame.
  const [nearest, isCovered] = [new Int32Array(nodes.parent.length), new Uint8Array(nodes.parent.length)];
  for (let node = 1; node < nearest.length; node++) {
    const [spot, above] = [nodes.word[node] >> 3, nodes.parent[node]];
    nearest[node] = places[spot] >= 0 ? node : nearest[above];
    if (places[spot] < 0) isCovered[node] = isCovered[above] | Number(isPhysical ? !spots.isInlined[spot] : entryOf(node) >= 0);
  }
  /** @type {Map<number, Time & {last: number}>} */
  const times = new Map();
  for (const sample of chosenSamples()) {
    let isOwn = !isCovered[samples.node[sample]] && (isPhysical ? samples.work[sample] !== BLOCKED : tailOf(sample) < 0);
    for (let node = nearest[samples.node[sample]]; node !== 0; node = nearest[nodes.parent[node]], isOwn = false) {
      const place = places[nodes.word[node] >> 3];
      const time = times.get(place) ?? { own: 0, total: 0, ownCpu: 0, totalCpu: 0, last: -1 };
      if (time.last === sample) continue;
      time.last = sample;
      time.total += samples.elapsed[sample];
      time.totalCpu += samples.cpu[sample];
      time.own += isOwn ? samples.elapsed[sample] : 0;
      time.ownCpu += isOwn ? samples.cpu[sample] : 0;
      times.set(place, time);
    }
  }
  return times;
}
