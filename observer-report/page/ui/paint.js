// Paints one frame of a flame graph or a flame chart.

import { splitPackage } from "./frames.js";

export const FRAME_HEIGHT = 16;
const LETTER_WIDTH = 6.3;
const FEWEST_LETTERS = 3;

/**
 * A name loses its package, then its parameters, then its class and then its end.
 * @type {(title: string, room: number) => string}
 */
function shortened(title, room) {
  const [, whole] = splitPackage(title);
  const bare = whole.replace(/\(.*\)/, "");
  const method = whole.includes("(") ? bare.replace(/^[^ ]*\./, "") : bare;
  return [title, whole, bare, method].find((name) => name.length <= room) ?? `${method.slice(0, room - 1)}…`;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {{left: number, top: number, width: number}} box
 * @param {{id: number, title: string, fill: string, ink: string, isFaded: boolean}} look
 */
export function paintFrame(context, { left, top, width }, { id, title, fill, ink, isFaded }) {
  // Neighbours of one colour differ a little, since narrow ones have no gap.
  context.globalAlpha = isFaded ? 0.35 : 0.8 + (Math.imul(id, 0x9e3779b1) >>> 30) / 15;
  context.fillStyle = fill;
  context.fillRect(left, top, width > 3 ? width - 1 : width, FRAME_HEIGHT - 1);
  const room = Math.floor((width - 6) / LETTER_WIDTH);
  if (room >= FEWEST_LETTERS) {
    [context.globalAlpha, context.fillStyle] = [isFaded ? 0.7 : 1, ink];
    context.fillText(shortened(title, room), left + 3, top + FRAME_HEIGHT / 2, width - 6);
  }
  context.globalAlpha = 1;
}

/** @type {(context: CanvasRenderingContext2D, box: {left: number, top: number, width: number}, ink: string) => void} */
export function outlineFrame(context, { left, top, width }, ink) {
  [context.strokeStyle, context.lineWidth] = [ink, 2];
  context.strokeRect(left + 1, top + 1, Math.max(width - 3, 1), FRAME_HEIGHT - 3);
}
