// The page of `jvmscope diff`: the findings, beside a differential flame graph or a table.

import { make, remark, section, squeezed, swatch, byId } from "../ui/dom.js";
import { grid } from "../ui/grid.js";
import { matching, nothingMatches } from "../ui/search.js";
import { keepScroll, redraw, start, tabs } from "../ui/shell.js";
import { change, comparison, figure, onChange, relative, state } from "./data.js";
import { describeZoomed, flameView } from "./flame.js";

/** @import { Row } from "./data.js" */

const { introduction, basis, noFindings, summary, unit } = comparison;
const functionNames = summary.functions.map(({ name }) => name);

/** @type {import("../ui/table.js").Column<Row>[]} */
const COLUMNS = [
  { title: `Before ${unit}`, kind: "number", value: (row) => row.before, show: (row) => figure(row.before) },
  { title: `After ${unit}`, kind: "number", value: (row) => row.after, show: (row) => figure(row.after) },
  {
    title: `± ${unit}`,
    kind: "number",
    value: (row) => row.change,
    show: (row) => `${row.change < 0 ? "−" : "+"}${figure(Math.abs(row.change))}`,
  },
  {
    title: "Change",
    kind: "number",
    value: (row) => row.after / row.before || 0,
    show: (row) => relative(row.before, row.after),
  },
  {
    title: "Finding",
    kind: "number",
    value: (row) => Number(row.significant),
    show: (row) => (row.significant ? "yes" : ""),
  },
  {
    title: `Function, by ${basis}`,
    value: (row) => row.name,
    show: (row) => make("span", { class: "name" }, swatch(row.change < 0 ? "shrank" : "grew"), squeezed(row.name)),
  },
];

function functionsView() {
  const found = matching(state.search, functionNames);
  const rows = summary.functions.filter((_, at) => found[at]);
  if (rows.length === 0)
    return [
      state.search === "" ? remark("None.") : nothingMatches(state.search, "function", () => change({ search: "" })),
    ];
  return [
    grid({
      name: "Functions",
      contents: state.search,
      rows,
      columns: COLUMNS,
      sorts: true,
      onChoose: ({ name }) => change({ view: "flame", search: name, zoom: "" }),
    }),
  ];
}

function findings() {
  /** @param {string[]} lines */
  const list = (lines) => make("ol", { class: "findings" }, ...lines.map((line) => make("li", {}, line)));
  const [title, figures] = describeZoomed();
  const parts = [
    section(title, make("p", {}, figures)),
    ...introduction.map((line) => remark(line)),
    section("Findings", summary.findings.length > 0 ? list(summary.findings) : remark(noFindings), summary.note ?? ""),
    ...(summary.warnings.length > 0 ? [section("Warnings", list(summary.warnings))] : []),
  ];
  return [keepScroll(make("div", { class: "sheet" }, ...parts), "findings")];
}

function draw() {
  const [current, box] = [state.view === "functions" ? "functions" : "flame", byId("search", HTMLInputElement)];
  if (box.value !== state.search) box.value = state.search;
  redraw({
    tabs: () => tabs({ flame: "Flame graph", functions: "Functions" }, current, (view) => change({ view })),
    view: current === "flame" ? flameView : functionsView,
    details: findings,
  });
}

onChange(draw);
start(draw, (search) => change({ search }, "search"));
