// What the reader has chosen, and the figures for that choice.

import { BLOCKED, USER_MODE, facts, nodes, samples, frames } from "./data.js";

export const ALL_THREADS = -1;
export const OWN_THREADS = -2;
export const JVM_THREADS = -3;

export const state = {
  view: "Overview",
  mode: facts.mode,
  search: "",
  thread: ALL_THREADS,
  from: facts.from,
  to: facts.to,
  /** The function that the source, disassembly and callers are of. */
  subject: -1,
  onChange: () => {},
};

/** @param {Partial<typeof state>} changes */
export function change(changes) {
  Object.assign(state, changes);
  // Merged calls give exact sums only for whole slices.
  if (facts.slice > 0) {
    state.from = Math.max(Math.floor(Math.round(state.from) / facts.slice) * facts.slice, facts.from);
    state.to = Math.min(Math.ceil(Math.round(state.to) / facts.slice) * facts.slice, facts.to);
  }
  state.onChange();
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

/** The chosen range. An end that the reader has not moved takes in all that lies beyond it. */
const limits = () => [state.from > facts.from ? state.from : -Infinity, state.to < facts.to ? state.to : Infinity];

/**
 * The share of an interval that lies in a range, or -1 if none does. This is the rule of `range.rs`.
 * @type {(start: number, length: number, from: number, to: number) => number}
 */
function shareIn(start, length, from, to) {
  if (start >= from && start < to && start + length <= to) return 1;
  const inside = Math.min(start + length, to) - Math.max(start, from);
  return inside > 0 ? inside / length : -1;
}

/** The samples that pass the filter, how many began in the range, and each sample's amounts within it. */
export const chosen = cached(filterKey, () => {
  const [shown, [from, to], all] = [facts.threads.map((_, thread) => showsThread(thread)), limits(), samples.time.length];
  const [positions, amount, cpu] = [new Int32Array(all), samples.amount.slice(), samples.cpu.slice()];
  let [count, begun] = [0, 0];
  for (let sample = 0; sample < all && samples.time[sample] < to; sample++) {
    const share = shareIn(samples.time[sample], samples.length[sample], from, to);
    if (share < 0 || !shown[samples.thread[sample]]) continue;
    positions[count++] = sample;
    begun += Number(samples.time[sample] >= from);
    amount[sample] *= share;
    cpu[sample] *= share;
  }
  return { positions: positions.subarray(0, count), begun, amount, cpu, weight: facts.measure === "cpu" ? cpu : amount };
});

/** Pauses concern every thread. */
export const chosenSpans = cached(filterKey, () => facts.spans.filter((span) => durationInRange(span) >= 0 && (span[0] < 2 || showsThread(span[1]))));

/**
 * It is negative for a span outside the range.
 * @param {import("./data.js").Span} span
 */
export function durationInRange([, , time, duration]) {
  const [from, to] = limits();
  const share = shareIn(time, duration, from, to);
  return share < 0 ? share : share * duration;
}

/** @param {number} time */
export const isAfterRangeStart = (time) => time >= limits()[0];

export const entries = () => facts.modes[state.mode].entries;

/** @param {number} node */
export function entryOf(node) {
  const word = nodes.word[node];
  return state.mode === USER_MODE && word & 1 ? -1 : facts.modes[state.mode].ofFrames[word >> 3];
}

/** @param {number} sample */
export function groupOf(sample) {
  return state.mode === USER_MODE && samples.category[sample] !== BLOCKED ? ((nodes.word[samples.node[sample]] >> 1) & 3) - 1 : -1;
}

/** The stacks as this mode shows them, with the node at which each sample ends. */
export const shownTree = cached(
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
    const ofSamples = samples.node.map((node, sample) => child(shown[node], groupOf(sample)));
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

/** By node of the shown tree. */
export const treeTimes = cached(
  () => [state.mode, filterKey()],
  () => {
    const { count, parent, ofSamples } = shownTree();
    const [times, { positions, weight, cpu }] = [noTimes(count), chosen()];
    for (const sample of positions) {
      times.own[ofSamples[sample]] += weight[sample];
      times.ownCpu[ofSamples[sample]] += cpu[sample];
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
  const [{ firstChild, nextSibling }, { total }] = [shownTree(), treeTimes()];
  const children = [];
  for (let child = firstChild[node]; child !== 0; child = nextSibling[child]) if (total[child] > 0) children.push(child);
  return children.sort((a, b) => total[b] - total[a]);
}

/**
 * Adds up the shown tree's nodes by a key. A key that is in a stack twice counts once in its total.
 * @param {number} keys how many there are
 * @param {(node: number) => number} keyOf -1 for a node to leave out
 */
export function sumByKey(keys, keyOf) {
  const [{ parent, firstChild, nextSibling }, tree] = [shownTree(), treeTimes()];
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

/** By self time. */
export const functionRows = cached(
  () => [state.mode, filterKey()],
  () => {
    const { entry } = shownTree();
    return entryRows(sumByKey(entries().length, (node) => entry[node])).sort((a, b) => b.own - a.own || b.total - a.total);
  },
);

/** Until the reader picks one, it is the heaviest that has code. */
export function subject() {
  const heaviest = () => functionRows().find(({ entry }) => facts.details[entries()[entry][2]]?.sections.length ?? !facts.isSampled);
  return state.subject >= 0 ? state.subject : (entries()[heaviest()?.entry ?? -1]?.[2] ?? -1);
}

/**
 * Time by line, bytecode or instruction. Self time is that with no shown frame beneath or, if `isPhysical`, no frame that really ran.
 * @param {boolean} isPhysical
 * @param {(frame: number) => number} placeOf -1 for a frame of no interest
 * @returns {Map<number, Time>}
 */
export function byPlace(isPhysical, placeOf) {
  const places = frames.line.map((_, frame) => placeOf(frame));
  // For each node: the nearest at or above it that has a place, and whether anything between them counts as a frame.
  const [nearest, isCovered] = [new Int32Array(nodes.parent.length), new Uint8Array(nodes.parent.length)];
  for (let node = 1; node < nearest.length; node++) {
    const [frame, above] = [nodes.word[node] >> 3, nodes.parent[node]];
    nearest[node] = places[frame] >= 0 ? node : nearest[above];
    if (places[frame] < 0) isCovered[node] = isCovered[above] | Number(isPhysical ? !frames.isInlined[frame] : entryOf(node) >= 0);
  }
  /** @type {Map<number, Time & {last: number}>} */
  const times = new Map();
  const { positions, weight, cpu } = chosen();
  for (const sample of positions) {
    let isOwn = !isCovered[samples.node[sample]] && (isPhysical ? samples.category[sample] !== BLOCKED : groupOf(sample) < 0);
    for (let node = nearest[samples.node[sample]]; node !== 0; node = nearest[nodes.parent[node]], isOwn = false) {
      const place = places[nodes.word[node] >> 3];
      const time = times.get(place) ?? { own: 0, total: 0, ownCpu: 0, totalCpu: 0, last: -1 };
      if (time.last === sample) continue;
      time.last = sample;
      time.total += weight[sample];
      time.totalCpu += cpu[sample];
      time.own += isOwn ? weight[sample] : 0;
      time.ownCpu += isOwn ? cpu[sample] : 0;
      times.set(place, time);
    }
  }
  return times;
}
