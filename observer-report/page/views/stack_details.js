// The details of a sample or an event: its stack and, for a lock wait, its holder's.

import { BLOCKED, facts, frames, measureNamed, timeMeasure } from "../model/data.js";
import { SAMPLED, allEvents, holdersDuring, samplesDuring } from "../model/events.js";
import { UNFILTERED, change, entriesNamed } from "../model/state.js";
import { wholeTree } from "../model/tree.js";
import { action, bar, counted, make, remark, section } from "../ui/dom.js";
import { entryLink } from "./columns.js";
import { describeEvent } from "./event_marks.js";
import { describeSample } from "./sample_marks.js";
import { showRange } from "./time_axis.js";

/** @import { Measure } from "../model/data.js" */
/** @import { TimedEvent } from "../model/events.js" */

const MOST_HOLDERS = 3;
/** A wait's stack is cut to this many frames at first, so that its holder is in sight too. */
const FRAMES_AT_ONCE = 7;

/** @param {HTMLElement} list */
function cutShort(list) {
  const rest = [...list.children].slice(FRAMES_AT_ONCE);
  if (rest.length === 0) return list;
  return make(
    "div",
    {},
    list,
    make(
      "details",
      {},
      make("summary", {}, counted(rest.length, "more frame")),
      make("ol", { class: "stack" }, ...rest),
    ),
  );
}

/** @type {(name: Node | string, line: number) => HTMLElement} */
const frameItem = (name, line) => make("li", {}, name, line < 0 ? "" : make("span", { class: "quiet" }, `:${line}`));

/** @type {(by: Measure, sample: number) => HTMLElement} */
function stackOf({ set }, sample) {
  const [{ entry, ofNodes, ofSamples }, list] = [wholeTree(set), make("ol", { class: "stack" })];
  let innermost = 0;
  for (let node = set.samples.node[sample]; node !== 0; node = set.nodes.parent[node]) {
    if (ofNodes[node] < 0) continue;
    innermost ||= ofNodes[node];
    list.append(frameItem(entryLink(entry[ofNodes[node]]), frames.line[set.nodes.word[node] >>> 3]));
  }
  if (innermost !== ofSamples[sample]) list.prepend(frameItem(entryLink(entry[ofSamples[sample]]), -1));
  return list;
}

/** @param {TimedEvent} wait */
function holders(wait) {
  const [by, seen] = [measureNamed("holder"), holdersDuring(wait)];
  if (!by) return section("Holder", remark("`jvmscope profile --lock` records each wait's stack and its holder."));
  const all = action("All holders", () => change({ ...UNFILTERED, view: "flame", measure: "holder" }));
  const stacks = seen
    .slice(0, MOST_HOLDERS)
    .flatMap(({ sample, count }) => [
      make(
        "p",
        {},
        make("strong", {}, facts.threads[by.set.samples.thread[sample]].name),
        `, seen ${counted(count, "time")}`,
      ),
      cutShort(stackOf(by, sample)),
    ]);
  return section(
    "Holder",
    ...(seen.length > 0 ? stacks : [remark("Holders are sampled, and none was seen during this wait.")]),
    all,
  );
}

/** @param {TimedEvent} event */
function eventStack({ kind, thread, time, duration, stack, sample }) {
  const lock = measureNamed("lock");
  if (lock && sample >= 0) return [section("Stack", cutShort(stackOf(lock, sample)))];
  if (stack.length > 0) {
    const items = stack.map(([title, line]) =>
      frameItem(
        entriesNamed(title)
          .map(entryLink)
          .find((link) => link.textContent === title) ?? make("span", { class: "name" }, title),
        line ?? -1,
      ),
    );
    return [section(kind === "lock" ? "Stack" : "Asked for by", make("ol", { class: "stack" }, ...items))];
  }
  // The thread's time off the CPU has the stack, if that was recorded.
  const [by, middle] = [timeMeasure ?? lock, time + duration / 2];
  const isOfWait = (/** @type {number} */ at) =>
    by?.set.samples.thread[at] === thread && (!facts.isSampled || by.set.samples.category[at] === BLOCKED);
  const during = kind === "lock" && by?.set.slice === 0 ? samplesDuring(by, middle, middle, isOfWait) : [];
  return by && during.length > 0 ? [section("Stack", stackOf(by, during[0]))] : [];
}

/** @param {TimedEvent} event */
export function eventDetails(event) {
  const [[what, when], { time, duration }] = [describeEvent(event), event];
  const zoom = action("Zoom to it", () => showRange(time - duration / 4, time + duration * 1.25));
  const doubt = event.label.endsWith(SAMPLED)
    ? [
        remark(
          "No probe timed this. The thread was seen waiting, and the length is an estimate that may stand for several waits.",
        ),
      ]
    : [];
  return [
    make("h2", {}, what),
    make("p", {}, when),
    ...doubt,
    bar(zoom),
    ...eventStack(event),
    ...(event.kind === "lock" ? [holders(event)] : []),
  ];
}

/** @type {(by: Measure, sample: number) => Node[]} */
export function sampleDetails(by, sample) {
  const [[where, what], { thread, time, length, category }] = [describeSample(by, sample), by.set.samples];
  const middle = time[sample] + length[sample] / 2;
  /** @param {TimedEvent} event */
  const isItsWait = (event) =>
    event.kind === "lock" &&
    event.thread === thread[sample] &&
    event.time <= middle &&
    middle <= event.time + event.duration;
  const wait = category[sample] === BLOCKED || by.name === "lock" ? allEvents().find(isItsWait) : undefined;
  return [
    make("h2", {}, where),
    make("p", {}, what),
    section("Stack", wait ? cutShort(stackOf(by, sample)) : stackOf(by, sample)),
    ...(wait ? [holders(wait)] : []),
  ];
}
