// A table that fills its view, and has elements only for the rows in sight. The keyboard moves a cursor in it.

import { make, onKeys } from "./dom.js";
import { keepScroll, whenPlaced } from "./shell.js";
import { headings, sorted, tableRow } from "./table.js";

/** The style sheet has this too. */
const ROW_HEIGHT = 22;

/** @type {Map<string, number>} */
const cursors = new Map();

/**
 * @template Row
 * @typedef {object} Grid
 * @property {string} name
 * @property {string} [contents] with other contents, the cursor and the scroll bar start again
 * @property {Row[]} rows
 * @property {import("./table.js").Column<Row>[]} columns
 * @property {number} [letters] the last column has room for this much code, even if the table must then scroll sideways
 * @property {boolean} [sorts]
 * @property {(row: Row) => boolean} [isFirst] whether the cursor starts on this row
 * @property {(row: Row) => string} [rowClass]
 * @property {(row: Row) => void} [onChoose] for a click or Enter
 * @property {(row: Row) => void} [onMove] for a row that the arrows reach
 * @property {(row: Row, isForward: boolean) => Row | void} [onSideways] may give a row to move to
 * @property {(rows: Row[]) => void} [onShow] gets the rows that are about to be drawn
 */

/**
 * @template Row
 * @param {Grid<Row>} options
 */
export function grid({
  name,
  contents = "",
  rows: unsorted,
  columns,
  letters,
  sorts,
  isFirst,
  rowClass,
  onChoose,
  onMove,
  onSideways,
  onShow,
}) {
  const [key, sortName, body] = [`${name} ${contents}`, sorts ? name : "", make("tbody")];
  let rows = sorted(unsorted, columns, sortName);
  let cursor = Math.min(cursors.get(key) ?? Math.max(isFirst ? rows.findIndex(isFirst) : 0, 0), rows.length - 1);
  const head = headings(columns, sortName, () => {
    rows = sorted(unsorted, columns, sortName);
    moveTo(0);
  });
  const content = make(
    "div",
    { style: `height: ${(rows.length + 1) * ROW_HEIGHT}px` },
    make("table", { role: "presentation" }, head, body),
  );
  const attributes = {
    class: "grid",
    role: "grid",
    tabindex: "0",
    "aria-label": name,
    "aria-rowcount": String(rows.length + 1),
    "data-key": name,
  };
  const holder = make("div", attributes, content);
  if (letters) content.style.minWidth = `calc(${columns.length * 82}px + ${letters} * 7.3px)`;
  const inSight = () => Math.max(Math.floor(holder.clientHeight / ROW_HEIGHT) - 1, 1);

  function fill() {
    const first = Math.max(Math.min(Math.ceil(holder.scrollTop / ROW_HEIGHT), rows.length - inSight()), 0);
    const shown = rows.slice(first, first + inSight());
    onShow?.(shown);
    const elements = shown.map((row, offset) => {
      const at = first + offset;
      const classes = `${rowClass?.(row) ?? ""} ${at === cursor ? "cursor" : ""}`;
      const element = tableRow(row, columns, {
        role: "row",
        id: `row-${at}`,
        "aria-rowindex": String(at + 2),
        class: classes,
      });
      element.addEventListener("click", () => {
        // A click that ends a selection of text chooses nothing.
        if (getSelection()?.isCollapsed === false) return;
        moveTo(at);
        onChoose?.(row);
      });
      return element;
    });
    body.replaceChildren(...elements);
    holder.setAttribute("aria-activedescendant", `row-${cursor}`);
  }

  /** @param {number} at */
  function moveTo(at) {
    cursor = Math.min(Math.max(at, 0), rows.length - 1);
    cursors.set(key, cursor);
    holder.scrollTop = Math.min(Math.max(holder.scrollTop, (cursor + 1 - inSight()) * ROW_HEIGHT), cursor * ROW_HEIGHT);
    fill();
  }

  /** @param {number} step */
  function move(step) {
    moveTo(cursor + step);
    onMove?.(rows[cursor]);
  }

  /** @param {boolean} isForward */
  function sideways(isForward) {
    const next = onSideways?.(rows[cursor], isForward);
    if (next) move(rows.indexOf(next) - cursor);
  }

  onKeys(holder, {
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    PageDown: () => move(inSight()),
    PageUp: () => move(-inSight()),
    Home: () => move(-rows.length),
    End: () => move(rows.length),
    ArrowLeft: onSideways && (() => sideways(false)),
    ArrowRight: onSideways && (() => sideways(true)),
    Enter: ({ target }) => (target instanceof HTMLButtonElement ? target.click() : onChoose?.(rows[cursor])),
  });
  holder.addEventListener("scroll", fill);
  keepScroll(holder, key, () => (cursor - Math.floor(inSight() / 2)) * ROW_HEIGHT);
  whenPlaced(fill);
  return holder;
}
