// The differential flame graph. Red grew and blue shrank.

import { colour } from "../ui/canvas.js";
import { bar, choice, colourKey, remark } from "../ui/dom.js";
import { flameBar } from "../ui/flame_bar.js";
import { flameCanvas } from "../ui/flames.js";
import { frameAt, keyOf, pathOf } from "../ui/frames.js";
import { memo } from "../ui/memo.js";
import { matching } from "../ui/search.js";
import { change, comparison, figure, relative, state } from "./data.js";

/** @import { Frame, Matches } from "../ui/frames.js" */

const { names, nodes, unit } = comparison;
/** @type {[string, string][]} */
const WIDTHS = [
  ["both", "Both runs"],
  ["before", "Before"],
  ["after", "After"],
];

/** A frame's id is its node. */
const frameTree = memo(
  () => [state.widths],
  () => {
    const [frames, children] = [/** @type {Frame[]} */ ([]), nodes.map(() => /** @type {Frame[]} */ ([]))];
    nodes.forEach(([above, name, before, after], id) => {
      const [parent, total] = [
        id === 0 ? null : frames[above],
        state.widths === "before" ? before : state.widths === "after" ? after : before + after,
      ];
      frames.push({ id, key: keyOf(parent, id), title: parent ? names[name] : "All", total, parent });
      if (parent) children[above].push(frames[id]);
    });
    // The order is the same for all widths, so that a frame stays in its place.
    for (const all of children) all.sort((a, b) => nodes[b.id][2] + nodes[b.id][3] - nodes[a.id][2] - nodes[a.id][3]);
    return { frames, root: frames[0], childrenOf: (/** @type {Frame} */ { id }) => children[id] };
  },
);

/** @returns {Matches} */
function frameMatches() {
  const [{ frames }, found, beyond] = [frameTree(), matching(state.search, names), new Float64Array(nodes.length)];
  const has = (/** @type {Frame} */ { id }) => id > 0 && found[nodes[id][1]] === 1;
  for (let node = nodes.length - 1; node > 0; node--) {
    if (has(frames[node])) beyond[node] = frames[node].total;
    beyond[nodes[node][0]] += beyond[node];
  }
  return { search: state.search, has, within: ({ id }) => beyond[id] };
}

/** @param {Frame} frame */
const describe = ({ id, title }) => [
  title,
  `${figure(nodes[id][2])} ${unit} before, ${figure(nodes[id][3])} after, ${relative(nodes[id][2], nodes[id][3])}`,
];

export const describeZoomed = () => describe(frameAt(frameTree(), state.zoom));

export function flameView() {
  const tree = frameTree();
  const [grew, shrank, same] = ["grew", "shrank", "other"].map((name) =>
    (colour(name).match(/\d+/g) ?? []).map(Number),
  );
  /** @type {import("../ui/flames.js").Flames} */
  const flames = {
    tree,
    zoomed: frameAt(tree, state.zoom),
    matches: state.search.trim() === "" ? null : frameMatches(),
    growsUp: true,
    colourOf: ({ id }) => {
      const [, , before, after] = nodes[id];
      const [full, strength] = [after > before ? grew : shrank, Math.abs(after - before) / Math.max(before, after, 1)];
      return `rgb(${same.map((value, at) => Math.round(value + strength * (full[at] - value)))})`;
    },
    describe,
    onZoom: (frame) => change({ zoom: pathOf(frame) }),
    onMove: () => change({}),
  };
  const key = colourKey([
    ["grew", "grew, up to new"],
    ["shrank", "shrank, down to gone"],
  ]);
  const controls = bar(
    choice("Widths", WIDTHS, state.widths, (widths) => change({ widths })),
    key,
    remark("Colours include noise."),
  );
  if (tree.root.total === 0) return [controls, remark("This run has no stack.")];
  return [
    controls,
    flameBar(
      flames,
      (_, zoom) => change({ zoom: pathOf(zoom) }, "match"),
      () => change({ search: "" }),
    ),
    flameCanvas(flames),
  ];
}
