// Elements and tables that know nothing of a profile. Text only ever enters a page as text nodes.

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
