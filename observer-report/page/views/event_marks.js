// Events as marks on a chart over time.

import { facts } from "../model/data.js";
import { UNSELECTED, change, state } from "../model/state.js";
import { colour } from "../ui/canvas.js";
import { millis, seconds } from "./columns.js";

/** @import { TimedEvent } from "../model/events.js" */
/** @typedef {{xOf: (time: number) => number}} Scale */

const NARROWEST = 2;

/** @type {(event: TimedEvent | undefined, series?: string) => void} */
export const selectEvent = (event, series) =>
  change({ ...UNSELECTED, function: state.function, code: state.code, event: String(event?.id ?? "") }, series);

/** @param {TimedEvent} event */
export const describeEvent = ({ kind, label, duration, time, thread }) => [
  `${kind} ${label}`.trim(),
  `${millis(duration)} ms at ${seconds(time)} s, on ${facts.threads[thread].name}`,
];

/**
 * `bandOf` gives the top and the height of an event's mark, or nothing to leave it out.
 * @type {(context: CanvasRenderingContext2D, events: TimedEvent[], scale: Scale, bandOf: (event: TimedEvent) => number[] | undefined) => void}
 */
export function drawEvents(context, events, { xOf }, bandOf) {
  // A collection is drawn over its safepoint.
  for (const kind of ["safepoint", "call", "compile", "lock", "gc"]) {
    context.fillStyle = colour(`event-${kind}`);
    /** @type {Map<number, {left: number, band: number[], covered: number}>} */
    const cells = new Map();
    for (const event of events) {
      const band = event.kind === kind ? bandOf(event) : undefined;
      if (!band) continue;
      const start = xOf(event.time);
      const width = xOf(event.time + event.duration) - start;
      if (width >= NARROWEST) {
        context.fillRect(start, band[0], width, band[1]);
      } else {
        const left = Math.floor(start / NARROWEST) * NARROWEST;
        const cell = cells.get(band[0] * 1e5 + left) ?? { left, band, covered: 0 };
        cell.covered += width / NARROWEST;
        cells.set(band[0] * 1e5 + left, cell);
      }
    }
    // Shorter events share a mark, which is as tall as the part of its time that they cover.
    for (const { left, band, covered } of cells.values()) {
      const height = Math.max(band[1] * Math.min(covered, 1), 1);
      context.globalAlpha = 0.45;
      context.fillRect(left, band[0], NARROWEST, band[1]);
      context.globalAlpha = 1;
      context.fillRect(left, band[0] + band[1] - height, NARROWEST, height);
    }
  }
  const selected = state.event === "" ? undefined : events.find(({ id }) => id === Number(state.event));
  const band = selected && bandOf(selected);
  if (!selected || !band) return;
  [context.strokeStyle, context.lineWidth] = [colour("ink"), 1.5];
  context.strokeRect(
    xOf(selected.time) - 1,
    band[0] - 1,
    Math.max(xOf(selected.time + selected.duration) - xOf(selected.time), NARROWEST) + 2,
    band[1] + 2,
  );
}

/**
 * Gives the longest event under the pointer, and a collection before its safepoint.
 * @type {(events: TimedEvent[], scale: Scale, x: number) => TimedEvent | undefined}
 */
export function eventAt(events, { xOf }, x) {
  const under = events.filter(
    ({ time, duration }) => xOf(time) - NARROWEST <= x && x <= xOf(time + duration) + NARROWEST,
  );
  return under.find(({ kind }) => kind !== "safepoint") ?? under[0];
}
