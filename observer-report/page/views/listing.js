// What the source and the disassembly share: their function, and their table of lines.

import { facts, frames } from "../model/data.js";
import { entries, measure, selectEntry, state } from "../model/state.js";
import { entrySums, ranked, selectedEntry, sumByKey } from "../model/sums.js";
import { choice, make } from "../ui/dom.js";
import { grid } from "../ui/grid.js";
import { memo } from "../ui/memo.js";
import { coloured } from "../ui/syntax.js";
import { searchRows, selfAndTotal } from "./columns.js";

/** @import { Measure } from "../model/data.js" */
/** @typedef {{place: number, label: string, text: string, tokens: () => import("../ui/syntax.js").Tokens}} Line a comment has the place -1 */

export const NOT_KEPT =
  "The page has code for the heaviest functions only. `jvmscope report --function` shows any, from a recording.";

/** The functions that have lines in some frame. */
const withLines = memo(
  () => [],
  () => new Set(frames.functionIndex.filter((_, frame) => frames.line[frame] >= 0)),
);

/**
 * Gives the selected entry, or else the heaviest that has code, and a list to choose another from.
 * @param {boolean} needsLines
 */
export function subject(needsLines) {
  const all = entries();
  const hasCode = (/** @type {number} */ entry) =>
    facts.details[all[entry][2]] &&
    (needsLines ? withLines().has(all[entry][2]) : facts.details[all[entry][2]]?.sections.length);
  // A class has no code, so its amount counts for the function that allocates, waits or throws.
  const { own } = sumByKey(
    measure(),
    all.length,
    (node, { entry, parent }) => entry[all[entry[node]][1] === "class" ? parent[node] : node],
  );
  const offered = ranked({ own, total: entrySums(measure()).total }).filter(hasCode);
  const entry =
    selectedEntry() >= 0
      ? selectedEntry()
      : (offered.find((entry) => !needsLines || facts.details[all[entry][2]]?.source?.text) ?? offered[0] ?? -1);
  const options = [...new Set([entry, ...offered])].filter((at) => at >= 0);
  const chooser = choice(
    "Function",
    options.map((at) => [String(at), all[at][0]]),
    String(entry),
    (at) => selectEntry(Number(at)),
  );
  return { functionIndex: all[entry]?.[2] ?? -1, entry, chooser };
}

/**
 * It opens at the first match, or else at the hottest line.
 * @type {(name: string, contents: string, lines: Line[], titles: string[], sumsBy: (by: Measure) => Map<number, {own: number, total: number}>) => Node[]}
 */
export function listing(name, contents, lines, [placeTitle, textTitle], sumsBy) {
  const sums = sumsBy(measure());
  const [hottest] = [...sums].reduce((a, b) => (b[1].total > a[1].total ? b : a), [NaN, { own: 0, total: 0 }]);
  const { matches, remarks } = searchRows(lines, ({ text }) => text, "line");
  const amounts = selfAndTotal((by) => {
    const all = by === measure() ? sums : sumsBy(by);
    return (/** @type {Line} */ { place }) => all.get(place);
  });
  /** @type {import("../ui/table.js").Column<Line>[]} */
  const columns = [
    ...amounts,
    {
      title: placeTitle,
      kind: "number",
      value: ({ label }) => label,
      show: ({ label }) => make("span", { class: "quiet" }, label),
    },
    { title: textTitle, value: ({ text }) => text, show: ({ tokens }) => coloured(tokens()) },
  ];
  const table = grid({
    name,
    contents: [contents, state.measure, state.search].join(),
    rows: lines,
    letters: lines.reduce((most, { text }) => Math.max(most, text.length + 4), 0),
    columns,
    isFirst: (line) => (matches.size > 0 ? matches.has(line) : line.place === hottest),
    rowClass: (line) => (matches.has(line) ? "found" : line.place === hottest ? "hottest" : ""),
  });
  return [...remarks, table];
}
