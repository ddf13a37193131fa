// A flame graph on a canvas, with every frame that is a pixel wide. The pointer and the keyboard move in it.

import { chart, clear, colour, onPointer, scrolling, showTip } from "./canvas.js";
import { onKeys } from "./dom.js";
import { FRAME_HEIGHT, outlineFrame, paintFrame } from "./paint.js";
import { whenPlaced } from "./shell.js";

/** @import { Frame, FrameTree, Matches } from "./frames.js" */

/**
 * @typedef {object} Flames
 * @property {FrameTree} tree
 * @property {Frame} zoomed it fills the width
 * @property {Matches | null} matches
 * @property {boolean} growsUp
 * @property {(frame: Frame) => string} colourOf
 * @property {(frame: Frame) => string[]} describe
 * @property {(frame: Frame) => void} onZoom
 * @property {(frame: Frame) => void} onMove for a frame that the keyboard or a search has reached
 *
 * @typedef {{frame: Frame, left: number, width: number, level: number}} Box
 */

/** These outlast a canvas: the key of the frame with the cursor, and how far the graph is scrolled from its root. */
const place = { cursor: 0, offset: 0, zoomed: 0, reveals: false };

/**
 * The next graph has its cursor on this frame, and scrolls to it.
 * @param {Frame} frame
 */
export function reveal(frame) {
  [place.cursor, place.reveals] = [frame.key, true];
}

/**
 * Gives the boxes of each level. The zoomed frame's caller comes first, as a way out.
 * @type {(flames: Flames, width: number) => Box[][]}
 */
function layOut({ tree, zoomed }, width) {
  const rows = (zoomed.parent ? [zoomed.parent, zoomed] : [zoomed]).map((frame, level) => [
    { frame, left: 0, width, level },
  ]);
  const [scale, pixel] = [width / zoomed.total, 1 / devicePixelRatio];
  for (let level = rows.length; rows[level - 1].length > 0; level++) {
    /** @type {Box[]} */
    const row = [];
    for (let { frame: parent, left } of rows[level - 1]) {
      for (const frame of tree.childrenOf(parent)) {
        if (frame.total * scale >= pixel) row.push({ frame, left, width: frame.total * scale, level });
        left += frame.total * scale;
      }
    }
    rows.push(row);
  }
  return rows.slice(0, -1);
}

/** @param {Flames} flames */
export function flameCanvas(flames) {
  const { tree, zoomed, matches, growsUp, colourOf, describe, onZoom, onMove } = flames;
  const canvas = chart("flames", "Flame graph. The arrows move between frames, Enter zooms in, and Escape zooms out.");
  const { holder, content } = scrolling(canvas);
  let rows = /** @type {Box[][]} */ ([]);
  const slack = () => Math.max(rows.length * FRAME_HEIGHT - holder.clientHeight, 0);
  /** @param {number} level */
  const topOf = (level) =>
    growsUp ? holder.clientHeight - (level + 1) * FRAME_HEIGHT + place.offset : level * FRAME_HEIGHT - place.offset;
  const cursorBox = () => rows.flat().find(({ frame }) => frame.key === place.cursor);

  function paint() {
    const context = clear(canvas, holder.clientWidth, holder.clientHeight);
    const [ink, found] = [colour("ink"), colour("found")];
    const first = Math.floor(place.offset / FRAME_HEIGHT);
    for (const row of rows.slice(first, first + Math.ceil(holder.clientHeight / FRAME_HEIGHT) + 1)) {
      const top = topOf(row[0].level);
      for (const { frame, left, width } of row) {
        const isMatch = matches?.has(frame) ?? false;
        const isFaded = frame === zoomed.parent || (matches !== null && !isMatch);
        paintFrame(
          context,
          { left, top, width },
          { id: frame.id, title: frame.title, fill: isMatch ? found : colourOf(frame), ink, isFaded },
        );
        // A line under a frame leads to the matches beyond it, however narrow or far away they are.
        const beyond = isMatch ? 0 : (matches?.within(frame) ?? 0);
        if (beyond > 0) {
          context.fillStyle = colour("found-line");
          context.fillRect(left, top + FRAME_HEIGHT - 4, Math.max(((width - 1) * beyond) / frame.total, 2), 3);
        }
        if (frame.key === place.cursor && frame !== zoomed) outlineFrame(context, { left, top, width }, ink);
      }
    }
  }

  /** @param {Box | undefined} box it is brought into sight */
  function scrollTo(box) {
    const margin = Math.min(4 * FRAME_HEIGHT, holder.clientHeight / 3);
    if (box)
      place.offset = Math.min(
        Math.max(place.offset, (box.level + 1) * FRAME_HEIGHT + margin - holder.clientHeight),
        box.level * FRAME_HEIGHT - margin,
      );
    place.offset = Math.min(Math.max(place.offset, 0), slack());
    holder.scrollTop = growsUp ? slack() - place.offset : place.offset;
  }

  function showCursorTip() {
    const box = cursorBox();
    if (box) showTip(canvas, { x: box.left, y: topOf(box.level) + 2 }, describe(box.frame));
  }

  /** @param {(box: Box, row: Box[]) => Box | undefined} next */
  function move(next) {
    const box = cursorBox() ?? rows[Number(zoomed.parent !== null)][0];
    const { frame } = next(box, rows[box.level]) ?? box;
    reveal(frame);
    onMove(frame);
  }

  /** @param {import("./canvas.js").Point} point */
  function boxAt({ x, y }) {
    const level = Math.floor(((growsUp ? holder.clientHeight - y : y) + place.offset) / FRAME_HEIGHT);
    return rows[level]?.find(({ left, width }) => left <= x && x < left + width);
  }

  /** @param {Frame} frame */
  function zoom(frame) {
    place.cursor = frame.key;
    onZoom(frame);
  }

  const toCallee = () => move(({ frame, level }) => rows[level + 1]?.find((box) => box.frame.parent === frame));
  const toCaller = () => move(({ frame, level }) => rows[level - 1]?.find((box) => box.frame === frame.parent));
  onKeys(canvas, {
    ArrowLeft: () => move((box, row) => row[row.indexOf(box) - 1]),
    ArrowRight: () => move((box, row) => row[row.indexOf(box) + 1]),
    ArrowUp: growsUp ? toCallee : toCaller,
    ArrowDown: growsUp ? toCaller : toCallee,
    Enter: () => zoom(cursorBox()?.frame ?? zoomed),
    Escape: () => zoom(tree.root),
  });
  onPointer(canvas, {
    describe: (point) => {
      const box = boxAt(point);
      canvas.style.cursor = box ? "pointer" : "default";
      return box ? describe(box.frame) : [];
    },
    click: (point) => {
      const box = boxAt(point);
      if (box) zoom(box.frame);
    },
  });
  holder.addEventListener("scroll", () => {
    const offset = growsUp ? slack() - holder.scrollTop : holder.scrollTop;
    if (Math.abs(offset - place.offset) < 1 || !holder.isConnected) return;
    place.offset = Math.max(offset, 0);
    paint();
  });
  whenPlaced(() => {
    rows = layOut(flames, holder.clientWidth);
    content.style.height = `${holder.clientHeight + slack()}px`;
    if (place.zoomed !== zoomed.key) [place.zoomed, place.offset] = [zoomed.key, 0];
    scrollTo(place.reveals ? cursorBox() : undefined);
    paint();
    // The focus comes back only after this.
    if (place.reveals) queueMicrotask(() => document.activeElement === canvas && showCursorTip());
    place.reveals = false;
  });
  return holder;
}
