// The controls that every view obeys. They stay in the page, so that typing in one is never interrupted.

import { facts, measures } from "../model/data.js";
import { chosen } from "../model/samples.js";
import { UNFILTERED, change, measure, mode, range, state } from "../model/state.js";
import { byId, counted } from "../ui/dom.js";
import { onTyped } from "../ui/shell.js";
import { seconds, withUnit } from "./columns.js";

const [searchBox, fromBox, toBox] = ["search", "from", "to"].map((id) => byId(id, HTMLInputElement));
const [measureList, modeList, threadList] = ["measure", "mode", "thread"].map((id) => byId(id, HTMLSelectElement));

/**
 * The end that was typed stays as it is. The other gives way if it must, since it is likely to be typed next.
 * @param {HTMLInputElement} typed
 */
function onRange(typed) {
  const [time, [from, to]] = [typed.valueAsNumber * 1e9, range()];
  const isOutside = typed === fromBox ? time >= facts.to : time <= facts.from;
  typed.setCustomValidity(isOutside ? `The page covers ${seconds(facts.from)} s to ${seconds(facts.to)} s.` : "");
  if (!typed.reportValidity()) return;
  delete typed.dataset.shown;
  change(
    typed === fromBox
      ? { from: typed.value, to: time >= to ? "" : state.to }
      : { from: time <= from ? "" : state.from, to: typed.value },
  );
}

/** A box keeps what is being typed in it. */
function showRange() {
  range().forEach((time, at) => {
    const [box, text] = [[fromBox, toBox][at], String(Number((time / 1e9).toFixed(6)))];
    const isBeingTyped =
      box.dataset.shown !== undefined && box.value !== box.dataset.shown && box === document.activeElement;
    if (isBeingTyped || (box.dataset.shown === text && box.validity.valid)) return;
    box.value = box.dataset.shown = text;
    box.setCustomValidity("");
    // Whoever has just tabbed here is about to replace it.
    if (box === document.activeElement) box.select();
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
  for (const box of [fromBox, toBox]) onTyped(box, () => onRange(box));
  byId("reset", HTMLElement).addEventListener("click", () => change(UNFILTERED));
}

export function updateControls() {
  [measureList.value, modeList.value, threadList.value] = [measure().name, mode().name, state.thread];
  if (searchBox.value !== state.search) searchBox.value = state.search;
  showRange();
  const [{ begun, total }, { slice, isEstimate }] = [chosen(measure()), measure().set];
  const count = facts.isSampled && slice === 0 ? `${counted(begun, "sample")}, ` : "";
  const steps = slice > 0 ? `; the range moves in steps of ${slice / 1e6} ms` : "";
  const status = byId("selected", HTMLElement);
  status.title = status.textContent = `${count}${isEstimate ? "an estimated " : ""}${withUnit(total)}${steps}`;
}
