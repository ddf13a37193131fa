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

/** The entry in which each row has most of its amount, or -1. A class is no function, so its caller counts. */
const heaviestOfRows = memo(
  (/** @type {Row[]} */ rows) => [chosen(measure()), wholeTree(measure().set), rows.length],
  (rows) => {
    const [{ positions, amounts }, { entry, parent, ofSamples }, all] = [
      chosen(measure()),
      wholeTree(measure().set),
      entries(),
    ];
    const [sums, { thread }] = [facts.threads.map(() => new Map()), measure().set.samples];
    for (const { threads } of rows) for (const at of threads) sums[at] = sums[threads[0]];
    const innermost = entry.map((own, node) => (all[own]?.[1] === "class" ? entry[parent[node]] : own));
    for (let at = 0; at < positions.length; at++) {
      const ofThread = sums[thread[positions[at]]];
      const key = innermost[ofSamples[positions[at]]];
      if (key >= 0) ofThread.set(key, (ofThread.get(key) ?? 0) + amounts[at]);
    }
    return (/** @type {Row} */ row) => [...sums[row.threads[0]]].reduce((a, b) => (b[1] > a[1] ? b : a), [-1, 0])[0];
  },
);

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
  const heaviest = heaviestOfRows(all);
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
