// Each thread's amounts, and its heaviest function.

import { isTime } from "../model/bins.js";
import { facts, measureNamed } from "../model/data.js";
import { chosenEvents } from "../model/events.js";
import { threadNames } from "../model/lanes.js";
import { chosen, limits, shareIn, sumBy } from "../model/samples.js";
import { change, entries, isOwnThread, isUserMode, measure, shownThreads, state } from "../model/state.js";
import { wholeTree } from "../model/tree.js";
import { action, bar, remark, threadName } from "../ui/dom.js";
import { grid } from "../ui/grid.js";
import { memo } from "../ui/memo.js";
import { matching } from "../ui/search.js";
import { amountColumn, entryName, shareColumn, timeColumn, whyEmpty } from "./columns.js";

/** @typedef {{name: string, tid: number, role: string, filter: string, threads: number[]}} Row */

/** Numbers each pair of a thread and an innermost entry that some sample has. A class is no function, so its caller counts. */
const pairs = memo(
  () => [wholeTree(measure().set)],
  () => {
    const [{ entry, parent, ofSamples }, all, { thread }] = [
      wholeTree(measure().set),
      entries(),
      measure().set.samples,
    ];
    const innermost = entry.map((own, node) => (all[own]?.[1] === "class" ? entry[parent[node]] : own));
    const [ofThreads, numbers] = [
      facts.threads.map(() => /** @type {Map<number, number>} */ (new Map())),
      new Int32Array(thread.length),
    ];
    let count = 0;
    for (let sample = 0; sample < numbers.length; sample++) {
      const known = ofThreads[thread[sample]];
      const key = innermost[ofSamples[sample]];
      if (!known.has(key)) known.set(key, count++);
      numbers[sample] = known.get(key) ?? -1;
    }
    return { ofThreads, numbers, count };
  },
);

/** Gives a function for the entry in which a row has most of its amount, or -1. */
function heaviestOfRows() {
  const { ofThreads, numbers, count } = pairs();
  const [sums, known] = [sumBy(measure(), numbers, count), /** @type {Map<Row, number>} */ (new Map())];
  /** @param {Row} row */
  const find = ({ threads }) => {
    const amounts = new Map();
    for (const thread of threads)
      for (const [entry, pair] of ofThreads[thread]) amounts.set(entry, (amounts.get(entry) ?? 0) + sums[pair]);
    return [...amounts].reduce((a, b) => (b[0] >= 0 && b[1] > a[1] ? b : a), [-1, 0])[0];
  };
  return (/** @type {Row} */ row) => known.get(row) ?? known.set(row, find(row)).get(row) ?? -1;
}

/** @param {ArrayLike<number>} sums */
const ofRow = (sums) => (/** @type {Row} */ row) => row.threads.reduce((sum, thread) => sum + sums[thread], 0);

/** @param {string} name */
function byThread(name) {
  const by = measureNamed(name);
  return by && ofRow(sumBy(by, by.set.samples.thread, facts.threads.length));
}

/** @returns {import("../ui/table.js").Column<Row>} */
function lockColumn() {
  const sampled = facts.isSampled ? byThread("lock") : undefined;
  if (sampled) return timeColumn("Locks ms", sampled);
  const [sums, [from, to]] = [new Float64Array(facts.threads.length), limits()];
  for (const { kind, thread, time, duration } of chosenEvents())
    if (kind === "lock") sums[thread] += duration * shareIn(time, duration, from, to);
  const hasGaps = facts.spanKinds.some(({ word, estimatedNs }) => word === "lock" && estimatedNs !== null);
  return timeColumn(hasGaps ? "Locks ms+" : "Locks ms", ofRow(sums));
}

/** User mode shows the JVM's own threads as one, unless they have been chosen. */
function allRows() {
  const shown = [...facts.threads.keys()].filter((thread) => shownThreads()[thread]);
  const merged = isUserMode() && state.thread === "" ? shown.filter((thread) => !isOwnThread(thread)) : [];
  const single = merged.length > 0 ? shown.filter(isOwnThread) : shown;
  const rows = single.map((thread) => ({ ...facts.threads[thread], filter: String(thread), threads: [thread] }));
  return merged.length > 0 ? [...rows, { name: "<JVM>", tid: 0, role: "vm", filter: "jvm", threads: merged }] : rows;
}

export function threadsView() {
  const [all, found, by] = [allRows(), matching(state.search, threadNames), measure()];
  const [amount, cpu, elapsed] = [
    ofRow(sumBy(by, by.set.samples.thread, facts.threads.length)),
    byThread("cpu"),
    byThread("elapsed"),
  ];
  // Every thread that lives through the run has the same elapsed time.
  const weight = (isTime(by) && cpu) || amount;
  const rows = all
    .filter(({ threads }) => threads.some((thread) => found[thread]))
    .sort((a, b) => weight(b) - weight(a) || amount(b) - amount(a));
  const hint =
    state.thread === ""
      ? remark("Choose a thread to see only that one, in every view.")
      : action("All threads", () => change({ thread: "" }));
  if (rows.length === 0) return [bar(hint), whyEmpty("thread")];
  const heaviest = heaviestOfRows();
  /** @type {import("../ui/table.js").Column<Row>[]} */
  const columns = [
    amountColumn(by.name === "cpu" ? "CPU" : "Total", amount),
    shareColumn("Share", (/** @type {Row} */ row) => amount(row) / chosen(by).total),
    ...(cpu && by.name !== "cpu" ? [timeColumn("CPU ms", cpu)] : []),
    ...(cpu && elapsed && isTime(by)
      ? [timeColumn("Blocked ms", (/** @type {Row} */ row) => Math.max(elapsed(row) - cpu(row), 0))]
      : []),
    ...(by.name === "lock" ? [] : [lockColumn()]),
    { title: "Id", kind: "number", value: (row) => row.tid, show: (row) => String(row.tid || "") },
    { title: "Thread", value: (row) => row.name, show: (row) => threadName(row.name) },
    {
      title: "Its heaviest function",
      value: (row) => entries()[heaviest(row)]?.[0] ?? "",
      show: (row) => (heaviest(row) < 0 ? "" : entryName(heaviest(row))),
    },
  ];
  const contents = [state.thread, state.search].join();
  return [
    bar(hint),
    grid({ name: "Threads", contents, rows, columns, sorts: true, onChoose: (row) => change({ thread: row.filter }) }),
  ];
}
