// All stacks merged, as a flame graph and as a tree that opens.

import { facts } from "./data.js";
import { entryLink, inUnit, timeColumns } from "./elements.js";
import { change, childrenOf, entries, isFound, shownTree, state, sumByKey, timeAt, treeTimes } from "./figures.js";
import { flameGraph } from "./flames.js";
import { button, make, percent, remark, section, table } from "./parts.js";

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

/** @param {number} node */
function describeFlame(node) {
  const [title, { total }] = [titleOf(node), treeTimes()];
  const kind = entries()[shownTree().entry[node]]?.[1] ?? "unknown";
  const label = `${title}: ${inUnit(total[node])} ${facts.unit}, ${percent(total[node] / total[0])}`;
  return { title, kind, label, isFound: state.search !== "" && isFound(title) };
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
  const flames = flameGraph({ parent: shownTree().parent, total, childrenOf, describe: describeFlame, zoom: choices.zoom, zoomTo });
  return [remark(hint), flames, section("Tree", outline())];
}
