// Each function's self and total amount.

import { chosen } from "../model/samples.js";
import { isSearching, measure, selectEntry, state } from "../model/state.js";
import { entrySums, heaviestEntries, selectedEntry } from "../model/sums.js";
import { grid } from "../ui/grid.js";
import { entryColumn, entryName, selfAndTotal, whyEmpty } from "./columns.js";

export function functionsView() {
  const [rows, selected] = [heaviestEntries(), selectedEntry()];
  if (rows.length === 0) return [whyEmpty("function", isSearching() && chosen(measure()).total > 0)];
  const amounts = selfAndTotal((by) => {
    const { own, total } = entrySums(by);
    return (/** @type {number} */ entry) => ({ own: own[entry], total: total[entry] });
  });
  return [
    grid({
      name: "Functions",
      contents: [state.measure, state.mode, state.search].join(),
      rows,
      columns: [...amounts, entryColumn("Function", entryName)],
      sorts: true,
      isFirst: (entry) => entry === selected,
      rowClass: (entry) => (entry === selected ? "chosen" : ""),
      onChoose: (entry) => selectEntry(entry),
      onMove: (entry) => selectEntry(entry, "functions"),
    }),
  ];
}
