// The call trees of a recording of calls: all merged, and the slowest ones.

import { facts } from "./data.js";
import { millis, timeColumn } from "./elements.js";
import { change, isFound, showsThread, state } from "./figures.js";
import { button, make, remark, section, table } from "./parts.js";

/** `path` is a position in a row's `onPath`, or -1 for the whole tree. */
const browsing = { tree: 1, path: -1, foldsCycles: false };

/** @param {Partial<typeof browsing>} changes */
function browse(changes) {
  Object.assign(browsing, changes);
  change({});
}

/** @typedef {import("./data.js").CallRow} CallRow */
/** @typedef {import("./data.js").CallTree} CallTree */

/** @param {CallTree} tree */
function callRows(tree) {
  const rows = (browsing.foldsCycles ? tree.folded : tree.plain).filter((row) => browsing.path < 0 || row.onPath[browsing.path]);
  /** @param {CallRow} row */
  const show = (row) => {
    const cell = make("div", { class: "name" }, row.name, make("span", { class: "quiet" }, row.notes && `  ${row.notes}`));
    if (row.values !== null) cell.append(make("div", { class: "quiet values" }, row.count > 1 ? `the slowest: ${row.values}` : row.values));
    cell.style.paddingLeft = `${Math.min(row.level, 60) * 12}px`;
    return cell;
  };
  const times = ["Elapsed ms", "Self", "CPU ms", "Self CPU"].map((title, at) => timeColumn(title, (/** @type {CallRow} */ row) => row.times[at]));
  /** @param {CallRow} row */
  const rowClass = (row) => (state.search !== "" && isFound(row.name) ? "found" : "");
  return table(rows, [...times, { title: "Count", value: (row) => row.count }, { title: "Call", value: (row) => row.name, show }], { rowClass });
}

export function callsView() {
  const all = facts.callTrees ?? [];
  const isChosen = (/** @type {CallTree} */ { thread, time, plain }) =>
    thread === null || (showsThread(thread) && time <= state.to && time + plain[0].times[0] >= state.from);
  const trees = all.filter(isChosen);
  const tree = trees.find((tree) => tree === all[browsing.tree]) ?? trees[1] ?? trees[0];
  const threadOf = (/** @type {CallTree} */ { thread }) => (thread === null ? "all, for the whole page" : facts.threads[thread].name);
  /** @type {(title: string, isOn: boolean, changes: Partial<typeof browsing>) => HTMLElement} */
  const toggle = (title, isOn, changes) => button({ "aria-pressed": String(isOn), "data-key": title }, () => browse(changes), title);
  const paths = ["Largest elapsed path", "Largest CPU path"].map((title, path) => toggle(title, browsing.path === path, { path: browsing.path === path ? -1 : path }));
  const list = table(
    trees,
    [
      timeColumn("Elapsed ms", (row) => row.plain[0].times[0]),
      timeColumn("CPU ms", (row) => row.plain[0].times[2]),
      { title: "At s", value: (row) => row.time, show: (row) => (row.time / 1e9).toFixed(3) },
      { title: "Thread", value: threadOf },
      {
        title: "Call",
        value: (row) => row.plain[0].name,
        show: (row) => button({ class: "link name", "data-key": `tree ${all.indexOf(row)}` }, () => browse({ tree: all.indexOf(row) }), row.plain[0].name),
      },
    ],
    { sortsAs: "trees", rowClass: (row) => (row === tree ? "chosen" : "") },
  );
  const hasValues = all.some((tree) => tree.plain.some((row) => row.values !== null));
  return [
    ...(hasValues ? [remark("This page holds values from the program, which may be secrets.")] : []),
    make("div", { class: "bar" }, ...paths, toggle("Detect cycles", browsing.foldsCycles, { foldsCycles: !browsing.foldsCycles })),
    section(`${millis(tree.plain[0].times[0])} ms on ${threadOf(tree)}`, callRows(tree)),
    section("The slowest calls", remark(`The page keeps the ${all.length - 1} slowest, and shows each whole.`), list),
  ];
}
