// The timeline's panes: a lane for each thread, one thread's flame chart, the list of events, and a heat map.

import { facts } from "../model/data.js";
import { change, state } from "../model/state.js";
import { action, bar, toggle } from "../ui/dom.js";
import { eventsPane } from "./events.js";
import { flameChart } from "./flame_chart.js";
import { heatMap } from "./heat_map.js";
import { lanesPane } from "./lanes.js";
import { moveRange } from "./time_axis.js";

/** @type {[name: string, title: string, draw: () => {controls: Node[], body: Node[]}][]} */
const PANES = [
  [
    "lanes",
    "Lanes",
    () => (state.lane !== "" && facts.threads[Number(state.lane)] ? flameChart(Number(state.lane)) : lanesPane()),
  ],
  ["events", "Events", eventsPane],
  ["heat", "Heat map", heatMap],
];

export function timelineView() {
  const [current, , draw] = PANES.find(([name]) => name === state.pane) ?? PANES[0];
  const [panes, { controls, body }] = [
    PANES.map(([pane, title]) => toggle(title, pane === current, () => change({ pane, lane: "" }))),
    draw(),
  ];
  const zooms =
    current === "lanes" ? [action("Zoom in", () => moveRange(0.5, 0)), action("Zoom out", () => moveRange(2, 0))] : [];
  return [bar(...panes, ...zooms, ...controls), ...body];
}
