// A lane for each thread, with its samples and, beneath them, its pauses, compilations and waits.

import { facts, samples } from "./data.js";
import { entryLink, millis, timeColumn } from "./elements.js";
import { change, chosen, chosenSpans, entries, isFound, shownTree, state } from "./figures.js";
import { lanes } from "./overview.js";
import { button, make, remark, section, table } from "./parts.js";

const LABEL_WIDTH = 190;
const AXIS_HEIGHT = 20;
const LANE_HEIGHT = 26;
const SAMPLE_HEIGHT = 16;
const MOST_LANES = 300;
const SHORTEST_RANGE = 1e6;
/** By category, and by kind of span. Each can be seen on light and on dark. */
const CATEGORY_COLOURS = ["#3f9d55", "#b5a525", "#e08a2b", "#4f86d6", "#a066d3", "#2aa6b0", "#d9574f", "#8b93a055", "#3f9d55"];
const SPAN_COLOURS = ["#d6249f", "#8b93a0", "#2aa6b0", "#e5382d", "#4f86d6"];

/** @typedef {import("./data.js").Span} Span */

/** @param {Span} span */
function describeSpan([kind, thread, time, duration, label, stack]) {
  const frame = (/** @type {Span[5][number]} */ [title, line]) => {
    const entry = entries().findIndex(([known]) => known === title || known.startsWith(`${title} [`));
    return make("li", { class: "name" }, entry < 0 ? title : entryLink(entry), line === null ? "" : ` line ${line}`);
  };
  const what = `${facts.spanKinds[kind].word} ${label}: ${millis(duration)} ms at ${(time / 1e9).toFixed(3)} s, on ${facts.threads[thread].name}`;
  return [make("h2", {}, what), ...(stack.length > 0 ? [remark("It was asked for by:"), make("ul", {}, ...stack.map(frame))] : [])];
}

/** @param {number} sample */
function describeSample(sample) {
  const [{ parent, entry, ofSamples }, frames] = [shownTree(), make("ul")];
  for (let node = ofSamples[sample]; node !== 0; node = parent[node]) frames.append(make("li", {}, entryLink(entry[node])));
  const what = `${facts.threads[samples.thread[sample]].name} at ${(samples.time[sample] / 1e9).toFixed(3)} s: ${facts.categories[samples.category[sample]][1]}`;
  return [make("h2", {}, what), frames];
}

/** @type {(from: number, to: number) => void} */
function showRange(from, to) {
  const length = Math.min(Math.max(to - from, SHORTEST_RANGE), facts.to - facts.from);
  const start = Math.min(Math.max(from, facts.from), facts.to - length);
  change({ from: start, to: start + length });
}

/** @type {(factor: number, shift: number) => void} */
function moveRange(factor, shift) {
  const length = state.to - state.from;
  const middle = state.from + length * (0.5 + shift);
  showRange(middle - (length * factor) / 2, middle + (length * factor) / 2);
}

/** @type {(context: CanvasRenderingContext2D, xOf: (time: number) => number, height: number) => void} */
function drawAxis(context, xOf, height) {
  const rough = (state.to - state.from) / 8 || 1;
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough) ?? rough;
  for (let time = Math.ceil(state.from / step) * step; time <= state.to; time += step) {
    context.fillText(`${Number((time / 1e9).toFixed(6))} s`, xOf(time) + 3, 14);
    context.globalAlpha = 0.15;
    context.fillRect(xOf(time), 0, 1, height);
    context.globalAlpha = 1;
  }
}

/** @param {HTMLElement} details */
function chart(details) {
  const { ofThreads, shown } = lanes();
  const drawn = shown.slice(0, MOST_LANES);
  const [width, height] = [document.body.clientWidth - 34, AXIS_HEIGHT + (drawn.length + 1) * LANE_HEIGHT];
  const canvas = make("canvas", { tabindex: "0", role: "img", "aria-label": "Timeline. Plus and minus zoom, and the arrows pan.", "data-key": "timeline" });
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const context = canvas.getContext("2d");
  if (!context) return canvas;
  const scale = (width - LABEL_WIDTH) / (state.to - state.from || 1);
  const xOf = (/** @type {number} */ time) => LABEL_WIDTH + Math.max(time - state.from, 0) * scale;
  // The first lane is that of the pauses.
  const rowOfThread = ofThreads.map((lane) => drawn.indexOf(lane) + 1 || -1);
  const rowOfSpan = (/** @type {Span} */ [kind, thread]) => (kind < 2 ? 0 : rowOfThread[thread]);
  context.scale(devicePixelRatio, devicePixelRatio);
  [context.font, context.fillStyle] = ["12px system-ui, sans-serif", getComputedStyle(document.body).color];
  drawAxis(context, xOf, height);
  ["Pauses", ...drawn.map((lane) => lane.name)].forEach((name, row) => context.fillText(name.slice(0, 28), 6, AXIS_HEIGHT + row * LANE_HEIGHT + 14, LABEL_WIDTH - 12));

  const [drawnTo, { entry, ofSamples }] = [new Float64Array(2 * (drawn.length + 1)), shownTree()];
  const found = entries().map(([title]) => isFound(title));
  for (const sample of chosen().positions) {
    const [row, left] = [rowOfThread[samples.thread[sample]], xOf(samples.time[sample])];
    const right = Math.max(xOf(samples.time[sample] + samples.length[sample]), left + 1);
    // Blocked time is a layer of its own, so that it hides no sample on a CPU.
    const layer = 2 * row + Number(samples.cpu[sample] === 0);
    if (row < 0 || right < drawnTo[layer] + 0.5) continue;
    [context.fillStyle, context.globalAlpha] = [CATEGORY_COLOURS[samples.category[sample]], found[entry[ofSamples[sample]]] ? 1 : 0.2];
    context.fillRect(left, AXIS_HEIGHT + row * LANE_HEIGHT + 1, right - left, SAMPLE_HEIGHT);
    drawnTo[layer] = right;
  }
  context.globalAlpha = 1;
  // A collection is drawn over its safepoint.
  for (const span of chosenSpans().toSorted((a, b) => b[0] - a[0]).filter((span) => rowOfSpan(span) >= 0)) {
    const [top, left] = [AXIS_HEIGHT + rowOfSpan(span) * LANE_HEIGHT + 2, xOf(span[2])];
    context.fillStyle = SPAN_COLOURS[span[0]];
    context.fillRect(left, span[0] < 2 ? top : top + SAMPLE_HEIGHT, Math.max(xOf(span[2] + span[3]) - left, 2), span[0] < 2 ? SAMPLE_HEIGHT + 4 : 5);
  }

  const timeOf = (/** @type {PointerEvent} */ event) => state.from + (event.offsetX - LABEL_WIDTH) / scale;
  /** @param {PointerEvent} event */
  const pick = (event) => {
    const [row, time, slack] = [Math.floor((event.offsetY - AXIS_HEIGHT) / LANE_HEIGHT), timeOf(event), 3 / scale];
    const isBeneath = row === 0 || (event.offsetY - AXIS_HEIGHT) % LANE_HEIGHT > SAMPLE_HEIGHT;
    const spans = chosenSpans().filter((span) => isBeneath && rowOfSpan(span) === row && span[2] - slack <= time && time <= span[2] + span[3] + slack);
    const sample = chosen().positions.findLast((at) => rowOfThread[samples.thread[at]] === row && samples.time[at] <= time + slack / 3);
    const [span] = spans.sort((a, b) => a[0] - b[0]);
    details.replaceChildren(...(span ? describeSpan(span) : sample === undefined ? [] : describeSample(sample)));
  };
  canvas.addEventListener("pointerdown", (down) => {
    const picture = context.getImageData(0, 0, canvas.width, canvas.height);
    canvas.setPointerCapture(down.pointerId);
    canvas.onpointermove = (now) => {
      context.putImageData(picture, 0, 0);
      context.fillStyle = "#4f86d655";
      context.fillRect(down.offsetX, 0, now.offsetX - down.offsetX, height);
    };
    canvas.onpointerup = (up) => {
      canvas.onpointermove = canvas.onpointerup = null;
      context.putImageData(picture, 0, 0);
      if (Math.abs(up.offsetX - down.offsetX) < 4) pick(down);
      else showRange(Math.min(timeOf(down), timeOf(up)), Math.max(timeOf(down), timeOf(up)));
    };
  });
  canvas.addEventListener("keydown", (event) => {
    /** @type {Record<string, [number, number] | undefined>} */
    const moves = { "+": [0.5, 0], "=": [0.5, 0], "-": [2, 0], ArrowLeft: [1, -0.25], ArrowRight: [1, 0.25] };
    const move = moves[event.key];
    if (move) moveRange(...move);
  });
  return make("div", {}, canvas, shown.length > MOST_LANES ? remark(`${shown.length - MOST_LANES} quieter threads are not drawn.`) : "");
}

function legend() {
  /** @type {(name: string, colour: string) => HTMLElement} */
  const key = (name, colour) => {
    const swatch = make("span", { class: "swatch" });
    swatch.style.background = colour;
    return make("span", { class: "quiet" }, swatch, name);
  };
  const present = new Set(samples.category);
  const categories = facts.categories.flatMap(([, name], kind) => (present.has(kind) ? [key(name, CATEGORY_COLOURS[kind])] : []));
  return make("div", { class: "bar" }, ...categories, ...facts.spanKinds.flatMap(({ name, count }, kind) => (count ? [key(name, SPAN_COLOURS[kind])] : [])));
}

export function timelineView() {
  const details = make("section", { id: "details", tabindex: "-1", "aria-live": "polite" });
  const label = (/** @type {Span} */ span) => `${facts.spanKinds[span[0]].word} ${span[4]}`;
  /** @param {Span} span */
  const open = (span) => {
    details.replaceChildren(...describeSpan(span));
    details.focus();
  };
  const spans = chosenSpans().filter((span) => isFound(label(span))).sort((a, b) => b[3] - a[3]);
  const list = table(
    spans,
    [
      timeColumn("ms", (span) => span[3]),
      { title: "At s", value: (span) => span[2], show: (span) => (span[2] / 1e9).toFixed(3) },
      { title: "Thread", value: (span) => facts.threads[span[1]].name },
      { title: "What", value: label, show: (span) => button({ class: "link" }, () => open(span), label(span)) },
    ],
    { sortsAs: "spans", atOnce: 50 },
  );
  const zooms = [button({ "data-key": "in" }, () => moveRange(0.5, 0), "Zoom in"), button({ "data-key": "out" }, () => moveRange(2, 0), "Zoom out")];
  const hint = make("span", { class: "quiet" }, "Drag to choose a time for every view. Choose a sample or a pause to see its stack.");
  return [make("div", { class: "bar" }, ...zooms, hint), chart(details), legend(), details, section("Pauses, compilations and waits", list)];
}
