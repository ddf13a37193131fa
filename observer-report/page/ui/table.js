// Tables, and the order of their rows.

import { button, make, percent, remark } from "./dom.js";

/** @import { Child } from "./dom.js" */

const ROWS_AT_ONCE = 200;

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | string} value what it sorts by
 * @property {(row: Row) => Child} [show]
 * @property {"number" | "share" | "short"} [kind] a share is drawn as a bar too; a column of no kind takes the room that is left
 */

/** @type {Map<string, {title: string, isDescending: boolean}>} */
const orders = new Map();

/**
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {string} name the table's
 */
export function sorted(rows, columns, name) {
  const order = orders.get(name);
  const value = columns.find(({ title }) => title === order?.title)?.value;
  if (!order || !value) return rows;
  const sign = order.isDescending ? -1 : 1;
  return rows.toSorted((a, b) => sign * (Number(value(a) > value(b)) - Number(value(a) < value(b))));
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {string} name the table's, or empty if it does not sort
 * @param {() => void} onSort
 */
export function headings(columns, name, onSort) {
  const cells = columns.map(({ title, kind }) => {
    const cell = make("th", { class: kind ?? "", scope: "col" });
    const sort = () => {
      const order = orders.get(name);
      const isDescending = order?.title === title ? !order.isDescending : kind === "number" || kind === "share";
      orders.set(name, { title, isDescending });
      mark();
      onSort();
    };
    cell.append(name ? button({ "data-key": `sort ${name} ${title}` }, sort, title) : title);
    return cell;
  });
  const mark = () => {
    const order = orders.get(name);
    cells.forEach(
      (cell, at) =>
        (cell.ariaSort = columns[at].title !== order?.title ? null : order.isDescending ? "descending" : "ascending"),
    );
  };
  mark();
  return make("thead", {}, make("tr", {}, ...cells));
}

/**
 * @template Row
 * @param {Row} row
 * @param {Column<Row>[]} columns
 * @param {Record<string, string>} attributes
 */
export function tableRow(row, columns, attributes) {
  const cells = columns.map(({ kind, value, show }) => {
    const cell = make("td", { class: kind ?? "" }, show?.(row) ?? String(value(row)));
    if (kind === "share") cell.style.setProperty("--share", percent(Number(value(row))));
    return cell;
  });
  return make("tr", attributes, ...cells);
}

/**
 * A table that is as tall as its rows.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} columns
 * @param {{name?: string, rowClass?: (row: Row) => string, atOnce?: number}} options it sorts if it has a name
 */
export function table(rows, columns, { name = "", rowClass, atOnce = ROWS_AT_ONCE } = {}) {
  if (rows.length === 0) return remark("None.");
  const body = make("tbody");
  const more = button({ class: "link more" }, () => fill((atOnce *= 4)), `Show more of ${rows.length}`);
  /** @param {number} most */
  const fill = (most) => {
    body.replaceChildren();
    for (const row of sorted(rows, columns, name).slice(0, most))
      body.append(tableRow(row, columns, { class: rowClass?.(row) ?? "" }));
    if (document.activeElement === more && rows.length <= most) body.lastElementChild?.querySelector("button")?.focus();
    more.hidden = rows.length <= most;
  };
  fill(atOnce);
  return make(
    "div",
    {},
    make(
      "table",
      {},
      headings(columns, name, () => fill(atOnce)),
      body,
    ),
    more,
  );
}
