// The panel beside every view, which shows whatever is selected: an event, a sample or a function.

import { allEvents } from "../model/events.js";
import { UNSELECTED, change, state, titleIn } from "../model/state.js";
import { selectedEntry } from "../model/sums.js";
import { button, make, remark } from "../ui/dom.js";
import { keepScroll } from "../ui/shell.js";
import { functionDetails } from "./function_details.js";
import { selectedSample } from "./sample_marks.js";
import { eventDetails, sampleDetails } from "./stack_details.js";

export const hasSelection = () => state.event !== "" || state.sample !== "" || state.function !== "";

function contents() {
  const [event, sample] = [state.event === "" ? undefined : allEvents()[Number(state.event)], selectedSample()];
  if (event) return eventDetails(event);
  if (sample) return sampleDetails(sample.by, sample.sample);
  if (selectedEntry() >= 0) return functionDetails(selectedEntry());
  if (state.function !== "") return [make("h2", {}, titleIn(state.function)), remark("This mode does not show it.")];
  return [
    remark("Choose a function, a frame, a sample or a pause, and its details appear here."),
    remark("Drag in the strip above to see a part of the run. The address of this page keeps all that you choose."),
  ];
}

export function details() {
  const close = button({ class: "link close", "aria-label": "Select nothing" }, () => change(UNSELECTED), "✕");
  const sheet = make("div", { class: "sheet" }, ...(hasSelection() ? [close] : []), ...contents());
  return [keepScroll(sheet, `details ${[state.event, state.sample, state.function]}`)];
}
