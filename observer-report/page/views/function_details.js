// A function's figures, its callers and callees, and what can be done with it.

import { facts } from "../model/data.js";
import { ORIGIN_TITLES, origins } from "../model/origins.js";
import { chosen } from "../model/samples.js";
import { change, entries, listIn, measure, nameOf, state, toggled } from "../model/state.js";
import { entrySums, ranked, sumByKey } from "../model/sums.js";
import { treeInView } from "../model/tree.js";
import { bar, button, make, percent, remark, section, swatch } from "../ui/dom.js";
import { memo } from "../ui/memo.js";
import { table } from "../ui/table.js";
import { amountColumn, entryColumn, entryLink, shareColumn, withUnit } from "./columns.js";

const RELATIVES_AT_ONCE = 7;

const relatives = memo(
  (/** @type {number} */ subject) => [subject, treeInView(measure().set), chosen(measure())],
  (subject) => ({
    Callers: sumByKey(measure(), entries().length, (node, { entry, parent }) =>
      entry[node] === subject ? entry[parent[node]] : -1,
    ).total,
    Callees: sumByKey(measure(), entries().length, (node, { entry, parent }) =>
      entry[parent[node]] === subject ? entry[node] : -1,
    ).total,
  }),
);

/** @param {number} entry */
function actions(entry) {
  const [title, [, , functionIndex]] = [nameOf(entry), entries()[entry]];
  const view = state.view === "tree" ? "tree" : "flame";
  /** @type {(label: string, meaning: string, isOn: boolean, changes: Partial<typeof state>) => HTMLElement} */
  const offer = (label, meaning, isOn, changes) =>
    button({ title: meaning, "aria-pressed": String(isOn), "data-key": label }, () => change(changes), label);
  /** @type {(name: "hide" | "drop") => [boolean, Partial<typeof state>]} */
  const listed = (name) => [
    listIn(state[name]).includes(title),
    { view, zoom: "", [name]: toggled(state[name], title) },
  ];
  const all = [
    offer("Focus", "Show only its calls, merged", state.focus === title, {
      view,
      zoom: "",
      focus: state.focus === title ? "" : title,
    }),
    offer("Hide", "Count it as its callers", ...listed("hide")),
    offer("Drop", "Leave out every stack that has it", ...listed("drop")),
  ];
  if (functionIndex < 0)
    return [
      ...all,
      offer("Expert mode", "Show the functions that this stands for", false, {
        mode: "expert",
        zoom: "",
        function: "",
      }),
    ];
  if (!facts.isSampled || origins()[entry] === "class") return all;
  return [
    ...all,
    offer("Source", "Its lines", state.view === "source", { view: "source" }),
    offer("Disassembly", "Its instructions", state.view === "disassembly", { view: "disassembly" }),
  ];
}

/** @param {number} entry */
export function functionDetails(entry) {
  const [[title, , , library], sums, whole, origin] = [
    entries()[entry],
    entrySums(measure()),
    chosen(measure()).total,
    origins()[entry],
  ];
  /** @type {(name: string, amount: number) => HTMLElement} */
  const line = (name, amount) =>
    make("div", {}, `${name} `, make("strong", {}, withUnit(amount)), `, ${percent(amount / whole)}`);
  const lists = Object.entries(relatives(entry)).map(([name, total]) => {
    const columns = [
      amountColumn("", (/** @type {number} */ other) => total[other]),
      shareColumn("Share", (/** @type {number} */ other) => total[other] / sums.total[entry]),
      entryColumn("", entryLink),
    ];
    return section(name, table(ranked({ own: total, total }), columns, { atOnce: RELATIVES_AT_ONCE }));
  });
  return [
    make("h2", { class: "subject" }, title),
    remark(swatch(origin), ORIGIN_TITLES[origin] + library),
    make("p", { id: "figures" }, line("Self", sums.own[entry]), line("Total", sums.total[entry])),
    bar(...actions(entry)),
    ...lists,
  ];
}
