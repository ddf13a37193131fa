// The overview, and the threads.

import { USER_MODE, facts, samples } from "./data.js";
import { amountColumn, entryLink, shareColumn, timeColumn, timeColumns } from "./elements.js";
import { JVM_THREADS, change, chosen, chosenSpans, durationInRange, entries, functionRows, isAfterRangeStart, isFound, isOwnThread, shownTree, showsThread, state, treeTimes } from "./figures.js";
import { button, make, percent, remark, section, table } from "./parts.js";

const HEAVIEST_FUNCTIONS = 12;

function categoryTable() {
  const rows = facts.categories.map(([, name]) => ({ name, cpu: 0 }));
  const { positions, cpu } = chosen();
  for (const sample of positions) rows[samples.category[sample]].cpu += cpu[sample];
  const whole = treeTimes().totalCpu[0];
  return table(
    rows.filter((row) => row.cpu > 0).sort((a, b) => b.cpu - a.cpu),
    [timeColumn("CPU ms", (row) => row.cpu), shareColumn("Share", (row) => row.cpu / whole), { title: "In", value: (row) => row.name }],
    { sortsAs: "categories" },
  );
}

function spanTotals() {
  const rows = facts.spanKinds.map(({ name }) => ({ name, count: 0, duration: 0, longest: 0 }));
  for (const span of chosenSpans()) {
    const [[kind, , time], duration] = [span, durationInRange(span)];
    rows[kind].count += Number(isAfterRangeStart(time));
    rows[kind].duration += duration;
    rows[kind].longest = Math.max(rows[kind].longest, duration);
  }
  const kept = facts.spanKinds.map((_, kind) => facts.spans.filter((span) => span[0] === kind).length);
  const notes = facts.spanKinds.flatMap(({ name, count, estimatedNs }, kind) => {
    if (estimatedNs !== null) {
      return [`For the overhead budget, only ${kept[kind]} ${name} were traced. In all there were an estimated ${count}, of ${Math.round(estimatedNs / 1e6)} ms.`];
    }
    return (count ?? 0) > kept[kind] ? [`The page has the first ${kept[kind]} of ${count} ${name}.`] : [];
  });
  if (facts.spanKinds[0].count === null) notes.push("Pauses were not recorded.");
  const totals = table(
    rows.filter((_, kind) => facts.spanKinds[kind].count !== null),
    [
      { title: "Count", value: (row) => row.count },
      timeColumn("ms", (row) => row.duration),
      timeColumn("Longest", (row) => row.longest),
      { title: "Of", value: (row) => row.name },
    ],
    { sortsAs: "totals" },
  );
  return [totals, ...notes.map(remark)];
}

export function overviewView() {
  const [all, cut, broken] = facts.stacks;
  const reach = all > 0 ? ` ${percent((all - cut - broken) / all)} of Java threads' ${all} stacks on a CPU reach their roots.` : "";
  const heaviest = functionRows().filter(({ entry }) => isFound(entries()[entry][0]));
  return [
    make("pre", {}, facts.jvms.join("\n")),
    remark(`Began ${new Date(facts.began).toLocaleString()}, and the page covers ${(facts.from / 1e9).toFixed(1)} s to ${(facts.to / 1e9).toFixed(1)} s.${reach}`),
    section("Findings, for the whole page", make("ul", {}, ...facts.findings.map((finding) => make("li", {}, finding)))),
    make("div", { class: "columns" }, ...(facts.hasCpu ? [section("CPU time", categoryTable())] : []), section("Pauses, compilation and waits", ...spanTotals())),
    section(
      "The heaviest functions",
      table(heaviest.slice(0, HEAVIEST_FUNCTIONS), [...timeColumns(), { title: "Function", value: (row) => entries()[row.entry][0], show: (row) => entryLink(row.entry) }], { sortsAs: "heaviest" }),
    ),
    ...(facts.warnings.length > 0 ? [section("Warnings", ...facts.warnings.map(remark))] : []),
  ];
}

/** @typedef {{name: string, tid: number, role: string, filter: number, cpu: number, blocked: number, locks: number}} Lane */

/** The chosen threads, busiest first, and each thread's among them. User mode shows the JVM's own as one. */
export function lanes() {
  const none = { cpu: 0, blocked: 0, locks: 0 };
  const jvm = { name: "<JVM>", tid: 0, role: "vm", filter: JVM_THREADS, ...none };
  /** @type {Lane[]} */
  const ofThreads = facts.threads.map((thread, filter) =>
    state.mode === USER_MODE && !isOwnThread(filter) && state.thread < 0 ? jvm : { ...thread, filter, ...none },
  );
  const { positions, amount, cpu } = chosen();
  for (const sample of positions) {
    ofThreads[samples.thread[sample]].cpu += cpu[sample];
    ofThreads[samples.thread[sample]].blocked += amount[sample] - cpu[sample];
  }
  for (const span of chosenSpans()) if (facts.spanKinds[span[0]].word === "lock") ofThreads[span[1]].locks += durationInRange(span);
  const shown = [...new Set(ofThreads.filter((_, thread) => showsThread(thread)))];
  return { ofThreads, shown: shown.sort((a, b) => b.cpu - a.cpu || b.blocked - a.blocked) };
}

export function threadsView() {
  const [{ ofThreads, shown }, { entry, ofSamples }, whole] = [lanes(), shownTree(), treeTimes().totalCpu[0]];
  /** @type {Map<Lane, Map<number, number>>} */
  const own = new Map(shown.map((lane) => [lane, new Map()]));
  const { positions, weight } = chosen();
  for (const sample of positions) {
    const [times, innermost] = [own.get(ofThreads[samples.thread[sample]]), entry[ofSamples[sample]]];
    if (innermost >= 0) times?.set(innermost, (times.get(innermost) ?? 0) + weight[sample]);
  }
  const rows = shown
    .filter((lane) => isFound(lane.name))
    .map((lane) => ({ ...lane, heaviest: [...(own.get(lane) ?? [])].reduce((a, b) => (b[1] > a[1] ? b : a), [-1, 0])[0] }));
  /** @type {import("./parts.js").Column<(typeof rows)[number]>[]} */
  const columns = [
    timeColumn("CPU ms", (row) => row.cpu),
    shareColumn("Share", (row) => row.cpu / whole),
    facts.hasCpu ? timeColumn("Blocked ms", (row) => row.blocked) : amountColumn("Total", (row) => row.blocked),
    timeColumn(facts.spanKinds.some(({ word, estimatedNs }) => word === "lock" && estimatedNs !== null) ? "Locks ms, between gaps" : "Locks ms", (row) => row.locks),
    { title: "Id", value: (row) => row.tid, show: (row) => String(row.tid || "") },
    { title: "Role", value: (row) => row.role },
    { title: "Thread", value: (row) => row.name, show: (row) => button({ class: "link", "data-key": `thread ${row.filter}` }, () => change({ thread: row.filter }), row.name) },
    { title: "Its heaviest function", value: (row) => entries()[row.heaviest]?.[0] ?? "", show: (row) => (row.heaviest < 0 ? "" : entryLink(row.heaviest)) },
  ];
  const known = columns.filter(({ title }) => (facts.hasElapsed || title !== "Blocked ms") && (facts.hasCpu || !["CPU ms", "Share"].includes(title)));
  return [remark("Choose a thread to see only that one, in every view."), table(rows, known, { sortsAs: "threads" })];
}
