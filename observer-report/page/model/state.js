// What the reader has chosen. The URL has it as text, which may be anything, so each part has a function that reads it.

import { memo } from "../ui/memo.js";
import { matching } from "../ui/search.js";
import { urlState } from "../ui/url.js";
import { facts, measureNamed, measures } from "./data.js";

/** These narrow what is counted or shown. A list has a line for each item, and a flag is on unless it is empty. */
export const UNFILTERED = { from: "", to: "", thread: "", search: "", zoom: "", focus: "", hide: "", drop: "" };
/** The panel of details shows the first of these that is set. */
export const UNSELECTED = { event: "", sample: "", function: "", code: "" };

export const { state, change, href, onChange } = urlState({
  view: "overview",
  measure: facts.measure,
  mode: facts.mode,
  ...UNFILTERED,
  ...UNSELECTED,
  inverted: "",
  fold: "",
  idle: "",
  colour: "origin",
  app: "",
  pane: "lanes",
  open: "",
  lane: "",
  kind: "",
  call: "",
  path: "",
  cycles: "",
});

/** @param {string} text */
export const listIn = (text) => (text === "" ? [] : text.split("\n"));

/** @type {(text: string, item: string) => string} */
export const toggled = (text, item) =>
  (listIn(text).includes(item) ? listIn(text).filter((other) => other !== item) : [...listIn(text), item]).join("\n");

export const measure = () => measureNamed(state.measure) ?? measures[0];
export const mode = () => facts.modes.find(({ name }) => name === state.mode) ?? facts.modes[0];
export const isUserMode = () => mode() === facts.modes[0];
export const entries = () => mode().entries;

/**
 * Merged samples give exact sums only for whole slices.
 * @returns {[from: number, to: number]}
 */
export function range() {
  const slice = measure().set.slice || 1;
  const [from, to] = [state.from, state.to].map((seconds) => Math.round(parseFloat(seconds) * 1e9));
  const start =
    from > facts.from && from < facts.to ? Math.max(Math.floor(from / slice) * slice, facts.from) : facts.from;
  return [start, to > start ? Math.min(Math.ceil(to / slice) * slice, facts.to) : facts.to];
}

/** @param {number} thread */
export const isOwnThread = (thread) => ["java", "native"].includes(facts.threads[thread].role);

/** Gives 1 for each chosen thread. The choice is empty for all, `program`, `jvm`, `pool NAME`, or a thread's position. */
export const shownThreads = memo(
  () => [state.thread],
  () => {
    /** @type {(thread: (typeof facts.threads)[number], at: number) => boolean} */
    const isShown = ({ pool }, at) =>
      ["", String(at), `pool ${pool}`, isOwnThread(at) ? "program" : "jvm"].includes(state.thread);
    return Uint8Array.from(facts.threads, (thread, at) => Number(isShown(thread, at)));
  },
);

const searchedNames = memo(
  (/** @type {boolean} */ hasLibraries) => [mode(), hasLibraries],
  (hasLibraries) =>
    entries().map(([title, , , library]) => (hasLibraries && !title.endsWith(library) ? title + library : title)),
);

/** Gives 1 for each entry that the search matches, which with no search is all. */
export const foundEntries = memo(
  () => [mode(), state.search],
  () => matching(state.search, searchedNames(state.search.includes(" ["))),
);

export const isSearching = () => state.search.trim() !== "";

/**
 * What the URL calls an entry. A bridge method has the title of the one that it calls, so those get their numbers too.
 * @param {number} entry
 */
export function nameOf(entry) {
  const [title, , functionIndex] = entries()[entry] ?? [""];
  return entries().some(([known], other) => known === title && other !== entry) ? `${title}\t${functionIndex}` : title;
}

/** @param {string} name */
export const titleIn = (name) => name.replace(/\t\d+$/, "");

/**
 * Gives the entries that a name or a title means. One from another mode means all of that function's.
 * @param {string} name
 */
export function entriesNamed(name) {
  const wanted = titleIn(name);
  /** @param {import("./data.js").Entry} entry */
  const isMeant = ([title, , functionIndex]) =>
    title === wanted && (name === wanted || name === `${title}\t${functionIndex}`);
  /** @param {typeof isMeant} isWanted */
  const where = (isWanted) => [...entries().keys()].filter((entry) => isWanted(entries()[entry]));
  const exact = name === "" ? [] : where(isMeant);
  if (exact.length > 0 || name === "") return exact;
  const functions = facts.modes
    .flatMap((other) => other.entries.filter(isMeant))
    .map(([, , functionIndex]) => functionIndex);
  return where(([, , functionIndex]) => functionIndex >= 0 && functions.includes(functionIndex));
}

/** @type {(name: string, series?: string) => void} */
export const selectFunction = (name, series) => change({ ...UNSELECTED, function: name }, series);

/** @type {(entry: number, series?: string) => void} */
export const selectEntry = (entry, series) => selectFunction(nameOf(entry), series);

export const clearSearch = () => change({ search: "" });
