// The flame graph of the chosen samples.

import { EXECUTIONS, facts } from "../model/data.js";
import { asTreeFrame, executionShares, frameMatches, frameTree } from "../model/frame_tree.js";
import { ORIGIN_TITLES, origins } from "../model/origins.js";
import { chosen } from "../model/samples.js";
import { UNSELECTED, change, clearSearch, entries, measure, nameOf, state } from "../model/state.js";
import { entrySums } from "../model/sums.js";
import { colour } from "../ui/canvas.js";
import { bar, choice, colourKey, make, percent } from "../ui/dom.js";
import { flameBar } from "../ui/flame_bar.js";
import { flameCanvas } from "../ui/flames.js";
import { frameAt, pathOf } from "../ui/frames.js";
import { onTyped } from "../ui/shell.js";
import { whyEmpty, withUnit } from "./columns.js";
import { transformControls } from "./transforms.js";

/** @import { Frame } from "../ui/frames.js" */

const JAVA_ORIGINS = ["application", "library", "jdk"];

/** JVMTI's stacks, and those of traced calls, do not say how a method ran. */
const knowsExecution = () => facts.isSampled && measure().name !== "live";

/** @param {Frame} frame */
function describe(frame) {
  const [whole, origin, { own }] = [chosen(measure()).total, origins()[frame.id], asTreeFrame(frame)];
  const shares = knowsExecution() && JAVA_ORIGINS.includes(origin) ? executionShares()(frame) : [];
  const executions = shares.flatMap((share, kind) => (share > 0 ? [`${percent(share)} ${EXECUTIONS[kind]}`] : []));
  const self = own > 0 && !state.inverted ? `; self ${withUnit(own)}, ${percent(own / whole)}` : "";
  const kind =
    origin === undefined || origin === "other"
      ? []
      : [[ORIGIN_TITLES[origin] + entries()[frame.id][3], ...executions].join(", ")];
  return [frame.title, `${withUnit(frame.total)}, ${percent(frame.total / whole)}${self}`, ...kind];
}

function colours() {
  const [origin, shares] = [origins(), knowsExecution() && state.colour === "execution" ? executionShares() : null];
  const names = [...(shares ? EXECUTIONS : []), ...Object.keys(ORIGIN_TITLES)];
  const palette = Object.fromEntries(names.map((name) => [name, colour(name)]));
  /** @param {Frame} frame */
  const colourOf = (frame) => {
    if (!shares || !JAVA_ORIGINS.includes(origin[frame.id])) return palette[origin[frame.id] ?? "other"];
    const parts = shares(frame);
    return Math.max(...parts) > 0 ? palette[EXECUTIONS[parts.indexOf(Math.max(...parts))]] : palette.native;
  };
  const { total } = entrySums(measure());
  const present = new Set(origin.filter((_, entry) => total[entry] > 0));
  const isInKey = (/** @type {string} */ name) =>
    EXECUTIONS.includes(name) || (name !== "other" && present.has(name) && !(shares && JAVA_ORIGINS.includes(name)));
  return { colourOf, key: colourKey(names.filter(isInKey).map((name) => [name, ORIGIN_TITLES[name] ?? name])) };
}

function colourControls() {
  const packages = make("input", {
    "data-key": "app",
    placeholder: "your packages",
    size: "12",
    "aria-label": "The application's packages",
    value: state.app,
  });
  onTyped(packages, () => change({ app: packages.value }));
  /** @type {[string, string][]} */
  const schemes = [
    ["origin", "origin"],
    ["execution", "execution"],
  ];
  const isByOrigin = !knowsExecution() || state.colour !== "execution";
  return [
    ...(knowsExecution()
      ? [choice("Colour by", schemes, isByOrigin ? "origin" : "execution", (colour) => change({ colour }))]
      : []),
    ...(isByOrigin ? [packages] : []),
  ];
}

/** @param {Frame} frame */
const selecting = (frame) => ({ ...UNSELECTED, function: nameOf(frame.id) });

export function flameView() {
  const [tree, { colourOf, key }] = [frameTree(), colours()];
  const controls = bar(...transformControls(), ...colourControls(), key);
  if (tree.root.total === 0) return [controls, whyEmpty("sample", false)];
  /** @type {import("../ui/flames.js").Flames} */
  const flames = {
    tree,
    zoomed: frameAt(tree, state.zoom),
    matches: frameMatches(),
    growsUp: !state.inverted,
    colourOf,
    describe,
    onZoom: (frame) => change({ ...selecting(frame), zoom: pathOf(frame) }),
    onMove: (frame) => change(selecting(frame), "flame"),
  };
  return [
    controls,
    flameBar(flames, (frame, zoom) => change({ ...selecting(frame), zoom: pathOf(zoom) }, "match"), clearSearch),
    flameCanvas(flames),
  ];
}
