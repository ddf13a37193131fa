// A tree of frames whose children are made when they are asked for: paths in it, and its matches.

/**
 * @typedef {object} Frame
 * @property {number} id it differs from those of the frame's siblings
 * @property {number} key a hash of its path
 * @property {string} title
 * @property {number} total
 * @property {Frame | null} parent
 *
 * @typedef {object} Matches
 * @property {string} search
 * @property {(frame: Frame) => boolean} has
 * @property {(frame: Frame) => number} within how much of the frame's total has a match, in it or beyond it
 *
 * @typedef {object} FrameTree
 * @property {Frame} root
 * @property {(frame: Frame) => Frame[]} childrenOf it always gives the same objects
 */

/** @type {(parent: Frame | null, id: number) => number} */
export const keyOf = (parent, id) =>
  (parent ? Math.imul(parent.key ^ (parent.key >>> 15), 0x9e3779b1) + id + 1 : 0) | 0;

/**
 * Gives the frames from the root to this one.
 * @param {Frame} frame
 */
export function lineOf(frame) {
  const line = [frame];
  for (let above = frame.parent; above; above = above.parent) line.push(above);
  return line.reverse();
}

/** @param {Frame} frame */
export const pathOf = (frame) =>
  lineOf(frame)
    .slice(1)
    .map(({ id }) => id.toString(36))
    .join(".");

/**
 * Follows as much of a path as the tree has.
 * @type {(tree: FrameTree, path: string) => Frame}
 */
export function frameAt({ root, childrenOf }, path) {
  let frame = root;
  for (const step of path.split(".")) {
    const next = childrenOf(frame).find(({ id, total }) => id === parseInt(step, 36) && total > 0);
    if (!next) break;
    frame = next;
  }
  return frame;
}

/**
 * Gives the matches that lie within no other, heaviest first.
 * @param {FrameTree} tree
 * @param {Matches} matches
 * @returns {Generator<Frame, undefined>}
 */
export function* heaviestMatches({ root, childrenOf }, { has, within }) {
  const pending = [{ frame: root, amount: within(root) }];
  for (let next = pending.pop(); next; next = pending.pop()) {
    if (has(next.frame)) {
      yield next.frame;
      continue;
    }
    for (const frame of childrenOf(next.frame)) {
      const amount = within(frame);
      if (amount > 0)
        pending.splice(pending.findLastIndex((other) => other.amount <= amount) + 1, 0, { frame, amount });
    }
  }
}

/**
 * Splits a function's name after its package.
 * @type {(title: string) => [head: string, tail: string]}
 */
export function splitPackage(title) {
  const head = /^(?:[a-z_]\w*\.)+(?=[^.(]+\.[^.(]+\(|[A-Z][^.(]*$)/.exec(title)?.[0] ?? "";
  return [head, title.slice(head.length)];
}
