// One function's bytecode and machine code, with the code of each function that it is inlined in.

import { facts, frames } from "../model/data.js";
import { byPlace, listings } from "../model/places.js";
import { firstFrom } from "../model/samples.js";
import { change, entries, measure, mode, selectFunction, state } from "../model/state.js";
import { action, bar, button, make, remark, squeezed } from "../ui/dom.js";
import { keepScroll } from "../ui/shell.js";
import { instructionTokens } from "../ui/syntax.js";
import { table } from "../ui/table.js";
import { amountColumn, whyEmpty, withUnit } from "./columns.js";
import { NOT_KEPT, listing, subject } from "./listing.js";

/** @import { Measure, Section } from "../model/data.js" */
/** @typedef {{name: string, section: Section, host: string | undefined, own: number, total: number}} Version */

/** @param {number} functionIndex */
const titleOf = (functionIndex) => facts.modes[1].entries.find((entry) => entry[2] === functionIndex)?.[0];

/**
 * Gives the listings in which a function ran, hottest first. Its bytecode counts with the time that it was interpreted.
 * @type {(functionIndex: number) => {versions: Version[], unlisted: number}}
 */
function versionsOf(functionIndex) {
  const interpreted = facts.frameCount;
  const sums = byPlace(measure(), functionIndex, true, (_, host) =>
    frames.version[host] < 0 ? interpreted : frames.version[host],
  );
  const inlinedIn = [...sums.keys()]
    .flatMap((version) => listings.get(version) ?? [])
    .filter(({ owner }) => owner !== functionIndex);
  const own = (facts.details[functionIndex]?.sections ?? []).map((section) => ({ section, owner: functionIndex }));
  const versions = [...own, ...inlinedIn].map(({ section, owner }) => {
    const { own, total } = sums.get(section.version ?? interpreted) ?? { own: 0, total: 0 };
    return {
      name: String(section.version ?? "bytecode"),
      section,
      host: owner === functionIndex ? undefined : titleOf(owner),
      own,
      total,
    };
  });
  const listed = new Set(versions.map(({ section }) => section.version ?? interpreted));
  const unlisted = [...sums].reduce((sum, [version, { own }]) => sum + (listed.has(version) ? 0 : own), 0);
  return { versions: versions.sort((a, b) => b.own - a.own || b.total - a.total), unlisted };
}

/** @type {(versions: Version[], current: Version) => HTMLElement} */
function index(versions, current) {
  /** @param {Version} version */
  const show = ({ name, section, host }) => {
    const title = section.version === null ? "bytecode; these figures are of the interpreter" : section.title;
    const label = host ? ["inlined in", squeezed(host), `(${section.title.replace("machine code, ", "")})`] : [title];
    return button({ class: "link name", "data-key": `code ${name}` }, () => change({ code: name }), ...label);
  };
  const columns = [
    amountColumn("Self", (/** @type {Version} */ row) => row.own),
    amountColumn("Total", (/** @type {Version} */ row) => row.total),
    { title: "Versions, hottest first", value: () => "", show },
  ];
  return keepScroll(
    make(
      "nav",
      { class: "index", "aria-label": "Versions" },
      table(versions, columns, { rowClass: (row) => (row === current ? "chosen" : "") }),
    ),
    `versions ${state.function}`,
  );
}

/** @type {(functionIndex: number, version: Version) => Node[]} */
function instructions(functionIndex, { name, section: { version, rows } }) {
  // A return address less one is within the instruction before.
  const rowOf = (/** @type {number} */ offset) => firstFrom(rows.length, (row) => rows[row][0] <= offset) - 1;
  /** @type {(frame: number, host: number) => number} */
  const placeOf = (frame, host) =>
    version === null
      ? rowOf(frames.bytecode[frame])
      : frames.version[host] === version
        ? rowOf(frames.offset[host])
        : -1;
  /** @type {import("./listing.js").Line[]} */
  const lines = [];
  rows.forEach(([offset, text, source], place) => {
    if (source !== null) lines.push({ place: -1, label: "", text: source, tokens: () => [["comment", source]] });
    lines.push({
      place,
      label: version === null ? String(offset) : `0x${offset.toString(16)}`,
      text,
      tokens: () => [["", "  "], ...instructionTokens(text)],
    });
  });
  return listing("Disassembly", `${functionIndex} ${name}`, lines, ["Offset", "Instruction"], (by) =>
    byPlace(by, functionIndex, version !== null, placeOf),
  );
}

export function disassemblyView() {
  const { entry, functionIndex, chooser } = subject(false);
  if (entry < 0) return [whyEmpty("function with code", false)];
  if (functionIndex < 0) return [bar(chooser), remark("This entry stands for many functions. Expert mode shows them.")];
  const { versions, unlisted } = versionsOf(functionIndex);
  if (versions.length === 0)
    return [
      bar(chooser),
      remark(
        facts.isFlight
          ? "No disassembly: a flight recording has the machine code of only the hottest functions."
          : facts.details[functionIndex]
            ? "No disassembly: this function has no samples of its own, or is in the kernel."
            : NOT_KEPT,
      ),
    ];
  // In machine mode, an entry is one version.
  const ofEntry = mode().ofFrames.findIndex((known) => known === entry && entries()[entry][0].endsWith("]"));
  const wanted =
    state.code || (ofEntry < 0 ? "" : String(frames.version[ofEntry] < 0 ? "bytecode" : frames.version[ofEntry]));
  const current = versions.find(({ name }) => name === wanted) ?? versions[0];
  const lack =
    unlisted > 0
      ? [remark(`Another ${withUnit(unlisted)} of its own was in code that the page has no listing of.`)]
      : [];
  const { host } = current;
  const toHost = host
    ? [remark("Only the inlined samples count here."), action("Go to its host", () => selectFunction(host))]
    : [];
  return [bar(chooser, ...toHost), index(versions, current), ...lack, ...instructions(functionIndex, current)];
}
