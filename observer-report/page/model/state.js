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
 * Gives the entries that a title means. One from another mode means all of that function's.
 * @param {string} title
 */
export function entriesTitled(title) {
  const exact = title === "" ? -1 : entries().findIndex(([known]) => known === title);
  if (exact >= 0 || title === "") return exact < 0 ? [] : [exact];
  const wanted = facts.modes.map((other) => other.entries.find(([known]) => known === title)).find(Boolean)?.[2] ?? -1;
  return wanted < 0 ? [] : entries().flatMap(([, , functionIndex], entry) => (functionIndex === wanted ? [entry] : []));
}

/** @type {(title: string, series?: string) => void} */
export const selectFunction = (title, series) => change({ ...UNSELECTED, function: title }, series);

export const clearSearch = () => change({ search: "" });
