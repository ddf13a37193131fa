// One thread's stacks in the order of time, with the roots at the top.

import { facts } from "../model/data.js";
import { laneMeasure } from "../model/lanes.js";
import { origins } from "../model/origins.js";
import { around } from "../model/samples.js";
import { change, entries, foundEntries, isSearching, range } from "../model/state.js";
import { wholeTree } from "../model/tree.js";
import { chart, clear, colour, onPointer, scrolling } from "../ui/canvas.js";
import { action, make, onKeys } from "../ui/dom.js";
import { FRAME_HEIGHT, paintFrame } from "../ui/paint.js";
import { keepScroll, whenPlaced } from "../ui/shell.js";
import { seconds, whyEmpty } from "./columns.js";
import { selectSample, selectedSample, stepThroughSamples } from "./sample_marks.js";
import { AXIS_HEIGHT, RANGE_HINT, RANGE_KEYS, drawAxis, scaleOf } from "./time_axis.js";

/** @typedef {{node: number, left: number, width: number}} Box */

/**
 * Gives each pixel's sample, or -1. Of several, it is the one that covers the pixel's middle.
 * @type {(thread: number, width: number) => {ofPixels: Int32Array, count: number, shown: number}}
 */
function pick(thread, width) {
  const [by, [from, to], ofPixels] = [laneMeasure(), range(), new Int32Array(width).fill(-1)];
  const [{ time, length, thread: threads }, [first, end], { xOf }] = [
    by.set.samples,
    around(by, from, to),
    scaleOf(from, to, width),
  ];
  let count = 0;
  for (let sample = first; sample < end; sample++) {
    if (threads[sample] !== thread || time[sample] + length[sample] < from) continue;
    const left = xOf(time[sample]);
    if (ofPixels[Math.floor(left)] < 0) ofPixels[Math.floor(left)] = sample;
    ofPixels.fill(sample, Math.max(Math.round(left), 0), Math.round(xOf(time[sample] + length[sample])));
    count++;
  }
  return { ofPixels, count, shown: new Set(ofPixels).add(-1).size - 1 };
}

/**
 * Gives the boxes of each level. Neighbouring pixels with the same callers share one.
 * @param {Int32Array} ofPixels
 */
function layOut(ofPixels) {
  const [{ parent, ofSamples }, rows] = [wholeTree(laneMeasure().set), /** @type {Box[][]} */ ([])];
  ofPixels.forEach((sample, left) => {
    const stack = [];
    for (let node = sample < 0 ? 0 : ofSamples[sample]; node !== 0; node = parent[node]) stack.push(node);
    stack.reverse().forEach((node, level) => {
      const last = (rows[level] ??= []).at(-1);
      if (last?.node === node && last.left + last.width === left) last.width++;
      else rows[level].push({ node, left, width: 1 });
    });
  });
  return rows;
}

/** @param {number} thread */
export function flameChart(thread) {
  const canvas = chart("lanes", `Flame chart. Comma and full stop step through the samples. ${RANGE_HINT}`);
  const [{ holder, content }, note, by] = [
    scrolling(canvas),
    make("div", { class: "quiet", role: "status" }),
    laneMeasure(),
  ];
  onKeys(canvas, { ...RANGE_KEYS, ...stepThroughSamples(by, () => [thread]) });
  whenPlaced(() => {
    const [width, [from, to], { entry }] = [holder.clientWidth, range(), wholeTree(by.set)];
    const [{ ofPixels, count, shown }, scale, found] = [
      pick(thread, width),
      scaleOf(from, to, width),
      isSearching() ? foundEntries() : null,
    ];
    const [rows, selected] = [layOut(ofPixels), selectedSample()];
    if (count === 0) note.replaceChildren(whyEmpty("sample", false));
    else if (found && !rows.some((row) => row.some(({ node }) => found[entry[node]])))
      note.replaceChildren(whyEmpty("frame"));
    else if (by.set.slice > 0) note.textContent = `Within ${by.set.slice / 1e6} ms the order is not known.`;
    else
      note.textContent =
        shown < count ? `${shown} of ${count} samples have a pixel; zoom in for all.` : `${count} samples`;
    content.style.height = `${AXIS_HEIGHT + rows.length * FRAME_HEIGHT}px`;

    const paint = () => {
      const [context, first, ink] = [
        clear(canvas, width, holder.clientHeight),
        Math.ceil(holder.scrollTop / FRAME_HEIGHT),
        colour("ink"),
      ];
      const fills = new Map([...new Set(origins()), "found"].map((name) => [name, colour(name)]));
      drawAxis(context, from, to, width, holder.clientHeight);
      rows.slice(first, first + Math.ceil(holder.clientHeight / FRAME_HEIGHT)).forEach((row, level) => {
        for (const { node, left, width } of row) {
          const [id, top] = [entry[node], AXIS_HEIGHT + level * FRAME_HEIGHT];
          const fill = fills.get(found?.[id] ? "found" : origins()[id]) ?? ink;
          paintFrame(
            context,
            { left, top, width },
            { id, title: entries()[id][0], fill, ink, isFaded: found?.[id] === 0 },
          );
        }
      });
      context.fillStyle = ink;
      if (selected?.by === by && by.set.samples.thread[selected.sample] === thread)
        context.fillRect(scale.xOf(by.set.samples.time[selected.sample]), 0, 1, holder.clientHeight);
    };
    /** @param {import("../ui/canvas.js").Point} point */
    const boxAt = ({ x, y }) =>
      y < AXIS_HEIGHT
        ? undefined
        : rows[Math.floor((y - AXIS_HEIGHT) / FRAME_HEIGHT) + Math.ceil(holder.scrollTop / FRAME_HEIGHT)]?.find(
            ({ left, width }) => left <= x && x < left + width,
          );
    onPointer(canvas, {
      drag: scale.drag,
      click: (point) => selectSample(by, boxAt(point) && ofPixels[Math.floor(point.x)]),
      describe: (point) => {
        const box = boxAt(point);
        return box
          ? [
              entries()[entry[box.node]][0],
              `seen from ${seconds(scale.timeAt(box.left))} s to ${seconds(scale.timeAt(box.left + box.width))} s`,
            ]
          : [];
      },
    });
    holder.addEventListener("scroll", paint);
    // The scroll bar is put back after this.
    queueMicrotask(paint);
  });
  keepScroll(holder, `chart ${thread}`);
  return {
    controls: [action("‹ All lanes", () => change({ lane: "" })), make("strong", {}, facts.threads[thread].name), note],
    body: [holder],
  };
}
