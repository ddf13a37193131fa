// Small elements. Text only ever enters a page as text nodes.

import { splitPackage } from "./frames.js";

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function byId(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no ${id}`);
  return element;
}

/** @type {(attributes: Record<string, string>, onClick: () => void, ...children: Child[]) => HTMLButtonElement} */
export function button(attributes, onClick, ...children) {
  const element = make("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** @type {(title: string, onClick: () => void) => HTMLButtonElement} */
export const action = (title, onClick) => button({ "data-key": title }, onClick, title);

/** @type {(title: string, isOn: boolean, onClick: () => void) => HTMLElement} */
export const toggle = (title, isOn, onClick) =>
  button({ "aria-pressed": String(isOn), "data-key": title }, onClick, title);

/** @type {(label: string, options: [value: string, title: string][], value: string, onChange: (value: string) => void) => HTMLElement} */
export function choice(label, options, value, onChange) {
  const select = make("select", { "data-key": label });
  for (const [value, title] of options) select.add(new Option(title, value));
  select.value = value;
  select.addEventListener("change", () => onChange(select.value));
  return make("label", {}, `${label} `, select);
}

/** @type {(...children: Child[]) => HTMLElement} */
export const remark = (...children) => make("p", { class: "quiet" }, ...children);

/** @type {(...children: Child[]) => HTMLElement} */
export const bar = (...children) => make("div", { class: "bar" }, ...children);

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const section = (title, ...children) =>
  make("section", { "aria-label": title }, make("h2", {}, title), ...children);

/** @param {string} colour the name of a variable of the style sheet */
export const swatch = (colour) => make("span", { class: "swatch", style: `background: var(--${colour})` });

/** @param {[colour: string, meaning: string][]} keys */
export const colourKey = (keys) =>
  make(
    "div",
    { class: "bar key", role: "group", "aria-label": "Colour key" },
    ...keys.map(([colour, meaning]) => make("span", {}, swatch(colour), meaning)),
  );

/**
 * A function's name. Where there is no room it loses its package, then its parameters, and then its class.
 * @param {string} title
 */
export function squeezed(title) {
  const [head, tail] = splitPackage(title);
  const [, owner, name, parameters] = /^(?:([^(]*)(?=\.[^.(]*\())?([^(]*)([^]*)$/.exec(tail) ?? [];
  /** @type {(...parts: Child[]) => HTMLElement} */
  const kept = (...parts) => make("span", { class: "kept" }, ...parts);
  const [first, second, third] = [head, parameters, owner ?? ""].map((part) => make("span", { class: "cut" }, part));
  return make(
    "span",
    { class: "squeezed", title },
    first,
    kept(kept(third, kept(make("span", { class: "cut" }, name))), second),
  );
}

/**
 * A thread's name, which keeps its JVM's pid and its end, since those tell threads apart.
 * @param {string} name
 */
export function threadName(name) {
  const pid = /^\d+\//.exec(name)?.[0] ?? "";
  return make(
    "span",
    { class: "squeezed", title: name },
    pid,
    make("span", { class: "tail" }, make("bdi", { dir: "ltr" }, name.slice(pid.length))),
  );
}

/** @param {number} fraction */
export const percent = (fraction) =>
  fraction > 0 && fraction < 0.0005 ? "<0.1%" : `${(100 * (fraction || 0)).toFixed(1)}%`;

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Runs the handler of each key that has one, in place of what the browser would do.
 * @type {(element: HTMLElement, handlers: Record<string, ((event: KeyboardEvent) => void) | undefined>) => void}
 */
export function onKeys(element, handlers) {
  element.addEventListener("keydown", (event) => {
    const handler = handlers[event.key];
    if (!handler || event.defaultPrevented || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    handler(event);
  });
}
