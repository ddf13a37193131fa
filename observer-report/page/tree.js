// All stacks merged, as a flame graph and as a tree that opens.

import { facts } from "./data.js";
import { button, entryLink, make, millis, percent, remark, section, table, timeColumns } from "./elements.js";
import { change, childrenOf, entries, isFound, shownTree, state, sumByKey, timeAt, treeTimes } from "./figures.js";

const FLAME_HEIGHT = 18;
const NARROWEST_FLAME = 0.002;
const MOST_FLAMES = 6000;
/** A node with this much of the zoomed time starts open, down to this level. */
const OPEN_SHARE = 0.1;
const OPEN_LEVELS = 40;

/** Nodes mean nothing in another mode. */
let choices = { mode: -1, zoom: 0, toggled: /** @type {Set<number>} */ (new Set()) };

/** @param {number} node */
const titleOf = (node) => entries()[shownTree().entry[node]]?.[0] ?? "All";

/** @param {number} node */
function zoomTo(node) {
  choices.zoom = node;
  change({});
}

/** @type {(node: number, left: number, width: number, level: number) => HTMLElement} */
function flame(node, left, width, level) {
  const [title, { total }] = [titleOf(node), treeTimes()];
  const kind = entries()[shownTree().entry[node]]?.[1] ?? "unknown";
  const label = `${title}: ${millis(total[node])} ${facts.unit}, ${percent(total[node] / total[0])}`;
  // A package would fill the box, and a narrow one has no room for the class.
  const short = kind === "java" ? title.replace(width < 0.1 ? /^[^(]*\./ : /^(?:[a-z_][\w]*\.)+(?=[^.(]+\.)/, "") : title;
  const attributes = { class: kind, title: label, "aria-label": label, "data-key": `flame ${node}`, tabindex: node === choices.zoom ? "0" : "-1" };
  const element = button(attributes, () => zoomTo(node), width > 0.015 ? short : "");
  element.classList.toggle("found", state.search !== "" && isFound(title));
  Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${level * FLAME_HEIGHT}px` });
  return element;
}

function flameGraph() {
  const [{ parent }, { total }, holder] = [shownTree(), treeTimes(), make("div")];
  const above = [];
  for (let node = choices.zoom; node !== 0; node = parent[node]) above.unshift(parent[node]);
  const boxes = [...above, choices.zoom].map((node, level) => ({ node, left: 0, width: 1, level }));
  for (let next = above.length; next < boxes.length && boxes.length < MOST_FLAMES; next++) {
    let { left } = boxes[next];
    for (const node of childrenOf(boxes[next].node)) {
      const width = total[node] / total[choices.zoom];
      if (width >= NARROWEST_FLAME) boxes.push({ node, left, width, level: boxes[next].level + 1 });
      left += width;
    }
  }
  const elements = boxes.map(({ node, left, width, level }) => holder.appendChild(flame(node, left, width, level)));
  holder.style.height = `${(boxes[boxes.length - 1].level + 1) * FLAME_HEIGHT}px`;
  holder.addEventListener("keydown", (event) => {
    const at = elements.findIndex((element) => element === event.target);
    /** @type {Record<string, () => number>} */
    const moves = {
      ArrowLeft: () => at - 1,
      ArrowRight: () => at + 1,
      ArrowUp: () => boxes.findIndex(({ node }) => node === parent[boxes[at].node]),
      ArrowDown: () => boxes.findIndex(({ node }) => node !== 0 && parent[node] === boxes[at].node),
    };
    if (event.key === "Escape") zoomTo(0);
    if (!(event.key in moves)) return;
    event.preventDefault();
    elements[moves[event.key]()]?.focus();
  });
  return make("div", { class: "flames", role: "group", "aria-label": "Flame graph" }, holder);
}

function outline() {
  const times = treeTimes();
  const rows = [];
  for (const pending = [{ node: choices.zoom, level: 0 }]; pending.length > 0; ) {
    const [{ node, level }] = pending.splice(-1);
    const children = childrenOf(node);
    const isOpen = (times.total[node] >= OPEN_SHARE * times.total[choices.zoom] && level < OPEN_LEVELS) !== choices.toggled.has(node);
    rows.push({ node, level, isOpen, hasChildren: children.length > 0, ...timeAt(times, node) });
    if (isOpen) for (const child of children.reverse()) pending.push({ node: child, level: level + 1 });
  }
  /** @param {{node: number, level: number, isOpen: boolean, hasChildren: boolean}} row */
  const show = ({ node, level, isOpen, hasChildren }) => {
    const toggle = () => {
      if (!choices.toggled.delete(node)) choices.toggled.add(node);
      change({});
    };
    const attributes = { class: "link twist", "aria-expanded": String(isOpen), "aria-label": titleOf(node), "data-key": `twist ${node}` };
    const twist = hasChildren ? button(attributes, toggle, isOpen ? "▾" : "▸") : make("span", { class: "twist" });
    const cell = make("div", {}, twist, node === 0 ? "All" : entryLink(shownTree().entry[node]));
    cell.style.paddingLeft = `${Math.min(level, 60) * 10}px`;
    return cell;
  };
  /** @param {{node: number}} row */
  const rowClass = ({ node }) => (state.search !== "" && isFound(titleOf(node)) ? "found" : "");
  return table(rows, [...timeColumns(), { title: "Function", value: ({ node }) => titleOf(node), show }], { rowClass, atOnce: 1000 });
}

export function treeView() {
  if (choices.mode !== state.mode) choices = { mode: state.mode, zoom: 0, toggled: new Set() };
  const [{ total }, { entry }] = [treeTimes(), shownTree()];
  if (total[choices.zoom] === 0) choices.zoom = 0;
  let hint = "Choose a frame to zoom in, and one above it to zoom out. The arrow keys move between frames.";
  if (state.search !== "") {
    const found = entries().map(([title]) => isFound(title));
    hint = `${percent(sumByKey(1, (node) => (found[entry[node]] ? 0 : -1)).total[0] / total[0])} of the total is in frames that match.`;
  }
  return [remark(hint), flameGraph(), section("Tree", outline())];
}
