// Amounts by line, by bytecode and by instruction. This is the rule of `places.rs`.

import { memo } from "../ui/memo.js";
import { BLOCKED, INLINED, facts, frames } from "./data.js";
import { chosen } from "./samples.js";
import { entries, isUserMode } from "./state.js";
import { groupOf, wholeTree } from "./tree.js";

/** @import { Measure } from "./data.js" */

/** The amount of the samples that end at each node of their own stacks, on a CPU and off it. */
const endings = memo(
  (/** @type {Measure} */ by) => [chosen(by)],
  (by) => {
    const [{ first, amounts }, { nodes, samples }] = [chosen(by), by.set];
    const [running, blocked] = [new Float64Array(nodes.parent.length), new Float64Array(nodes.parent.length)];
    for (let at = 0; at < amounts.length; at++)
      (samples.category[first + at] === BLOCKED ? blocked : running)[samples.node[first + at]] += amounts[at];
    return { running, blocked };
  },
);

/**
 * Self is what has no shown frame beneath it or, if `isPhysical`, no frame that really ran.
 * @param {Measure} by
 * @param {number} subject a function
 * @param {boolean} isPhysical
 * @param {(frame: number, host: number) => number} placeOf takes a frame of the subject and the one that it is inlined in; -1 for none
 */
export function byPlace(by, subject, isPhysical, placeOf) {
  const [{ parent, word }, { ofNodes, entry }, { running, blocked }] = [by.set.nodes, wholeTree(by.set), endings(by)];
  const [isClass, hides] = [entries().map(([, kind]) => kind === "class"), isUserMode()];
  // For each node: the nearest at or above it that has a place, and whether anything between them counts as a frame.
  const [nearest, places, isCovered] = [
    new Int32Array(parent.length),
    new Int32Array(parent.length),
    new Uint8Array(parent.length),
  ];
  /** @type {Map<number, {own: number, total: number, last: number}>} */
  const sums = new Map();
  for (let node = 1; node < parent.length; node++) {
    const frame = word[node] >>> 3;
    let host = frames.functionIndex[frame] === subject ? node : 0;
    while (host !== 0 && frames.execution[word[host] >>> 3] === INLINED) host = parent[host];
    places[node] = frames.functionIndex[frame] === subject ? placeOf(frame, word[host] >>> 3) : -1;
    nearest[node] = places[node] >= 0 ? node : nearest[parent[node]];
    if (nearest[node] === 0) continue;
    const isShown = ofNodes[node] >= 0;
    const covers =
      !(isShown && isClass[entry[ofNodes[node]]]) && (isPhysical ? frames.execution[frame] !== INLINED : isShown);
    if (places[node] < 0) isCovered[node] = isCovered[parent[node]] | Number(covers);
    if (running[node] + blocked[node] === 0) continue;
    const endsInGroup = hides && groupOf(word[node]) >= 0;
    let own = isCovered[node] ? 0 : isPhysical ? running[node] : blocked[node] + (endsInGroup ? 0 : running[node]);
    for (let above = nearest[node]; above !== 0; above = nearest[parent[above]], own = 0) {
      const sum = sums.get(places[above]) ?? { own: 0, total: 0, last: 0 };
      if (sum.last !== node)
        sums.set(places[above], { own: sum.own + own, total: sum.total + running[node] + blocked[node], last: node });
    }
  }
  return sums;
}

/** The machine code that the page has, and its function, by version. */
export const listings = new Map(
  Object.entries(facts.details).flatMap(([owner, detail]) =>
    (detail?.sections ?? []).map((section) => [section.version, { section, owner: Number(owner) }]),
  ),
);
