// A lane for each pool or thread, with what it did and why it waited. Only the lanes in sight are drawn.

import { ACTIVITIES, bins, columnTotals, isTime, peakOf } from "../model/bins.js";
import { BLOCKED, facts } from "../model/data.js";
import { chosenEvents, isPause, samplesDuring } from "../model/events.js";
import { laneMeasure, lanes, searched } from "../model/lanes.js";
import { change, range, state, toggled } from "../model/state.js";
import { clear, colour, onPointer, scrolling } from "../ui/canvas.js";
import { button, colourKey, make, onKeys, threadName } from "../ui/dom.js";
import { keepScroll, whenPlaced } from "../ui/shell.js";
import { seconds, whyEmpty } from "./columns.js";
import { describeEvent, drawEvents, eventAt, selectEvent } from "./event_marks.js";
import { describeSample, selectSample, selectedSample, stepThroughSamples } from "./sample_marks.js";
import {
  AXIS_HEIGHT,
  COLUMN_WIDTH,
  RANGE_HINT,
  RANGE_KEYS,
  describeBin,
  drawAxis,
  drawBars,
  scaleOf,
} from "./time_axis.js";

/** @import { Lane } from "../model/lanes.js" */
/** @import { Point } from "../ui/canvas.js" */

/** The style sheet has these two too. */
const [LABEL_WIDTH, LANE_HEIGHT] = [210, 26];
const [BARS_HEIGHT, MARKS_HEIGHT, PAUSES_HEIGHT] = [18, 5, 14];
const LANES_TOP = AXIS_HEIGHT + PAUSES_HEIGHT;

let cursor = 0;

/** @param {Lane} lane */
const open = ({ isPool, filter }) => change(isPool ? { open: toggled(state.open, filter) } : { lane: filter });

/** @type {(lane: Lane, at: number) => HTMLElement} */
function label(lane, at) {
  const { name, threads, isPool, isOpen, isInPool } = lane;
  const attributes = {
    id: `lane-${at}`,
    class: `link ${isInPool ? "in-pool" : ""} ${at === cursor ? "cursor" : ""}`,
    tabindex: "-1",
    "data-key": "lanes",
  };
  const parts = isPool
    ? [isOpen ? "▾" : "▸", threadName(name), make("span", { class: "quiet" }, String(threads.length))]
    : [threadName(name)];
  const choose = () => {
    cursor = at;
    open(lane);
  };
  return button(isPool ? { ...attributes, "aria-expanded": String(isOpen) } : attributes, choose, ...parts);
}

/**
 * Draws the lanes, and gives what the pointer can find in them.
 * @type {(canvas: HTMLCanvasElement, shown: Lane[], width: number, height: number) => {activities: Set<number>, describe: (at: Point) => string[], click: (at: Point) => void}}
 */
function draw(canvas, shown, width, height) {
  const [by, [from, to], context, found] = [laneMeasure(), range(), clear(canvas, width, height), searched()?.samples];
  const [scale, columns, { thread, category }] = [
    scaleOf(from, to, width),
    Math.ceil(width / COLUMN_WIDTH),
    by.set.samples,
  ];
  const [ownRow, poolRow] = [
    new Int32Array(facts.threads.length).fill(-1),
    new Int32Array(facts.threads.length).fill(-1),
  ];
  shown.forEach(({ threads, isPool }, row) => threads.forEach((at) => ((isPool ? poolRow : ownRow)[at] = row)));
  /** @param {Int32Array} rowOf */
  const binned = (rowOf) =>
    bins(by, { from, to, columns, rows: shown.length }, (sample) =>
      found && !found[sample] ? -1 : rowOf[thread[sample]],
    );
  const [ofThreads, ofPools] = [false, true].map((isPool) =>
    shown.some((lane) => lane.isPool === isPool) ? binned(isPool ? poolRow : ownRow) : null,
  );
  const activities = new Set();
  drawAxis(context, from, to, width, height);
  shown.forEach(({ isPool }, row) => {
    const [all, top] = [isPool ? ofPools : ofThreads, LANES_TOP + row * LANE_HEIGHT];
    context.fillStyle = colour("rule");
    context.fillRect(0, top, width, 1);
    if (!all) return;
    // A thread's lane is full when it is busy all the time. Any other is full at its own peak.
    const [peak, oneThread] = [peakOf(columnTotals(all, row)), isTime(by) ? (to - from) / columns : 0];
    const full =
      isTime(by) && !isPool && facts.threads[shown[row].threads[0]].tid !== 0 ? oneThread : Math.max(peak, oneThread);
    for (const activity of drawBars(context, all, row, {
      bottom: top + 1 + BARS_HEIGHT,
      height: BARS_HEIGHT,
      width,
      full,
    }))
      activities.add(activity);
  });
  drawEvents(context, chosenEvents(), scale, (event) => {
    const row = ownRow[event.thread] >= 0 ? ownRow[event.thread] : poolRow[event.thread];
    if (isPause(event)) return [AXIS_HEIGHT + 2, PAUSES_HEIGHT - 4];
    return row < 0 ? undefined : [LANES_TOP + row * LANE_HEIGHT + BARS_HEIGHT + 2, MARKS_HEIGHT];
  });
  const selected = selectedSample();
  const selectedRow =
    selected?.by.set === by.set ? Math.max(ownRow[thread[selected.sample]], poolRow[thread[selected.sample]]) : -1;
  if (selected && selectedRow >= 0) {
    const [start, length] = [by.set.samples.time[selected.sample], by.set.samples.length[selected.sample]];
    [context.strokeStyle, context.lineWidth] = [colour("ink"), 1.5];
    context.strokeRect(
      scale.xOf(start) - 1,
      LANES_TOP + selectedRow * LANE_HEIGHT + 1,
      scale.xOf(start + length) - scale.xOf(start) + 2,
      BARS_HEIGHT,
    );
  }

  /** @param {Point} point */
  const under = ({ x, y }) => {
    const row = Math.floor((y - LANES_TOP) / LANE_HEIGHT);
    if (row < 0) return { row, event: y > AXIS_HEIGHT ? eventAt(chosenEvents().filter(isPause), scale, x) : undefined };
    const isOfLane = (/** @type {number} */ at) => ownRow[at] === row || poolRow[at] === row;
    if ((y - LANES_TOP) % LANE_HEIGHT > BARS_HEIGHT + 1) {
      const event = eventAt(
        chosenEvents().filter((event) => !isPause(event) && isOfLane(event.thread)),
        scale,
        x,
      );
      if (event) return { row, event };
    }
    const left = Math.floor((x / width) * columns) * (width / columns);
    const samples = samplesDuring(
      by,
      scale.timeAt(left),
      scale.timeAt(left + width / columns),
      (sample) => isOfLane(thread[sample]) && (found?.[sample] ?? 1) === 1,
    );
    return { row, sample: samples.find((sample) => category[sample] !== BLOCKED) ?? samples.at(0) };
  };
  return {
    activities,
    describe: (point) => {
      const { row, event, sample } = under(point);
      const all = shown[row]?.isPool ? ofPools : null;
      if (sample === undefined) return event ? describeEvent(event) : [];
      const column = Math.min(Math.floor((point.x / width) * columns), columns - 1);
      return all && isTime(by)
        ? [`${shown[row].name} at ${seconds(scale.timeAt(point.x))} s`, ...describeBin(all, row, column)]
        : describeSample(by, sample);
    },
    click: (point) => {
      const { event, sample } = under(point);
      if (event) selectEvent(event);
      else selectSample(by, sample);
    },
  };
}

export function lanesPane() {
  const all = lanes();
  if (all.length === 0) return { controls: [], body: [whyEmpty("thread or frame")] };
  cursor = Math.min(cursor, all.length - 1);
  const [canvas, labels, key] = [make("canvas"), make("div", { class: "labels" }), make("div", { class: "foot" })];
  const { holder, content } = scrolling(make("div", { class: "lanes" }, labels, canvas));
  const hint = `Lanes. Up and Down choose one, Enter opens it, and comma and full stop step through its samples. ${RANGE_HINT}`;
  Object.assign(holder, { tabIndex: 0, role: "application", ariaLabel: hint });
  holder.dataset.key = "lanes";
  const inSight = () => Math.max(Math.floor((holder.clientHeight - LANES_TOP) / LANE_HEIGHT), 1);
  const width = () => holder.clientWidth - LABEL_WIDTH;
  let drawn = /** @type {ReturnType<typeof draw> | undefined} */ (undefined);
  let first = -1;

  function fill() {
    const next = Math.max(Math.min(Math.ceil(holder.scrollTop / LANE_HEIGHT), all.length - inSight()), 0);
    const shown = all.slice(next, next + inSight());
    labels.replaceChildren(
      make("div", { class: "quiet pauses" }, "Pauses"),
      ...shown.map((lane, row) => label(lane, next + row)),
    );
    holder.setAttribute("aria-activedescendant", `lane-${cursor}`);
    if (first === next) return;
    [first, drawn] = [next, draw(canvas, shown, width(), holder.clientHeight)];
    const kinds = facts.spanKinds.filter(({ word }) => chosenEvents().some(({ kind }) => kind === word));
    const activities = ACTIVITIES.filter((_, at) => drawn?.activities.has(at)).map(([name, meaning]) => [
      name,
      name === "amount" ? `${laneMeasure().title}, to each lane's own scale` : meaning,
    ]);
    key.replaceChildren(
      colourKey(
        /** @type {[string, string][]} */ ([...activities, ...kinds.map(({ word, name }) => [`event-${word}`, name])]),
      ),
    );
  }

  /** @param {number} step */
  function move(step) {
    cursor = Math.min(Math.max(cursor + step, 0), all.length - 1);
    holder.scrollTop = Math.min(
      Math.max(holder.scrollTop, (cursor + 1 - inSight()) * LANE_HEIGHT),
      cursor * LANE_HEIGHT,
    );
    fill();
  }

  onKeys(holder, {
    ...RANGE_KEYS,
    ...stepThroughSamples(laneMeasure(), () => all[cursor].threads),
    ArrowDown: () => move(1),
    ArrowUp: () => move(-1),
    PageDown: () => move(inSight()),
    PageUp: () => move(-inSight()),
    Enter: () => open(all[cursor]),
  });
  onPointer(canvas, {
    describe: (at) => drawn?.describe(at) ?? [],
    click: (at) => drawn?.click(at),
    drag: (a, b) => scaleOf(...range(), width()).drag(a, b),
  });
  holder.addEventListener("scroll", fill);
  content.style.height = `${LANES_TOP + all.length * LANE_HEIGHT}px`;
  keepScroll(holder, `lanes ${state.thread} ${state.search}`);
  whenPlaced(fill);
  const advice = searched()
    ? "Only the samples and threads that match are shown."
    : "Choose a name to open it, and a sample or a mark for its stack.";
  return { controls: [make("span", { class: "quiet" }, advice)], body: [holder, key] };
}
