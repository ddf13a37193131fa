// Each function's own and total time, and the callers and callees of one.

import { facts } from "./data.js";
import { amountColumn, entryLink, shareColumn, timeColumns } from "./elements.js";
import { change, entries, entryRows, functionRows, isFound, shownTree, subject, sumByKey } from "./figures.js";
import { button, make, section, table } from "./parts.js";

const RELATIVES_AT_ONCE = 6;

export const subjectTitle = () => facts.modes[1].entries.find((entry) => entry[2] === subject())?.[0] ?? entries().find((entry) => entry[2] === subject())?.[0] ?? "No function";

/** @returns {import("./parts.js").Column<import("./figures.js").EntryRow>} */
const nameColumn = () => ({ title: "Function", value: (row) => entries()[row.entry][0], show: (row) => entryLink(row.entry) });

function relatives() {
  const [{ parent, entry }, all, wanted] = [shownTree(), entries(), subject()];
  const isSubject = all.map(([, , functionIndex]) => functionIndex === wanted);
  const whole = sumByKey(1, (node) => (isSubject[entry[node]] ? 0 : -1)).total[0];
  /** @type {(title: string, keyOf: (node: number) => number) => HTMLElement} */
  const list = (title, keyOf) => {
    const rows = entryRows(sumByKey(all.length, keyOf)).sort((a, b) => b.total - a.total);
    const columns = [amountColumn("", (/** @type {{total: number}} */ row) => row.total), shareColumn("Share", (/** @type {{total: number}} */ row) => row.total / whole), nameColumn()];
    return section(title, table(rows, columns, { sortsAs: title, atOnce: RELATIVES_AT_ONCE }));
  };
  const callers = list("Callers", (node) => (isSubject[entry[node]] ? entry[parent[node]] : -1));
  return make("div", { class: "columns" }, callers, list("Callees", (node) => (isSubject[entry[parent[node]]] ? entry[node] : -1)));
}

export function functionsView() {
  const wanted = subject();
  const links = !facts.isSampled ? [] : ["Source", "Disassembly"].map((view) => button({}, () => change({ view, subject: wanted }), view));
  const rows = functionRows().filter(({ entry }) => isFound(entries()[entry][0]));
  /** @param {{entry: number}} row */
  const rowClass = (row) => (entries()[row.entry][2] === wanted ? "chosen" : "");
  return [
    ...(wanted < 0 ? [] : [make("div", { class: "bar" }, make("h2", { class: "name" }, subjectTitle()), ...links), relatives()]),
    section("All functions", table(rows, [...timeColumns(), nameColumn()], { sortsAs: "functions", rowClass })),
  ];
}
