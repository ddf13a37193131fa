// A flame graph that zooms, and that the keyboard can move in.

import { button, make } from "./parts.js";

const FLAME_HEIGHT = 18;
const NARROWEST_FLAME = 0.002;
const MOST_FLAMES = 6000;

/**
 * @typedef {object} FlameTree its root is node 0
 * @property {ArrayLike<number>} parent
 * @property {ArrayLike<number>} total
 * @property {(node: number) => number[]} childrenOf
 * @property {(node: number) => {title: string, kind: string, label: string, isFound: boolean, colour?: string}} describe with no colour, a frame has that of its kind
 * @property {number} zoom the node that fills the width
 * @property {(node: number) => void} zoomTo
 */

/** @type {(tree: FlameTree, box: {node: number, left: number, width: number, level: number}) => HTMLElement} */
function flame({ describe, zoom, zoomTo }, { node, left, width, level }) {
  const { title, kind, label, isFound, colour } = describe(node);
  // A package would fill the box, and a narrow one has no room for the class.
  const short = kind === "java" ? title.replace(width < 0.1 ? /^[^(]*\./ : /^(?:[a-z_][\w]*\.)+(?=[^.(]+\.)/, "") : title;
  const attributes = { class: kind, title: label, "aria-label": label, "data-key": `flame ${node}`, tabindex: node === zoom ? "0" : "-1" };
  const element = button(attributes, () => zoomTo(node), width > 0.015 ? short : "");
  element.classList.toggle("found", isFound);
  Object.assign(element.style, { left: `${100 * left}%`, width: `${100 * width}%`, top: `${level * FLAME_HEIGHT}px` });
  if (colour) element.style.setProperty("--kind", colour);
  return element;
}

/** @param {FlameTree} tree */
export function flameGraph(tree) {
  const [{ parent, total, childrenOf, zoom, zoomTo }, holder] = [tree, make("div")];
  const above = [];
  for (let node = zoom; node !== 0; node = parent[node]) above.unshift(parent[node]);
  const boxes = [...above, zoom].map((node, level) => ({ node, left: 0, width: 1, level }));
  for (let next = above.length; next < boxes.length && boxes.length < MOST_FLAMES; next++) {
    let { left } = boxes[next];
    for (const node of childrenOf(boxes[next].node)) {
      const width = total[node] / total[zoom];
      if (width >= NARROWEST_FLAME) boxes.push({ node, left, width, level: boxes[next].level + 1 });
      left += width;
    }
  }
  const elements = boxes.map((box) => holder.appendChild(flame(tree, box)));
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
