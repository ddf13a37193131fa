// The controls that the flame graph and the tree share: inverting, folding, and the functions that are focused on or hidden.

import { change, listIn, measure, state, titleIn, toggled } from "../model/state.js";
import { hasIdle } from "../model/tree.js";
import { button, squeezed, toggle } from "../ui/dom.js";
import { splitPackage } from "../ui/frames.js";

/** @type {["focus" | "hide" | "drop", string][]} */
const LISTS = [
  ["focus", "Focus"],
  ["hide", "Hidden"],
  ["drop", "Dropped"],
];

export function transformControls() {
  const chips = LISTS.flatMap(([name, word]) =>
    listIn(state[name]).map((title) => {
      const remove = () => change({ [name]: toggled(state[name], title), zoom: "" });
      return button(
        { class: "chip", "aria-label": `${word}: ${titleIn(title)}. Undo` },
        remove,
        `${word}:`,
        squeezed(splitPackage(titleIn(title))[1]),
        "✕",
      );
    }),
  );
  return [
    toggle("Invert", state.inverted !== "", () => change({ inverted: state.inverted ? "" : "1", zoom: "" })),
    toggle("Fold recursion", state.fold !== "", () => change({ fold: state.fold ? "" : "1", zoom: "" })),
    ...(measure().name === "elapsed" && hasIdle
      ? [toggle("Idle threads", state.idle !== "", () => change({ idle: state.idle ? "" : "1" }))]
      : []),
    ...chips,
  ];
}
