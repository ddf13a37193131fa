// The call trees of a recording of calls: all merged, and the slowest ones.

import { facts } from "../model/data.js";
import { change, range, selectFunction, shownThreads, state } from "../model/state.js";
import { bar, button, make, remark, section, toggle, threadName } from "../ui/dom.js";
import { keepScroll } from "../ui/shell.js";
import { table } from "../ui/table.js";
import { millis, searchRows, seconds, timeColumn } from "./columns.js";

/** @import { CallRow, CallTree } from "../model/data.js" */

/** These are in the order of a row's `onPath`. */
const PATHS = [
  ["elapsed", "Largest elapsed path"],
  ["cpu", "Largest CPU path"],
];
const [INDENT, DEEPEST_INDENT] = [12, 240];

/** @param {CallTree} tree */
function callRows(tree) {
  const path = PATHS.findIndex(([name]) => name === state.path);
  const rows = (state.cycles ? tree.folded : tree.plain).filter((row) => path < 0 || row.onPath[path]);
  const { matches, remarks } = searchRows(rows, ({ name }) => name, "call");
  const indent = Math.min(INDENT, DEEPEST_INDENT / rows.reduce((deepest, { level }) => Math.max(deepest, level), 0));
  /** @param {CallRow} row */
  const show = (row) => {
    const name = button(
      { class: "link", "data-key": `call ${rows.indexOf(row)}` },
      () => selectFunction(row.name),
      row.name,
    );
    const cell = make(
      "div",
      { class: "call", style: `padding-left: ${row.level * indent}px` },
      name,
      make("span", { class: "quiet" }, row.notes && `  ${row.notes}`),
    );
    if (row.values !== null)
      cell.append(make("div", { class: "quiet values" }, row.count > 1 ? `the slowest: ${row.values}` : row.values));
    return cell;
  };
  const times = ["Elapsed ms", "Self", "CPU ms", "Self CPU"].map((title, at) =>
    timeColumn(title, (/** @type {CallRow} */ row) => row.times[at]),
  );
  const calls = table(
    rows,
    [
      ...times,
      { title: "Count", kind: "number", value: (row) => row.count },
      { title: "Call", value: (row) => row.name, show },
    ],
    { rowClass: (row) => (matches.has(row) ? "found" : "") },
  );
  return [...remarks, calls];
}

export function callsView() {
  const [all, [from, to]] = [facts.callTrees ?? [], range()];
  const trees = all.filter(
    ({ thread, time, plain }) =>
      thread === null || (shownThreads()[thread] && time <= to && time + plain[0].times[0] >= from),
  );
  const tree = trees.find((tree) => String(all.indexOf(tree)) === state.call) ?? trees[1] ?? trees[0];
  const threadOf = (/** @type {CallTree} */ { thread }) =>
    thread === null ? "all, for the whole page" : facts.threads[thread].name;
  const paths = PATHS.map(([path, title]) =>
    toggle(title, state.path === path, () => change({ path: state.path === path ? "" : path })),
  );
  /** @param {CallTree} row */
  const choose = (row) =>
    button(
      { class: "link name", "data-key": `tree ${all.indexOf(row)}` },
      () => change({ call: String(all.indexOf(row)) }),
      row.plain[0].name,
    );
  const list = table(
    trees,
    [
      timeColumn("Elapsed ms", (row) => row.plain[0].times[0]),
      timeColumn("CPU ms", (row) => row.plain[0].times[2]),
      { title: "At s", kind: "number", value: (row) => row.time, show: (row) => seconds(row.time) },
      { title: "Thread", kind: "short", value: threadOf, show: (row) => threadName(threadOf(row)) },
      { title: `All calls, and the ${all.length - 1} slowest`, value: (row) => row.plain[0].name, show: choose },
    ],
    { name: "trees", rowClass: (row) => (row === tree ? "chosen" : "") },
  );
  const hasValues = all.some((tree) => tree.plain.some((row) => row.values !== null));
  const cycles = toggle("Detect cycles", state.cycles !== "", () => change({ cycles: state.cycles ? "" : "1" }));
  const shown = section(`${millis(tree.plain[0].times[0])} ms on ${threadOf(tree)}`, ...callRows(tree));
  return [
    bar(
      ...paths,
      cycles,
      ...(hasValues ? [remark("This page holds values from the program, which may be secrets.")] : []),
    ),
    keepScroll(make("nav", { class: "index", "aria-label": "The slowest calls" }, list), "slowest calls"),
    keepScroll(make("div", { class: "sheet" }, shown), `call ${all.indexOf(tree)}`),
  ];
}
