// The list of pauses, compilations, lock waits and long calls.

import { facts } from "../model/data.js";
import { allEvents, chosenEvents } from "../model/events.js";
import { change, isSearching, state } from "../model/state.js";
import { choice, make, swatch, threadName } from "../ui/dom.js";
import { grid } from "../ui/grid.js";
import { memo } from "../ui/memo.js";
import { matching } from "../ui/search.js";
import { millis, seconds, whyEmpty } from "./columns.js";
import { selectEvent } from "./event_marks.js";

/** @import { TimedEvent } from "../model/events.js" */

/** Many events share a label, so the search looks at each label once. */
const labels = memo(
  () => [],
  () => {
    const places = new Map();
    const ofEvents = allEvents().map(
      ({ kind, label }) => places.get(`${kind} ${label}`) ?? places.set(`${kind} ${label}`, places.size).size - 1,
    );
    return { ofEvents, all: [...places.keys()] };
  },
);

/** @type {import("../ui/table.js").Column<TimedEvent>[]} */
const COLUMNS = [
  { title: "ms", kind: "number", value: ({ duration }) => duration, show: ({ duration }) => millis(duration) },
  { title: "At s", kind: "number", value: ({ time }) => time, show: ({ time }) => seconds(time) },
  {
    title: "Thread",
    kind: "short",
    value: ({ thread }) => facts.threads[thread].name,
    show: ({ thread }) => threadName(facts.threads[thread].name),
  },
  {
    title: "What",
    value: ({ kind, label }) => kind + label,
    show: ({ kind, label }) => make("span", { title: label }, swatch(`event-${kind}`), `${kind} ${label}`),
  },
];

export function eventsPane() {
  const byKind = Map.groupBy(chosenEvents(), ({ kind }) => kind);
  const kinds = facts.spanKinds.filter(({ word, count }) => count !== null || byKind.has(word) || word === state.kind);
  const options = kinds.map(
    ({ word, name }) => /** @type {[string, string]} */ ([word, `${name} (${byKind.get(word)?.length ?? 0})`]),
  );
  const controls = [
    choice("Kind", [["", `all (${chosenEvents().length})`], ...options], state.kind, (kind) => change({ kind })),
  ];
  const ofKind = state.kind === "" ? chosenEvents() : (byKind.get(state.kind) ?? []);
  const [found, ofEvents] = isSearching() ? [matching(state.search, labels().all), labels().ofEvents] : [];
  const rows = found && ofEvents ? ofKind.filter(({ id }) => found[ofEvents[id]]) : ofKind;
  if (rows.length === 0) return { controls, body: [whyEmpty("event", ofKind.length > 0)] };
  /** @param {TimedEvent} event */
  const isSelected = ({ id }) => String(id) === state.event;
  const list = grid({
    name: "Events",
    contents: [state.kind, state.search, state.from, state.to, state.thread].join(),
    rows,
    columns: COLUMNS,
    sorts: true,
    isFirst: isSelected,
    rowClass: (event) => (isSelected(event) ? "chosen" : ""),
    onChoose: selectEvent,
    onMove: (event) => selectEvent(event, "events"),
  });
  return { controls, body: [list] };
}
