// The tabs and the controls, which every view obeys.

import { callsView } from "./calls.js";
import { disassemblyView, sourceView } from "./code.js";
import { facts } from "./data.js";
import { inUnit, millis } from "./elements.js";
import { ALL_THREADS, JVM_THREADS, OWN_THREADS, change, chosen, state, treeTimes } from "./figures.js";
import { functionsView } from "./functions.js";
import { overviewView, threadsView } from "./overview.js";
import { timelineView } from "./timeline.js";
import { treeView } from "./tree.js";
import { byId, wireHeader } from "./shell.js";
import { button } from "./parts.js";

/** @type {Record<string, () => Node[]>} */
const VIEWS = {
  Overview: overviewView,
  Threads: threadsView,
  Functions: functionsView,
  Tree: treeView,
  Timeline: timelineView,
  ...(facts.callTrees && { Calls: callsView }),
  ...(facts.isSampled && { Source: sourceView, Disassembly: disassemblyView }),
};

const [searchBox, fromBox, toBox] = ["search", "from", "to"].map((id) => byId(id, HTMLInputElement));
const [modeList, threadList] = ["mode", "thread"].map((id) => byId(id, HTMLSelectElement));
const viewNames = Object.keys(VIEWS);
const tabs = viewNames.map((view) => button({ role: "tab" }, () => change({ view }), view));
let lastView = state.view;

function draw() {
  const [panel, focused] = [byId("view", HTMLElement), document.activeElement?.getAttribute("data-key")];
  tabs.forEach((tab, position) => {
    tab.setAttribute("aria-selected", String(viewNames[position] === state.view));
    tab.tabIndex = viewNames[position] === state.view ? 0 : -1;
  });
  [modeList.value, threadList.value] = [String(state.mode), String(state.thread)];
  [fromBox.value, toBox.value] = [state.from, state.to].map((time) => String(Number((time / 1e9).toFixed(6))));
  const count = facts.isSampled ? `${chosen().begun} samples, ` : "";
  const sum = facts.hasCpu ? `${millis(treeTimes().totalCpu[0])} ms of CPU` : `${inUnit(treeTimes().total[0])} ${facts.unit}`;
  const slices = facts.slice > 0 ? `; the range moves in steps of ${facts.slice / 1e6} ms` : "";
  byId("selected", HTMLElement).textContent = `${count}${sum}${slices}`;
  panel.setAttribute("aria-label", state.view);
  panel.replaceChildren(...VIEWS[state.view]());
  if (lastView !== state.view) scrollTo(0, 0);
  lastView = state.view;
  // The keyboard stays where it was, although that is a new element.
  const again = focused && panel.querySelector(`[data-key="${focused}"]`);
  if (again instanceof HTMLElement) again.focus();
}

/** @type {(box: HTMLInputElement, otherwise: number) => number} */
const secondsIn = (box, otherwise) => (Number.isNaN(box.valueAsNumber) ? otherwise : Math.min(Math.max(box.valueAsNumber * 1e9, facts.from), facts.to));

function onRange() {
  const [from, to] = [secondsIn(fromBox, facts.from), secondsIn(toBox, facts.to)];
  change({ from: Math.min(from, to), to: Math.max(from, to) });
}

document.title = byId("title", HTMLElement).textContent = `jvmscope: ${facts.title ?? "no JVM"}`;
byId("tabs", HTMLElement).append(...tabs);
byId("tabs", HTMLElement).addEventListener("keydown", ({ key }) => {
  const step = Number(key === "ArrowRight") - Number(key === "ArrowLeft");
  const next = (viewNames.indexOf(state.view) + step + tabs.length) % tabs.length;
  if (step === 0) return;
  change({ view: viewNames[next] });
  tabs[next].focus();
});
facts.modes.forEach(({ name }, mode) => modeList.add(new Option(name, String(mode))));
modeList.disabled = !facts.isSampled;
threadList.append(new Option("All", String(ALL_THREADS)), new Option("The program's", String(OWN_THREADS)), new Option("The JVM's own", String(JVM_THREADS)));
facts.threads.forEach(({ name, tid }, thread) => threadList.add(new Option(`${name} (${tid})`, String(thread))));
searchBox.addEventListener("input", () => change({ search: searchBox.value }));
modeList.addEventListener("change", () => change({ mode: Number(modeList.value) }));
threadList.addEventListener("change", () => change({ thread: Number(threadList.value) }));
fromBox.addEventListener("change", onRange);
toBox.addEventListener("change", onRange);
byId("reset", HTMLElement).addEventListener("click", () => change({ search: (searchBox.value = ""), thread: ALL_THREADS, from: facts.from, to: facts.to }));
wireHeader(draw);
addEventListener("resize", () => state.view === "Timeline" && draw());
state.onChange = draw;
draw();
