// The report's page: its views, and what is drawn after each change.

import { facts } from "../model/data.js";
import { change, onChange, state } from "../model/state.js";
import { byId } from "../ui/dom.js";
import { redraw, start, tabs } from "../ui/shell.js";
import { callsView } from "./calls.js";
import { updateControls, wireControls } from "./controls.js";
import { details, hasSelection } from "./details.js";
import { disassemblyView } from "./disassembly.js";
import { flameView } from "./flame.js";
import { functionsView } from "./functions.js";
import { overviewView } from "./overview.js";
import { sourceView } from "./source.js";
import { strip } from "./strip.js";
import { threadsView } from "./threads.js";
import { timelineView } from "./timeline.js";
import { treeView } from "./tree.js";

/** @type {[name: string, title: string, draw: () => Node[], isOffered?: boolean][]} */
const VIEWS = [
  ["overview", "Overview", overviewView],
  ["flame", "Flame graph", flameView],
  ["tree", "Tree", treeView],
  ["functions", "Functions", functionsView],
  ["threads", "Threads", threadsView],
  ["timeline", "Timeline", timelineView],
  ["calls", "Calls", callsView, facts.callTrees !== null],
  ["source", "Source", sourceView, facts.isSampled],
  ["disassembly", "Disassembly", disassemblyView, facts.isSampled],
];
const views = VIEWS.filter(([, , , isOffered]) => isOffered ?? true);

function draw() {
  const [name, title, view] = views.find(([name]) => name === state.view) ?? views[0];
  // The widest views fill the window until something is selected.
  const hasDetails = !["flame", "source", "disassembly"].includes(name) || hasSelection();
  byId("details", HTMLElement).hidden = !hasDetails;
  byId("view", HTMLElement).setAttribute("aria-label", title);
  updateControls();
  redraw({
    tabs: () => tabs(Object.fromEntries(views), name, (view) => change({ view })),
    strip,
    view,
    details: () => (hasDetails ? details() : []),
  });
}

document.title = byId("title", HTMLElement).textContent = `jvmscope: ${facts.mainClasses[0] ?? "no JVM"}`;
wireControls();
onChange(draw);
start(draw, (search) => change({ search }, "search"));
