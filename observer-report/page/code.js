// One function's source, bytecode and machine code.

import { facts, frames } from "./data.js";
import { timeColumns } from "./elements.js";
import { byPlace, change, entries, functionRows, isFound, state, subject } from "./figures.js";
import { subjectTitle } from "./functions.js";
import { make, remark, section, table } from "./parts.js";

const NO_TIME = { own: 0, total: 0, ownCpu: 0, totalCpu: 0 };
const LINES_AT_ONCE = 2000;

/** @typedef {import("./figures.js").Time & {place: string, text: string, isComment?: boolean}} Line */

/** @type {(lines: Line[], place: string, what: string) => HTMLElement} */
function listing(lines, place, what) {
  /** @param {Line} line */
  const rowClass = (line) => (state.search !== "" && isFound(line.text) ? "found" : line.isComment ? "comment" : "");
  /** @type {import("./parts.js").Column<Line>[]} */
  const columns = [...timeColumns(), { title: place, value: () => 0, show: (line) => line.place }, { title: what, value: (line) => line.text }];
  return make("div", { class: "code" }, table(lines, columns, { rowClass, atOnce: LINES_AT_ONCE }));
}

/** The functions whose code the page has. */
function chooser() {
  const select = make("select", { "data-key": "subject" }, new Option(subjectTitle(), String(subject())));
  const seen = new Set([subject()]);
  for (const [title, , functionIndex] of functionRows().map(({ entry }) => entries()[entry])) {
    if (facts.details[functionIndex]?.sections.length && !seen.has(functionIndex)) select.add(new Option(title, String(functionIndex)));
    seen.add(functionIndex);
  }
  select.addEventListener("change", () => change({ subject: Number(select.value) }));
  return make("p", {}, make("label", {}, "Function ", select));
}

const NOT_KEPT = "The page has code for the heaviest functions only. `jvmscope report --function` shows any, from a recording.";

export function sourceView() {
  const wanted = subject();
  const times = byPlace(false, (frame) => (frames.functionIndex[frame] === wanted ? Math.max(frames.line[frame], 0) : -1));
  const source = facts.details[wanted]?.source;
  const texts = new Map(source?.text?.map((text, position) => [source.first + position, text]));
  const numbers = [...new Set([...texts.keys(), ...times.keys()])].sort((a, b) => a - b);
  const lines = numbers.map((line) => ({ ...(times.get(line) ?? NO_TIME), place: String(line || "?"), text: texts.get(line) ?? "" }));
  let lack = "";
  if (!facts.details[wanted]) lack = NOT_KEPT;
  else if (!source) lack = "It has no line numbers.";
  else if (!source.text) lack = `${source.path} was not found. Name its folder or jar with --source-path.`;
  return [chooser(), remark(lack), listing(lines, "Line", source?.path ?? "")];
}

/** @param {import("./data.js").Section} code */
function instructions({ title, version, rows }) {
  const wanted = subject();
  // A return address less one is within the instruction before.
  const rowOf = (/** @type {number} */ offset) => rows.findLastIndex(([start]) => start <= offset);
  const times = byPlace(version !== null, (frame) => {
    if (version === null) return frames.functionIndex[frame] === wanted ? rowOf(frames.bytecode[frame]) : -1;
    return frames.version[frame] === version ? rowOf(frames.offset[frame]) : -1;
  });
  const lines = rows.flatMap(([offset, text, source], row) => [
    ...(source === null ? [] : [{ ...NO_TIME, place: "", text: source, isComment: true }]),
    { ...(times.get(row) ?? NO_TIME), place: version === null ? String(offset) : `0x${offset.toString(16)}`, text: `    ${text}` },
  ]);
  return section(title[0].toUpperCase() + title.slice(1), listing(lines, "Offset", "Instruction"));
}

export function disassemblyView() {
  const sections = facts.details[subject()]?.sections;
  const lack = sections ? "No disassembly: this function has no samples of its own, or is in the kernel." : NOT_KEPT;
  return [chooser(), ...(sections?.length ? sections.map(instructions) : [remark(lack)])];
}
