// The controls that every view obeys. They stay in the page, so that typing in one is never interrupted.

import { facts, measures } from "../model/data.js";
import { chosen } from "../model/samples.js";
import { UNFILTERED, change, measure, mode, range, state } from "../model/state.js";
import { byId, counted } from "../ui/dom.js";
import { withUnit } from "./columns.js";

const [searchBox, fromBox, toBox] = ["search", "from", "to"].map((id) => byId(id, HTMLInputElement));
const [measureList, modeList, threadList] = ["measure", "mode", "thread"].map((id) => byId(id, HTMLSelectElement));

/**
 * The end that was typed stays as it is. The other gives way if it must, since it is likely to be typed next.
 * @param {HTMLInputElement} typed
 */
function onRange(typed) {
  const [from, to] = [fromBox.value, toBox.value];
  if (!(fromBox.valueAsNumber >= toBox.valueAsNumber)) change(typed === fromBox ? { from } : { to });
  else change(typed === fromBox ? { from, to: "" } : { from: "", to });
  showRange(true);
}

/** @param {boolean} isTyped whether to write even the box that has the focus */
function showRange(isTyped) {
  range().forEach((time, at) => {
    const [box, text] = [[fromBox, toBox][at], String(Number((time / 1e9).toFixed(6)))];
    if (box.value !== text && (isTyped || box.dataset.shown !== text)) box.value = text;
    box.dataset.shown = text;
  });
}

export function wireControls() {
  for (const { name, title } of measures) measureList.add(new Option(title, name));
  for (const { name } of facts.modes) modeList.add(new Option(name));
  [measureList.disabled, modeList.disabled] = [measures.length < 2, !facts.isSampled];
  threadList.append(new Option("All", ""), new Option("The program's", "program"), new Option("The JVM's own", "jvm"));
  for (const [pool, threads] of Map.groupBy(facts.threads, ({ pool }) => pool)) {
    if (threads.length > 1) threadList.add(new Option(`${pool}… (${threads.length} threads)`, `pool ${pool}`));
  }
  facts.threads.forEach(({ name, tid }, thread) =>
    threadList.add(new Option(tid ? `${name} (${tid})` : name, String(thread))),
  );
  measureList.addEventListener("change", () => change({ measure: measureList.value }));
  modeList.addEventListener("change", () => change({ mode: modeList.value, zoom: "" }));
  threadList.addEventListener("change", () => change({ thread: threadList.value }));
  for (const box of [fromBox, toBox]) box.addEventListener("change", () => onRange(box));
  byId("reset", HTMLElement).addEventListener("click", () => change(UNFILTERED));
}

export function updateControls() {
  [measureList.value, modeList.value, threadList.value] = [measure().name, mode().name, state.thread];
  if (searchBox.value !== state.search) searchBox.value = state.search;
  showRange(false);
  const [{ begun, total }, { slice, isEstimate }] = [chosen(measure()), measure().set];
  const count = facts.isSampled && slice === 0 ? `${counted(begun, "sample")}, ` : "";
  const steps = slice > 0 ? `; the range moves in steps of ${slice / 1e6} ms` : "";
  const status = byId("selected", HTMLElement);
  status.title = status.textContent = `${count}${isEstimate ? "an estimated " : ""}${withUnit(total)}${steps}`;
}
