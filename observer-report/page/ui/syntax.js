// Colours for source code and for instructions. It is rough, and never changes the text.

import { make } from "./dom.js";

/** @typedef {[kind: string, text: string][]} Tokens */

const KEYWORDS = new Set(
  `abstract assert auto bool boolean break byte case catch char class const constexpr continue def default delete do double else enum
  extends extern false final finally float for fun goto if implements import in inline instanceof int interface is long namespace native
  new null nullptr object override package private protected public record return short signed sizeof static struct super switch
  synchronized template this throw throws true try typedef typename unsigned using val var virtual void volatile when while yield`.split(
    /\s+/,
  ),
);

const SOURCE =
  /(?<comment>\/\/.*|\/\*[^]*?(?:\*\/|$))|(?<string>"""[^]*?"""|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')|(?<number>\b\d[\w.]*)|(?<type>@\w+|\b[A-Z]\w*)|(?<word>\w+)|\n|[^\w\n"'/@]+|./g;
const INSTRUCTION =
  /(?<keyword>^(?:lock |rep\w* )?\S+)|(?<comment>;.*)|(?<number>-?\b\d\w*)|(?<type>\b(?:[re]?[a-d]x|[a-d][lh]|[re]?[sd]il?|[re]?[sb]pl?|r\d+[dwb]?|[xyz]mm\d+|k\d)\b)|[\w$]+|./g;

/** @param {RegExpExecArray} match */
function kindOf({ groups = {} }) {
  if (groups.word) return KEYWORDS.has(groups.word) ? "keyword" : "";
  return Object.keys(groups).find((kind) => groups[kind] !== undefined) ?? "";
}

/**
 * Takes all lines at once, since a comment may span several.
 * @param {string[]} lines
 */
export function sourceTokens(lines) {
  /** @type {Tokens[]} */
  const all = [[]];
  for (const match of lines.join("\n").matchAll(SOURCE)) {
    match[0].split("\n").forEach((text, at) => {
      if (at > 0) all.push([]);
      all[all.length - 1].push([kindOf(match), text]);
    });
  }
  return all;
}

/** @type {(text: string) => Tokens} */
export const instructionTokens = (text) => Array.from(text.matchAll(INSTRUCTION), (match) => [kindOf(match), match[0]]);

/** @param {Tokens} tokens */
export const coloured = (tokens) =>
  make(
    "code",
    { title: tokens.map(([, text]) => text).join("") },
    ...tokens.map(([kind, text]) => (kind ? make("span", { class: kind }, text) : text)),
  );
