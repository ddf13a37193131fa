// How amounts and names are shown, in every view.

import { facts, measureNamed } from "../model/data.js";
import { origins } from "../model/origins.js";
import { chosen } from "../model/samples.js";
import { UNFILTERED, change, clearSearch, entries, isSearching, measure, selectEntry, state } from "../model/state.js";
import { action, button, make, percent, remark, squeezed, swatch } from "../ui/dom.js";
import { matching, nothingMatches } from "../ui/search.js";

/** @import { Measure } from "../model/data.js" */
/** @import { Column } from "../ui/table.js" */

/** @param {number} nanoseconds */
export const millis = (nanoseconds) => (nanoseconds / 1e6).toFixed(facts.callTrees ? 3 : 1);

/** @param {number} time */
export const seconds = (time) => (time / 1e9).toFixed(3);

/** @type {(amount: number, by: Measure) => string} */
export const figure = (amount, { unit }) =>
  unit === "ms" ? millis(amount) : unit === "MB" ? (amount / 1e6).toFixed(2) : amount.toFixed(0);

/** @type {(amount: number, by?: Measure) => string} */
export const withUnit = (amount, by = measure()) => `${figure(amount, by)} ${by.unit}`;

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} nanoseconds
 * @returns {Column<Row>}
 */
export const timeColumn = (title, nanoseconds) => ({
  title,
  kind: "number",
  value: nanoseconds,
  show: (row) => (nanoseconds(row) ? millis(nanoseconds(row)) : ""),
});

/**
 * @template Row
 * @param {string} title it is followed by the measure's unit
 * @param {(row: Row) => number} amount
 * @returns {Column<Row>}
 */
export const amountColumn = (title, amount, by = measure()) => ({
  title: `${title} ${by.unit}`.trim(),
  kind: "number",
  value: amount,
  show: (row) => (amount(row) ? figure(amount(row), by) : ""),
});

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} fraction
 * @returns {Column<Row>}
 */
export const shareColumn = (title, fraction) => ({
  title,
  kind: "share",
  value: fraction,
  show: (row) => (fraction(row) ? percent(fraction(row)) : ""),
});

/**
 * Elapsed time has CPU time beside it, if `amounts` can give that.
 * @template Row
 * @param {(by: Measure) => ((row: Row) => {own: number, total: number} | undefined) | null} amounts
 * @returns {Column<Row>[]}
 */
export function selfAndTotal(amounts) {
  const [cpu, whole] = [measure().name === "elapsed" ? measureNamed("cpu") : undefined, chosen(measure()).total];
  const [main, ofCpu] = [amounts(measure()), cpu && amounts(cpu)];
  const [own, total] = [
    (/** @type {Row} */ row) => main?.(row)?.own ?? 0,
    (/** @type {Row} */ row) => main?.(row)?.total ?? 0,
  ];
  const columns = [
    amountColumn("Self", own),
    shareColumn("Self", (/** @type {Row} */ row) => own(row) / whole),
    amountColumn("Total", total),
    shareColumn("Total", (/** @type {Row} */ row) => total(row) / whole),
  ];
  if (!ofCpu) return columns;
  return [
    ...columns,
    timeColumn("Self CPU", (row) => ofCpu(row)?.own ?? 0),
    timeColumn("Total CPU", (row) => ofCpu(row)?.total ?? 0),
  ];
}

/** @param {number} entry */
export const entryName = (entry) =>
  make("span", { class: "name" }, swatch(origins()[entry]), squeezed(entries()[entry][0]));

/** @param {number} entry */
export const entryLink = (entry) => button({ class: "link" }, () => selectEntry(entry), entryName(entry));

/** @type {(title: string, show: (entry: number) => Node) => Column<number>} */
export const entryColumn = (title, show) => ({ title, value: (entry) => entries()[entry][0], show });

/**
 * Says why a view has nothing to show.
 * @type {(noun: string, isSearched?: boolean) => HTMLElement}
 */
export function whyEmpty(noun, isSearched = isSearching()) {
  if (isSearched) return nothingMatches(state.search, noun, clearSearch);
  if (Object.keys(UNFILTERED).every((name) => name === "search" || Reflect.get(state, name) === ""))
    return remark(`The page has no ${noun} for this view.`);
  return remark(
    `No ${noun} is left in the chosen range, threads and functions. `,
    action("Show all again", () => change(UNFILTERED)),
  );
}

/**
 * Gives the rows that the search finds, and a remark if it finds none.
 * @type {<Row>(rows: Row[], textOf: (row: Row) => string, noun: string) => {matches: Set<Row>, remarks: Node[]}}
 */
export function searchRows(rows, textOf, noun) {
  const found = isSearching() ? matching(state.search, rows.map(textOf)) : null;
  const matches = new Set(rows.filter((_, at) => found?.[at]));
  return { matches, remarks: found && matches.size === 0 ? [whyEmpty(noun)] : [] };
}
