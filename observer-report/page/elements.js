// The parts that views are made of. Text only ever enters the page as text nodes.

import { facts } from "./data.js";
import { change, entries, treeTimes } from "./figures.js";

/** @typedef {Node | string} Child */

const ROWS_AT_ONCE = 200;

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** @type {(attributes: Record<string, string>, onClick: () => void, ...children: Child[]) => HTMLButtonElement} */
export function button(attributes, onClick, ...children) {
  const element = make("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** @type {(text: string) => HTMLElement} */
export const remark = (text) => make("p", { class: "quiet" }, text);

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const section = (title, ...children) => make("section", {}, make("h2", {}, title), ...children);

/** @param {number} nanoseconds */
export const millis = (nanoseconds) => (nanoseconds / 1e6).toFixed(facts.callTrees ? 3 : 1);

/** @param {number} fraction */
export const percent = (fraction) => `${(100 * (fraction || 0)).toFixed(1)}%`;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | string} value what it sorts by; numbers are aligned to the right
 * @property {(row: Row) => Child} [show]
 * @property {boolean} [isShare] its value is a fraction, and is drawn as a bar too
 */

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} nanoseconds
 * @returns {Column<Row>}
 */
export const timeColumn = (title, nanoseconds) => ({ title, value: nanoseconds, show: (row) => (nanoseconds(row) ? millis(nanoseconds(row)) : "") });

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} fraction
 * @returns {Column<Row>}
 */
export const shareColumn = (title, fraction) => ({ title, value: fraction, show: (row) => (fraction(row) ? percent(fraction(row)) : ""), isShare: true });

/** @returns {Column<import("./figures.js").Time>[]} */
export function timeColumns() {
  const whole = treeTimes().total[0];
  /** @type {Column<import("./figures.js").Time>[]} */
  const all = [
    timeColumn(`Self ${facts.unit}`, (row) => row.own),
    shareColumn("Self", (row) => row.own / whole),
    timeColumn(`Total ${facts.unit}`, (row) => row.total),
    shareColumn("Total", (row) => row.total / whole),
    timeColumn("Self CPU", (row) => row.ownCpu),
    timeColumn("Total CPU", (row) => row.totalCpu),
  ];
  return all.slice(0, facts.hasCpu && facts.hasElapsed && facts.measure !== "cpu" ? 6 : 4);
}

/** @param {number} entry */
export function entryLink(entry) {
  const [title, kind, subject] = entries()[entry];
  const parts = [make("span", { class: `swatch ${kind}`, title: kind }), title];
  if (subject < 0) return make("span", { class: "name" }, ...parts);
  return button({ class: "link name", "data-key": `entry ${entry}` }, () => change({ view: "Functions", subject }), ...parts);
}

/** @type {Map<string, {column: number, isDescending: boolean}>} */
const orders = new Map();

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{sortsAs?: string, rowClass?: (row: Row) => string, atOnce?: number}} options a table sorts if it has a name to remember its order by
 * @returns {HTMLElement}
 */
export function table(rows, columns, { sortsAs, rowClass, atOnce = ROWS_AT_ONCE } = {}) {
  const holder = make("div");
  /** @param {Column<Row>} column */
  const alignment = (column) => (rows.length > 0 && typeof column.value(rows[0]) === "number" ? "number" : "");
  /** @type {(row: Row, column: Column<Row>) => HTMLElement} */
  const cell = (row, column) => {
    const element = make("td", { class: alignment(column) }, column.show?.(row) ?? String(column.value(row)));
    element.classList.toggle("share", Boolean(column.isShare));
    if (column.isShare) element.style.setProperty("--share", percent(Number(column.value(row))));
    return element;
  };
  /** @type {(column: Column<Row>, position: number) => HTMLElement} */
  const heading = (column, position) => {
    const order = orders.get(sortsAs ?? "");
    const element = make("th", { class: alignment(column), scope: "col" });
    if (order?.column === position) element.setAttribute("aria-sort", order.isDescending ? "descending" : "ascending");
    const sort = () => {
      orders.set(sortsAs ?? "", { column: position, isDescending: order?.column === position ? !order.isDescending : alignment(column) !== "" });
      draw(atOnce);
      holder.querySelectorAll("th")[position].querySelector("button")?.focus();
    };
    element.append(sortsAs ? button({}, sort, column.title) : column.title);
    return element;
  };
  /** @param {number} most */
  const draw = (most) => {
    const [order, sorted] = [orders.get(sortsAs ?? ""), [...rows]];
    const value = order && columns[order.column]?.value;
    if (value) sorted.sort((a, b) => (order.isDescending ? -1 : 1) * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
    const body = make("tbody");
    for (const row of sorted.slice(0, most)) body.append(make("tr", { class: rowClass?.(row) ?? "" }, ...columns.map((column) => cell(row, column))));
    holder.replaceChildren(rows.length > 0 ? make("table", {}, make("thead", {}, make("tr", {}, ...columns.map(heading))), body) : remark("None."));
    if (rows.length > most) holder.append(button({}, () => draw(4 * most), `Show more of ${rows.length}`));
  };
  draw(atOnce);
  return holder;
}
