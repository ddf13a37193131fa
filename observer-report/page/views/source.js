// One function's source, line by line.

import { facts, frames } from "../model/data.js";
import { byPlace } from "../model/places.js";
import { measure } from "../model/state.js";
import { bar, remark } from "../ui/dom.js";
import { memo } from "../ui/memo.js";
import { sourceTokens } from "../ui/syntax.js";
import { whyEmpty } from "./columns.js";
import { NOT_KEPT, listing, subject } from "./listing.js";

export function sourceView() {
  const { entry, functionIndex, chooser } = subject(true);
  if (entry < 0) return [whyEmpty("function with lines", false)];
  if (functionIndex < 0) return [bar(chooser), remark("This entry stands for many functions. Expert mode shows them.")];
  const sumsBy = memo(
    (/** @type {import("../model/data.js").Measure} */ by) => [by],
    (by) => byPlace(by, functionIndex, false, (frame) => Math.max(frames.line[frame], 0)),
  );
  const source = facts.details[functionIndex]?.source;
  const [first, texts] = [source?.first ?? 0, source?.text ?? []];
  const [tokens, numbers] = [
    sourceTokens(texts),
    new Set([...texts.map((_, at) => first + at), ...sumsBy(measure()).keys()]),
  ];
  const lines = [...numbers]
    .sort((a, b) => a - b)
    .map((line) => ({
      place: line,
      label: String(line || "?"),
      text: texts[line - first] ?? "",
      tokens: () => tokens[line - first] ?? [],
    }));
  let lack = "";
  if (!facts.details[functionIndex]) lack = NOT_KEPT;
  else if (!source) lack = "It has no line numbers.";
  else if (!source.text) lack = `${source.path} was not found. Name its folder or jar with --source-path.`;
  const body =
    lines.length > 0
      ? listing("Source", String(functionIndex), lines, ["Line", source?.path ?? ""], sumsBy)
      : [whyEmpty("sample", false)];
  return [bar(chooser), ...(lack ? [remark(lack)] : []), ...body];
}
