// All stacks merged, as a tree that opens.

import { asTreeFrame, frameMatches, frameTree } from "../model/frame_tree.js";
import { change, measure, selectEntry, state } from "../model/state.js";
import { nodeSums } from "../model/sums.js";
import { transformedTree } from "../model/tree.js";
import { action, bar, button, make, percent } from "../ui/dom.js";
import { frameAt } from "../ui/frames.js";
import { grid } from "../ui/grid.js";
import { entryName, selfAndTotal, whyEmpty } from "./columns.js";
import { transformControls } from "./transforms.js";

/** @import { Frame, Matches } from "../ui/frames.js" */
/** @typedef {{frame: Frame, level: number, isOpen: boolean, isLeaf: boolean, above: Row | null}} Row */

/** A frame with this much of the top one's amount, or of the matches, starts open. */
const [OPEN_SHARE, OPEN_SHARE_OF_MATCHES] = [0.1, 0.02];
const [INDENT, MOST_INDENTS] = [10, 18];

/** Whether the reader has opened or closed a frame, by its key. */
const opened = new Map();

/** @type {(top: Frame, matches: Matches | null) => Row[]} */
function rowsUnder(top, matches) {
  const [{ childrenOf }, rows, matched] = [frameTree(), /** @type {Row[]} */ ([]), matches?.within(top) ?? 0];
  /** @type {{frame: Frame, above: Row | null, isInMatch: boolean}[]} */
  const pending = [{ frame: top, above: null, isInMatch: false }];
  for (let next = pending.pop(); next; next = pending.pop()) {
    const { frame, above } = next;
    const isInMatch = next.isInMatch || (matches?.has(frame) ?? false);
    const startsOpen = matches
      ? !isInMatch && matches.within(frame) >= OPEN_SHARE_OF_MATCHES * matched
      : frame.total >= OPEN_SHARE * top.total && !(state.inverted && above);
    const children = childrenOf(frame).filter((child) => !matches || isInMatch || matches.within(child) > 0);
    const row = {
      frame,
      above,
      level: above ? above.level + 1 : 0,
      isLeaf: children.length === 0,
      isOpen: opened.get(frame.key) ?? startsOpen,
    };
    rows.push(row);
    if (row.isOpen) for (const child of children.toReversed()) pending.push({ frame: child, above: row, isInMatch });
  }
  return rows;
}

/** @type {(row: Row, isOpen: boolean) => void} */
function open({ frame }, isOpen) {
  opened.set(frame.key, isOpen);
  change({});
}

/** @type {(row: Row, series?: string) => void} */
const select = ({ frame }, series) => selectEntry(frame.id, series);

export function treeView() {
  const [top, matches] = [frameAt(frameTree(), state.zoom), frameMatches()];
  const share = matches
    ? [make("span", { role: "status" }, `${percent(matches.within(top) / top.total)} matches`)]
    : [];
  const controls = bar(
    ...transformControls(),
    ...(top.parent ? [action("Reset zoom", () => change({ zoom: "" }))] : []),
    ...share,
  );
  if (top.total === 0) return [controls, whyEmpty("sample", false)];
  if (matches?.within(top) === 0) return [controls, whyEmpty("frame")];

  // Only the rows in sight decide the indentation, so that names stay in sight at any depth.
  let leftmost = 0;
  let indent = INDENT;
  /** @param {Row[]} rows */
  const onShow = (rows) => {
    leftmost = Math.min(...rows.map(({ level }) => level));
    indent = INDENT * Math.min(MOST_INDENTS / (Math.max(...rows.map(({ level }) => level)) - leftmost), 1);
  };
  /** @param {Row} row */
  const show = (row) => {
    const attributes = {
      class: "link twist",
      tabindex: "-1",
      "aria-expanded": String(row.isOpen),
      "aria-label": `Level ${row.level}`,
      "data-key": "Tree",
    };
    const twist = row.isLeaf
      ? make("span", { class: "twist" })
      : button(attributes, () => open(row, !row.isOpen), row.isOpen ? "▾" : "▸");
    return make(
      "div",
      { class: "name", style: `padding-left: ${(row.level - leftmost) * indent}px` },
      twist,
      row.frame.parent ? entryName(row.frame.id) : "All",
    );
  };
  const amounts = selfAndTotal((by) => {
    if (by === measure()) return (/** @type {Row} */ { frame }) => asTreeFrame(frame);
    const { own, total } = nodeSums(transformedTree(by.set), by);
    return state.inverted
      ? null
      : ({ frame }) => ({ own: own[asTreeFrame(frame).nodes[0]], total: total[asTreeFrame(frame).nodes[0]] });
  });
  const rows = rowsUnder(top, matches);
  return [
    controls,
    grid({
      name: "Tree",
      contents: [state.measure, state.mode, state.inverted, state.zoom, state.search, state.focus].join(),
      rows,
      columns: [...amounts, { title: "Function", value: ({ frame }) => frame.title, show }],
      isFirst: ({ frame }) => matches?.has(frame) ?? false,
      rowClass: ({ frame }) => (matches?.has(frame) ? "found" : ""),
      onShow,
      onChoose: select,
      onMove: (row) => select(row, "tree"),
      onSideways: (row, isForward) =>
        row.isLeaf || row.isOpen === isForward
          ? isForward
            ? rows[rows.indexOf(row) + 1]
            : (row.above ?? row)
          : open(row, isForward),
    }),
  ];
}
