// The line above a flame graph: the path to the zoomed frame, and the steps through a search's matches.

import { action, bar, button, make, percent } from "./dom.js";
import { reveal } from "./flames.js";
import { heaviestMatches, lineOf, splitPackage } from "./frames.js";
import { memo } from "./memo.js";
import { nothingMatches } from "./search.js";

/** @import { Flames } from "./flames.js" */
/** @import { Frame, FrameTree, Matches } from "./frames.js" */

const NEAREST_CRUMBS = 3;
/** A step to a narrower match zooms in, until the match has the second share of the width. */
const [NARROW_SHARE, WIDE_SHARE] = [0.005, 0.1];

/** The matches that have been found so far, and the current one. */
const steps = memo(
  (/** @type {FrameTree} */ tree, /** @type {Matches} */ matches) => [tree, matches.search],
  (tree, matches) => ({ rest: heaviestMatches(tree, matches), found: /** @type {Frame[]} */ ([]), at: -1 }),
);

/** @type {string | undefined} */
let lastSearch;

/** @param {Flames} flames */
function breadcrumb({ zoomed, onZoom }) {
  const line = lineOf(zoomed);
  const skipped = line.slice(1, -NEAREST_CRUMBS);
  /** @param {Frame} frame */
  const crumb = (frame) =>
    button(
      { class: "link", title: frame.title, "data-key": `crumb ${frame.key}` },
      () => onZoom(frame),
      splitPackage(frame.title)[1].replace(/\(.*\)/, ""),
    );
  const list = make(
    "select",
    { "aria-label": "Further frames of the path", "data-key": "crumbs" },
    new Option(`${skipped.length} more`),
  );
  for (const { title } of skipped) list.add(new Option(title));
  list.addEventListener("change", () => onZoom(skipped[list.selectedIndex - 1]));
  const parts = [crumb(line[0]), ...(skipped.length > 0 ? [list] : []), ...line.slice(1 + skipped.length).map(crumb)];
  return make(
    "nav",
    { class: "crumbs", "aria-label": "Zoom" },
    ...parts.flatMap((part, at) => (at > 0 ? ["›", part] : [part])),
  );
}

/** @type {(flames: Flames, matches: Matches, onStep: (frame: Frame, zoom: Frame) => void) => Node[]} */
function stepper({ tree, zoomed }, matches, onStep) {
  const progress = steps(tree, matches);
  /** @param {number} at */
  const matchAt = (at) => {
    const next = at < progress.found.length ? undefined : progress.rest.next().value;
    if (next) progress.found.push(next);
    return progress.found.at(at);
  };
  /** @param {number} direction */
  const step = (direction) => {
    const at = Math.max(progress.at + direction, 0);
    progress.at = matchAt(at) ? at : 0;
    const frame = progress.found[progress.at];
    const line = lineOf(frame);
    const isInSight = line.includes(zoomed) && frame.total >= NARROW_SHARE * zoomed.total;
    reveal(frame);
    onStep(frame, isInSight ? zoomed : (line.find(({ total }) => frame.total >= WIDE_SHARE * total) ?? frame));
  };
  const first = matches.search === lastSearch ? undefined : matchAt(0);
  if (first) reveal(first);
  const share = `${percent(matches.within(tree.root) / tree.root.total)} matches${progress.at < 0 ? "" : `; this is match ${progress.at + 1}`}`;
  return [
    make("span", { id: "matched", role: "status" }, share),
    action("Previous match", () => step(-1)),
    action("Next match", () => step(1)),
  ];
}

/**
 * @param {Flames} flames
 * @param {(frame: Frame, zoom: Frame) => void} onStep
 * @param {() => void} onClear
 */
export function flameBar(flames, onStep, onClear) {
  const { tree, zoomed, matches, onZoom } = flames;
  const reset = action("Reset zoom", () => onZoom(tree.root));
  reset.disabled = zoomed === tree.root;
  const isFound = matches !== null && matches.within(tree.root) > 0;
  const found = isFound
    ? stepper(flames, matches, onStep)
    : matches
      ? [nothingMatches(matches.search, "frame", onClear)]
      : [];
  lastSearch = matches?.search;
  return bar(reset, breadcrumb(flames), ...found);
}
