// What every chart needs: a sharp canvas, the theme's colours, a tip under the pointer, and dragging.

import { byId, make } from "./dom.js";

/** A shorter drag is a click. */
const DRAG_PIXELS = 4;

/** @typedef {{x: number, y: number}} Point */

/** @type {Map<string, string>} */
const colours = new Map();

/** @param {string} name that of a variable of the style sheet */
export function colour(name) {
  const key = `${name} ${document.documentElement.style.colorScheme} ${matchMedia("(prefers-color-scheme: dark)").matches}`;
  if (!colours.has(key)) {
    // Only an element resolves `light-dark()`.
    const probe = byId("band", HTMLElement);
    probe.style.color = `var(--${name})`;
    colours.set(key, getComputedStyle(probe).color);
  }
  return colours.get(key) ?? "";
}

/** @type {(key: string, label: string) => HTMLCanvasElement} */
export const chart = (key, label) =>
  make("canvas", { tabindex: "0", role: "application", "aria-label": label, "data-key": key });

/**
 * Clears the canvas, and gives it a size.
 * @type {(canvas: HTMLCanvasElement, width: number, height: number) => CanvasRenderingContext2D}
 */
export function clear(canvas, width, height) {
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  const context = canvas.getContext("2d");
  if (!context) throw new Error("this browser has no canvas");
  context.scale(devicePixelRatio, devicePixelRatio);
  [context.font, context.textBaseline] = ["12px system-ui, sans-serif", "middle"];
  return context;
}

/**
 * The canvas stays the size of the window, however tall `content` is made.
 * @param {HTMLElement} child
 */
export function scrolling(child) {
  const content = make("div", { class: "content" }, child);
  return { content, holder: make("div", { class: "scrolling", tabindex: "-1" }, content) };
}

/** @type {(canvas: HTMLElement, event: MouseEvent) => Point} */
function pointIn(canvas, { clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  return { x: Math.min(Math.max(clientX - left, 0), width), y: Math.min(Math.max(clientY - top, 0), height) };
}

export function hideTip() {
  byId("tip", HTMLElement).hidden = true;
}

/** @type {(canvas: HTMLElement, point: Point, lines: string[]) => void} */
export function showTip(canvas, { x, y }, lines) {
  const [tip, { left, top }] = [byId("tip", HTMLElement), canvas.getBoundingClientRect()];
  tip.hidden = lines.length === 0;
  tip.replaceChildren(...lines.map((line) => make("div", {}, line)));
  const below = top + y + 18;
  tip.style.left = `${Math.max(Math.min(left + x + 12, innerWidth - tip.offsetWidth - 4), 0)}px`;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : top + y - tip.offsetHeight - 12}px`;
}

/**
 * @param {HTMLElement} canvas
 * @param {{describe: (at: Point) => string[], click: (at: Point) => void, drag?: (from: Point, to: Point) => void}} handlers
 */
export function onPointer(canvas, { describe, click, drag }) {
  const band = byId("band", HTMLElement);
  /** @type {Point | undefined} */
  let down;
  /** @type {(from: Point, to: Point) => boolean} */
  const isDrag = (from, to) => Math.hypot(to.x - from.x, to.y - from.y) >= DRAG_PIXELS;
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    down = pointIn(canvas, event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [at, { left, top, height }] = [pointIn(canvas, event), canvas.getBoundingClientRect()];
    showTip(canvas, at, describe(at));
    if (!down || !drag) return;
    band.hidden = !isDrag(down, at);
    band.style.cssText = `left: ${left + Math.min(down.x, at.x)}px; top: ${top}px; width: ${Math.abs(at.x - down.x)}px; height: ${height}px`;
  });
  canvas.addEventListener("pointerup", (event) => {
    const [from, to] = [down, pointIn(canvas, event)];
    [down, band.hidden] = [undefined, true];
    if (from && drag && isDrag(from, to)) drag(from, to);
    else if (from) click(from);
  });
  canvas.addEventListener("pointercancel", () => ([down, band.hidden] = [undefined, true]));
  canvas.addEventListener("pointerleave", hideTip);
  canvas.addEventListener("blur", hideTip);
}
