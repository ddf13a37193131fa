// Draws a page anew after each change, with the focus and the scroll bars where they were.

import { hideTip } from "./canvas.js";
import { button, byId, onKeys } from "./dom.js";

/** @type {(() => void)[]} */
const pending = [];
/** @type {Map<string, number>} */
const scrolled = new Map();
const LONGEST_CLICK_MS = 700;

let [isPressed, isHeld, drawPage] = [false, false, () => {}];
for (const type of ["pointerdown", "pointerup", "keydown"])
  addEventListener(type, () => (isPressed = type === "pointerdown"), { capture: true });

/**
 * Runs this once the elements that are being made are in the page, and so have sizes.
 * @param {() => void} finish
 */
export function whenPlaced(finish) {
  pending.push(finish);
}

/**
 * An element with this name starts where the last one had been scrolled to.
 * @template {HTMLElement} T
 * @param {T} element
 * @param {string} name
 * @param {() => number} first where it starts the first time
 */
export function keepScroll(element, name, first = () => 0) {
  element.dataset.scroll = name;
  whenPlaced(() => (element.scrollTop = scrolled.get(name) ?? first()));
  return element;
}

/**
 * A box changes as a press elsewhere takes its focus. A redraw at that moment would replace what is being clicked.
 * @type {(box: HTMLInputElement, onChange: () => void) => void}
 */
export function onTyped(box, onChange) {
  box.addEventListener("change", async () => {
    isHeld = true;
    onChange();
    isHeld = false;
    if (isPressed) {
      await new Promise((done) => {
        addEventListener("pointerup", done, { once: true });
        // A list that opens keeps the release to itself.
        setTimeout(done, LONGEST_CLICK_MS);
      });
    }
    // The click, or after Tab the focus, must first arrive where it is going.
    setTimeout(drawPage);
  });
}

/** @param {Record<string, () => (Node | string)[]>} parts the contents of the elements with these ids */
export function redraw(parts) {
  if (isHeld) return;
  const focused = document.activeElement;
  const part = focused?.closest("aside") ?? null;
  for (const element of document.querySelectorAll("[data-scroll]"))
    scrolled.set(element.getAttribute("data-scroll") ?? "", element.scrollTop);
  hideTip();
  for (const [id, contents] of Object.entries(parts)) byId(id, HTMLElement).replaceChildren(...contents());
  for (const finish of pending.splice(0)) finish();
  if (focused && !focused.isConnected) {
    const again = document.querySelector(
      `[data-key="${CSS.escape(focused.getAttribute("data-key") ?? "")}"]:not(:disabled)`,
    );
    (again instanceof HTMLElement ? again : part && !part.hidden ? part : byId("view", HTMLElement)).focus({
      preventScroll: true,
    });
  }
}

/** @type {(titles: Record<string, string>, current: string, onChoose: (name: string) => void) => HTMLElement[]} */
export function tabs(titles, current, onChoose) {
  const names = Object.keys(titles);
  return names.map((name, at) => {
    const attributes = {
      role: "tab",
      "aria-selected": String(name === current),
      tabindex: name === current ? "0" : "-1",
    };
    const tab = button({ ...attributes, "data-key": `tab ${name}` }, () => onChoose(name), titles[name]);
    /** @param {number} step */
    const move = (step) => {
      onChoose(names[(at + step + names.length) % names.length]);
      byId("tabs", HTMLElement)
        .querySelector(/** @type {"button"} */ ('[aria-selected="true"]'))
        ?.focus();
    };
    onKeys(tab, { ArrowLeft: () => move(-1), ArrowRight: () => move(1) });
    return tab;
  });
}

/**
 * Connects the search box, the button for the theme and the window, and draws the page for the first time.
 * @type {(draw: () => void, onSearch: (text: string) => void) => void}
 */
export function start(draw, onSearch) {
  const [box, prefersDark] = [byId("search", HTMLInputElement), matchMedia("(prefers-color-scheme: dark)")];
  byId("theme", HTMLElement).addEventListener("click", () => {
    const { style } = document.documentElement;
    style.colorScheme = (style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches) ? "light" : "dark";
    draw();
  });
  box.addEventListener("input", () => onSearch(box.value));
  onKeys(box, {
    Enter: ({ shiftKey }) =>
      document.querySelector(/** @type {"button"} */ (`[data-key="${shiftKey ? "Previous" : "Next"} match"]`))?.click(),
  });
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
  prefersDark.addEventListener("change", draw);
  addEventListener("resize", draw);
  drawPage = draw;
  draw();
}
