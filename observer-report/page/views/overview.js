// The overview: the findings, and a chart for each of the first questions.

import { ACTIVITIES, isTime } from "../model/bins.js";
import { facts, measureNamed, measures } from "../model/data.js";
import { chosenEvents, hasSampledWaits } from "../model/events.js";
import { origins } from "../model/origins.js";
import { pools } from "../model/pools.js";
import { chosen, limits, shareIn, sumBy } from "../model/samples.js";
import { UNFILTERED, UNSELECTED, change, entries, foundEntries, href, measure } from "../model/state.js";
import { entrySums, heaviestEntries, nodeSums, ranked } from "../model/sums.js";
import { wholeTree } from "../model/tree.js";
import { button, counted, make, percent, remark, section, swatch, threadName } from "../ui/dom.js";
import { keepScroll } from "../ui/shell.js";
import { table } from "../ui/table.js";
import { entryLink, figure, shareColumn, timeColumn, whyEmpty, withUnit } from "./columns.js";

/** @import { Measure } from "../model/data.js" */
/** @typedef {{label: Node | string, amount: number, colour: string}} Bar */

const MOST_BARS = 10;

/** @type {(changes: Parameters<typeof href>[0], ...children: (Node | string)[]) => HTMLElement} */
const link = (changes, ...children) => make("a", { href: href(changes) }, ...children);

function findings() {
  // A finding is of the whole page.
  const whole = {
    ...UNFILTERED,
    ...UNSELECTED,
    mode: "user",
    inverted: "",
    fold: "",
    colour: "origin",
    lane: "",
    kind: "",
    pane: "lanes",
  };
  const items = facts.findings.map(({ sentence, link: changes }) =>
    make("li", {}, link({ ...whole, ...changes }, sentence)),
  );
  return section(
    "Findings, for the whole page",
    items.length > 0 ? make("ol", { class: "findings" }, ...items) : remark("None."),
  );
}

function totals() {
  /** @param {Measure} by */
  const card = (by) => {
    const amount = make("strong", {}, withUnit(chosen(by).total, by));
    const attributes = { class: "card", "aria-pressed": String(by === measure()), "data-key": `measure ${by.name}` };
    return button(
      attributes,
      () => change({ measure: by.name }),
      `${by.title}${by.set.isEstimate ? ", estimated" : ""}`,
      amount,
    );
  };
  return make("div", { class: "bar" }, ...measures.map(card));
}

/** @type {(title: string, by: Measure, all: Bar[], whole?: number) => HTMLElement[]} */
function barChart(title, by, all, whole = chosen(by).total) {
  const bars = all
    .filter(({ amount }) => amount > 0)
    .sort((a, b) => b.amount - a.amount)
    .slice(0, MOST_BARS);
  /** @param {Bar} row */
  const draw = ({ amount, colour }) =>
    make("div", { class: "meter", style: `width: ${(100 * amount) / bars[0].amount}%; background: var(--${colour})` });
  /** @type {import("../ui/table.js").Column<Bar>[]} */
  const columns = [
    { title: by.unit, kind: "number", value: ({ amount }) => figure(amount, by) },
    shareColumn("Share", ({ amount }) => amount / whole),
    { title: "", kind: "short", value: () => "", show: draw },
    { title: "", value: () => "", show: ({ label }) => label },
  ];
  return bars.length === 0 ? [] : [section(title, table(bars, columns))];
}

/** @type {(name: string, title: string, isWaits: boolean) => HTMLElement[]} */
function activities(name, title, isWaits) {
  const by = measureNamed(name);
  if (!by || !facts.isSampled) return [];
  const sums = sumBy(by, by.set.samples.activity, ACTIVITIES.length);
  const bars = ACTIVITIES.map(([colour, label], at) => ({ label, colour, amount: sums[at] }));
  return barChart(
    title,
    by,
    bars.filter((_, at) => at >= facts.categories.length === isWaits),
  );
}

/** @type {(entry: number, amount: number) => Bar} */
const entryBar = (entry, amount) => ({ label: entryLink(entry), amount, colour: origins()[entry] });

/** A stack's site is its innermost method outside the JDK, or else its innermost method. */
function sites() {
  const [tree, all, origin, found] = [wholeTree(measure().set), entries(), origins(), foundEntries()];
  const [{ own }, site, total] = [
    nodeSums(tree, measure()),
    new Int32Array(tree.entry.length).fill(-1),
    new Float64Array(all.length),
  ];
  for (let node = 1; node < site.length; node++) {
    const [entry, above] = [tree.entry[node], site[tree.parent[node]]];
    site[node] =
      all[entry][1] === "java" && (origin[entry] !== "jdk" || above < 0 || origin[above] === "jdk") ? entry : above;
    if (site[node] >= 0 && found[site[node]]) total[site[node]] += own[node];
  }
  return ranked({ own: total, total })
    .slice(0, MOST_BARS)
    .map((entry) => entryBar(entry, total[entry]));
}

function heaviest() {
  const [by, { own }] = [measure(), entrySums(measure())];
  const ends = heaviestEntries()
    .slice(0, MOST_BARS)
    .map((entry) => entryBar(entry, own[entry]));
  const charts = isTime(by)
    ? barChart(`${by.title}: the heaviest functions, by self time`, by, ends)
    : [
        ...barChart(`${by.title} by site`, by, sites()),
        ...barChart(`${by.title} by ${by.name === "nativemem" ? "last frame" : "class"}`, by, ends),
      ];
  charts[0]?.classList.add("wide");
  return charts.length > 0 ? charts : [section(by.title, whyEmpty("function"))];
}

function busiestThreads() {
  const sums = sumBy(measure(), measure().set.samples.thread, facts.threads.length);
  const all = pools(measure()).map((pool) => ({
    ...pool,
    amount: pool.threads.reduce((sum, thread) => sum + sums[thread], 0),
  }));
  const bars = all
    .sort((a, b) => b.amount - a.amount)
    .slice(0, MOST_BARS)
    .map(({ name, filter, threads, amount }) => {
      const label = link(
        { view: "flame", thread: filter },
        threadName(threads.length > 1 ? `${name} (${threads.length})` : name),
      );
      return { label, amount, colour: "amount" };
    });
  return barChart(`${measure().title} by pool of threads`, measure(), bars);
}

function eventTotals() {
  const [rows, [from, to]] = [
    facts.spanKinds.map((kind) => ({ ...kind, begun: 0, duration: 0, longest: 0 })),
    limits(),
  ];
  const byWord = new Map(rows.map((row) => [row.word, row]));
  for (const { kind, time, duration } of chosenEvents()) {
    const [row, inside] = [byWord.get(kind) ?? rows[0], duration * shareIn(time, duration, from, to)];
    row.begun += Number(time >= from);
    row.duration += inside;
    row.longest = Math.max(row.longest, inside);
  }
  // The measure of locks has their total.
  const shown = rows.filter(({ word, count }) => count !== null && !(word === "lock" && hasSampledWaits));
  const notes = shown.flatMap((row) => {
    const [{ name, count, estimatedNs }, kept] = [row, facts.spans.filter(([kind]) => rows[kind] === row).length];
    if (estimatedNs !== null)
      return [
        `For the overhead budget, only ${kept} ${name} were traced. In all there were an estimated ${count}, of ${Math.round(estimatedNs / 1e6)} ms.`,
      ];
    return (count ?? 0) > kept ? [`The page has the first ${kept} of ${count} ${name}.`] : [];
  });
  if (rows[0].count === null) notes.push("Pauses were not recorded.");
  /** @param {(typeof rows)[number]} row */
  const name = ({ word, name }) =>
    link({ view: "timeline", pane: "events", kind: word }, swatch(`event-${word}`), name);
  const totals = table(shown, [
    { title: "Count", kind: "number", value: (row) => row.begun },
    timeColumn("ms", (row) => row.duration),
    timeColumn("Longest", (row) => row.longest),
    { title: "Of", value: (row) => row.name, show: name },
  ]);
  return section("Pauses, compilations and waits", totals, ...notes.map((note) => remark(note)));
}

function aboutTheRun() {
  const [all, cut, broken] = facts.stacks;
  const reach =
    all > 0 ? ` ${percent((all - cut - broken) / all)} of Java threads' ${all} stacks on a CPU reach their roots.` : "";
  const times = `It began ${new Date(facts.began).toLocaleString()}, and the page covers ${(facts.from / 1e9).toFixed(1)} s to ${(facts.to / 1e9).toFixed(1)} s.`;
  return section("The run", remark(times + reach), make("pre", {}, facts.jvms.join("\n")));
}

export function overviewView() {
  const warnings =
    facts.warnings.length > 0
      ? [
          make(
            "details",
            {},
            make("summary", {}, `${counted(facts.warnings.length, "warning")} on how far to trust the figures`),
            ...facts.warnings.map((warning) => remark(warning)),
          ),
        ]
      : [];
  const charts = make(
    "div",
    { class: "columns" },
    ...activities("cpu", "CPU time by kind", false),
    ...activities("elapsed", "Time off the CPU, by reason", true),
    ...busiestThreads(),
    eventTotals(),
    ...heaviest(),
  );
  return [
    keepScroll(make("div", { class: "sheet" }, findings(), ...warnings, totals(), charts, aboutTheRun()), "overview"),
  ];
}
