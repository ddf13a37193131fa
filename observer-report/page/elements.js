// The columns and links that a profile's views share.

import { facts } from "./data.js";
import { change, entries, treeTimes } from "./figures.js";
import { button, make, percent } from "./parts.js";

/** @import { Column } from "./parts.js" */

/** @param {number} nanoseconds */
export const millis = (nanoseconds) => (nanoseconds / 1e6).toFixed(facts.callTrees ? 3 : 1);

/** @param {number} amount in the unit of the page's measure: nanoseconds, bytes or exceptions */
export const inUnit = (amount) => (facts.unit === "ms" ? millis(amount) : (facts.unit === "MB" ? amount / 1e6 : amount).toFixed(facts.unit === "MB" ? 2 : 0));

/**
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} nanoseconds
 * @returns {Column<Row>}
 */
export const timeColumn = (title, nanoseconds) => ({ title, value: nanoseconds, show: (row) => (nanoseconds(row) ? millis(nanoseconds(row)) : "") });

/**
 * @template Row
 * @param {string} title it is followed by the unit of the page's measure
 * @param {(row: Row) => number} amount
 * @returns {import("./parts.js").Column<Row>}
 */
export const amountColumn = (title, amount) => ({ title: `${title} ${facts.unit}`.trim(), value: amount, show: (row) => (amount(row) ? inUnit(amount(row)) : "") });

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
    amountColumn("Self", (row) => row.own),
    shareColumn("Self", (row) => row.own / whole),
    amountColumn("Total", (row) => row.total),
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
