// The page of `jvmscope diff`: the findings, a differential flame graph and a table. `diff/page.rs` writes its data.

import { flameGraph } from "./flames.js";
import { make, remark, section, table } from "./parts.js";
import { byId, inflate, wireHeader } from "./shell.js";

/**
 * @typedef {{name: string, kind: string, before: number, after: number, change: number, significant: boolean}} Row
 *
 * @typedef {object} Comparison
 * @property {string[]} introduction
 * @property {string} basis what counts for a function
 * @property {string} noFindings
 * @property {{findings: string[], note: string | null, warnings: string[], functions: Row[]}} summary
 * @property {string} unit
 * @property {number} divisor how much of a value makes one of the unit
 * @property {[title: string, kind: string][]} names
 * @property {[parent: number, name: number, before: number, after: number][]} nodes with their totals; the first is the root
 */

/** @type {Comparison} */
const { introduction, basis, noFindings, summary, unit, divisor, names, nodes } = await new Response(await inflate()).json();
const [searchBox, widthList] = [byId("search", HTMLInputElement), byId("widths", HTMLSelectElement)];
const parents = nodes.map(([parent]) => parent);
/** @type {number[][]} */
const callees = nodes.map(() => []);
for (let node = 1; node < nodes.length; node++) callees[parents[node]].push(node);
let zoomed = 0;

/** @param {number} value */
const figure = (value) => (value / divisor).toFixed(divisor > 1 ? 2 : 0);

/** @param {number} change */
const signed = (change) => `${change < 0 ? "−" : "+"}${figure(Math.abs(change))}`;

/** @type {(before: number, after: number) => string} */
function relative(before, after) {
  if (before === 0 || after === 0) return after > 0 ? "new" : "gone";
  return `${after < before ? "−" : "+"}${(100 * Math.abs(after / before - 1)).toFixed(0)}%`;
}

/** @param {string} title */
const matches = (title) => title.toLowerCase().includes(searchBox.value.toLowerCase());

/** @param {number} node */
function describeChange(node) {
  const [, name, before, after] = nodes[node];
  const [title, kind] = node === 0 ? ["All", "unknown"] : names[name];
  const strength = (100 * Math.abs(after - before)) / Math.max(before, after, 1);
  const colour = `color-mix(in oklab, var(${after > before ? "--grew" : "--shrank"}) ${strength.toFixed(0)}%, var(--rule))`;
  const label = `${title}: ${figure(before)} ${unit} before, ${figure(after)} after, ${relative(before, after)}`;
  return { title, kind, label, colour, isFound: searchBox.value !== "" && matches(title) };
}

function changeGraph() {
  // The widths of one run alone have no room for the stacks that only the other has.
  const total = nodes.map(([, , before, after]) => [before + after, before, after][widthList.selectedIndex]);
  if (total[zoomed] === 0) zoomed = 0;
  if (total[0] === 0) return remark("None.");
  // The order is the same for all widths, so that a frame stays in its place.
  /** @param {number} node */
  const childrenOf = (node) => callees[node].toSorted((a, b) => nodes[b][2] + nodes[b][3] - nodes[a][2] - nodes[a][3]);
  /** @param {number} node */
  const zoomTo = (node) => {
    zoomed = node;
    drawComparison();
    byId("view", HTMLElement).querySelector(/** @type {"button"} */ (`[data-key="flame ${node}"]`))?.focus();
  };
  return flameGraph({ parent: parents, total, childrenOf, describe: describeChange, zoom: zoomed, zoomTo });
}

function changeTable() {
  /** @param {Row} row */
  const name = (row) => make("span", { class: "name" }, make("span", { class: `swatch ${row.change < 0 ? "shrank" : "grew"}` }), row.name);
  /** @type {import("./parts.js").Column<Row>[]} */
  const columns = [
    { title: `Before ${unit}`, value: (row) => row.before, show: (row) => figure(row.before) },
    { title: `After ${unit}`, value: (row) => row.after, show: (row) => figure(row.after) },
    { title: `Change ${unit}`, value: (row) => row.change, show: (row) => signed(row.change) },
    { title: "Change", value: (row) => row.after / row.before || 0, show: (row) => relative(row.before, row.after) },
    { title: "Finding", value: (row) => Number(row.significant), show: (row) => (row.significant ? "yes" : "") },
    { title: "Function", value: (row) => row.name, show: name },
  ];
  return table(summary.functions.filter((row) => matches(row.name)), columns, { sortsAs: "changes" });
}

function drawComparison() {
  /** @param {string[]} lines */
  const list = (lines) => make("ul", {}, ...lines.map((line) => make("li", {}, line)));
  const legend = make("p", { class: "quiet" }, make("span", { class: "swatch grew" }), "grew ", make("span", { class: "swatch shrank" }), "shrank. ");
  legend.append("The full colour marks a stack that is new or gone. Colours include noise. Choose a frame to zoom in.");
  byId("view", HTMLElement).replaceChildren(
    ...introduction.map(remark),
    ...(summary.warnings.length > 0 ? [section("Warnings", list(summary.warnings))] : []),
    section("Findings", summary.findings.length > 0 ? list(summary.findings) : remark(noFindings), summary.note ?? ""),
    section("Stacks", legend, changeGraph()),
    section(`Functions, by ${basis}`, changeTable()),
  );
}

searchBox.addEventListener("input", drawComparison);
widthList.addEventListener("change", drawComparison);
wireHeader(drawComparison);
drawComparison();
