// Which names a search means. It takes the command line's spellings, and else a regular expression.

import { action, remark } from "./dom.js";

/** @type {WeakMap<string[], string[]>} */
const plainNames = new WeakMap();

/** @param {string} text */
const plain = (text) => text.toLowerCase().replace(/::|\//g, ".");

/** @param {string} search */
function asExpression(search) {
  const pattern = search.replace(/^\/(.+)\/$/, "$1").replace(/\\.|\[[^\]]*\]|::|\/|\$(?=[\w$])/g, (part) => {
    if (part === "::" || part === "/") return "(?:::|[./])";
    return part === "$" ? "\\$" : part;
  });
  try {
    return new RegExp(pattern, "i");
  } catch {
    return undefined;
  }
}

/** @type {(search: string, names: string[]) => Uint8Array} */
function byExpression(search, names) {
  const expression = asExpression(search);
  // The end of a method's name is before its parameters too.
  return Uint8Array.from(names, (name) =>
    Number(expression !== undefined && (expression.test(name) || expression.test(name.split("(")[0]))),
  );
}

/** @type {(search: string, names: string[]) => Uint8Array} */
function byParts(search, names) {
  const [parts, known] = [plain(search).split("*"), plainNames.get(names) ?? names.map(plain)];
  plainNames.set(names, known);
  return Uint8Array.from(known, (name) => {
    let from = 0;
    for (const part of parts) {
      const at = name.indexOf(part, from);
      if (at < 0) return 0;
      from = at + part.length;
    }
    return 1;
  });
}

/**
 * Gives 1 for each name that matches. A star stands for any text.
 * @type {(search: string, names: string[]) => Uint8Array}
 */
export function matching(text, names) {
  const [search, found] = [text.trim(), byParts(text.trim(), names)];
  // A star or a dot alone is far more often a wildcard or a package's.
  return found.includes(1) || !/[|^$\\[(+?{]|\.\*|^\/.+\/$/.test(search) ? found : byExpression(search, names);
}

/** @type {(search: string, noun: string, onClear: () => void) => HTMLElement} */
export const nothingMatches = (search, noun, onClear) =>
  remark(`No ${noun} here matches the search “${search}”. `, action("Clear the search", onClear));
