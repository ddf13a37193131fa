// The whole run as a heat map. Time runs down each column and then on to the next, so that brief and repeating work stands out.

import { IDLE } from "../model/bins.js";
import { facts } from "../model/data.js";
import { matchingStacks } from "../model/frame_tree.js";
import { foundEntries, isSearching, measure, range, shownThreads } from "../model/state.js";
import { wholeTree } from "../model/tree.js";
import { chart, clear, colour, onPointer } from "../ui/canvas.js";
import { make, onKeys } from "../ui/dom.js";
import { memo } from "../ui/memo.js";
import { whenPlaced } from "../ui/shell.js";
import { seconds, whyEmpty, withUnit } from "./columns.js";
import { AXIS_HEIGHT, drawAxis, showRange } from "./time_axis.js";

const [ROWS, MOST_COLUMNS] = [50, 300];
const COLUMN_NS =
  [1, 2, 5, 10, 30, 60, 300, 1800, 3600]
    .map((length) => length * 1e9)
    .find((length) => facts.to - facts.from <= MOST_COLUMNS * length) ??
  Math.ceil((facts.to - facts.from) / MOST_COLUMNS);
const CELL_NS = COLUMN_NS / ROWS;
const START = Math.floor(facts.from / COLUMN_NS) * COLUMN_NS;
const COLUMNS = Math.max(Math.ceil((facts.to - START) / COLUMN_NS), 1);

const cells = memo(
  () => [measure(), shownThreads(), foundEntries()],
  () => {
    const [{ set, amounts }, shown, sums] = [measure(), shownThreads(), new Float64Array(ROWS * COLUMNS)];
    const [{ time, length, thread, activity }, tree] = [set.samples, wholeTree(set)];
    const found = isSearching() ? matchingStacks(tree) : null;
    for (let sample = 0; sample < time.length; sample++) {
      if (!shown[thread[sample]] || activity[sample] === IDLE || found?.[tree.ofSamples[sample]] === 0) continue;
      const left = (time[sample] - START) / CELL_NS;
      const right = left + Math.max(length[sample] / CELL_NS, 1e-6);
      for (let cell = Math.max(Math.floor(left), 0); cell < Math.min(right, sums.length); cell++) {
        sums[cell] += (amounts[sample] * (Math.min(right, cell + 1) - Math.max(left, cell))) / (right - left);
      }
    }
    return sums;
  },
);

/** @type {(first: number, last: number) => void} */
const showCells = (first, last) =>
  showRange(
    Math.max(START + Math.min(first, last) * CELL_NS, facts.from),
    Math.min(START + (Math.max(first, last) + 1) * CELL_NS, facts.to),
    "heat",
  );

/** @type {(step: number) => (event: KeyboardEvent) => void} */
const mover = (step) => (event) => {
  const [first, end] = range().map((time) => Math.round((time - START) / CELL_NS));
  const isWhole = range()[0] === facts.from && range()[1] === facts.to;
  if (isWhole) showCells(first, first);
  else if (event.shiftKey) showCells(first, Math.max(end - 1 + step, first));
  else if (first + step >= 0 && START + (end - 1 + step) * CELL_NS < facts.to) showCells(first + step, end - 1 + step);
};

export function heatMap() {
  const [sums, canvas] = [
    cells(),
    chart("heat", "Heat map. The arrows move the range, and with Shift its end. Escape shows the whole run."),
  ];
  const [peak, holder] = [
    sums.reduce((most, sum) => Math.max(most, sum), 0),
    make("div", { class: "filling" }, canvas),
  ];
  if (peak === 0) return { controls: [], body: [whyEmpty("sample")] };
  onKeys(canvas, {
    ArrowDown: mover(1),
    ArrowUp: mover(-1),
    ArrowRight: mover(ROWS),
    ArrowLeft: mover(-ROWS),
    Escape: () => showRange(facts.from, facts.to),
  });
  whenPlaced(() => {
    const [width, height, [from, to]] = [holder.clientWidth, holder.clientHeight, range()];
    const [context, across, down] = [clear(canvas, width, height), width / COLUMNS, (height - AXIS_HEIGHT) / ROWS];
    const [hot, accent, isPart] = [colour("hot"), colour("accent"), from > facts.from || to < facts.to];
    drawAxis(context, START, START + COLUMNS * COLUMN_NS, width, AXIS_HEIGHT);
    sums.forEach((sum, cell) => {
      const [column, row, time] = [Math.floor(cell / ROWS), cell % ROWS, START + (cell + 0.5) * CELL_NS];
      const [left, top] = [Math.round(column * across), Math.round(AXIS_HEIGHT + row * down)];
      const isChosen = isPart && time + CELL_NS / 2.1 > from && time - CELL_NS / 2.1 < to;
      [context.fillStyle, context.globalAlpha] = [
        isChosen ? accent : hot,
        sum > 0 || isChosen ? 0.12 + (0.88 * sum) / peak : 0,
      ];
      context.fillRect(
        left,
        top,
        Math.round((column + 1) * across) - left,
        Math.round(AXIS_HEIGHT + (row + 1) * down) - top,
      );
    });
    /** @param {import("../ui/canvas.js").Point} point */
    const cellAt = ({ x, y }) =>
      Math.min(Math.floor(x / across), COLUMNS - 1) * ROWS +
      Math.min(Math.max(Math.floor((y - AXIS_HEIGHT) / down), 0), ROWS - 1);
    onPointer(canvas, {
      click: (point) => START + cellAt(point) * CELL_NS < facts.to && showCells(cellAt(point), cellAt(point)),
      drag: (first, last) => showCells(cellAt(first), cellAt(last)),
      describe: (point) => [`${seconds(START + cellAt(point) * CELL_NS)} s: ${withUnit(sums[cellAt(point)])}`],
    });
  });
  const key = `A column is ${COLUMN_NS / 1e9} s and a cell ${CELL_NS / 1e6} ms. The strongest has ${withUnit(peak)}${isSearching() ? " that match" : ""}. ${measure().name === "elapsed" ? "Idle time is left out. " : ""}Drag to choose a range.`;
  return { controls: [make("span", { class: "quiet" }, key)], body: [holder] };
}
