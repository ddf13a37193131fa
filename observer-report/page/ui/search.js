// Which names a search means. It takes the command line's spellings, and else a regular expression.

import { action, remark } from "./dom.js";

/** @type {WeakMap<string[], string[]>} */
const plainNames = new WeakMap();

/** @param {string} text */
const plain = (text) => text.toLowerCase().replace(/::|[/$]/g, ".");

/** @param {string} search */
function asExpression(search) {
  // A star or a dot alone is far more often a wildcard or a package's.
  if (!/[|^$\\[(+?{]|\.\*|^\/.+\/$/.test(search)) return undefined;
  try {
    return new RegExp(search.replace(/^\/(.+)\/$/, "$1"), "i");
  } catch {
    return undefined;
  }
}

/**
 * Gives 1 for each name that matches. A star stands for any text.
 * @type {(search: string, names: string[]) => Uint8Array}
 */
export function matching(search, names) {
  const [parts, known] = [plain(search.trim()).split("*"), plainNames.get(names) ?? names.map(plain)];
  plainNames.set(names, known);
  /** @param {string} name */
  const hasParts = (name) => {
    let from = 0;
    for (const part of parts) {
      const at = name.indexOf(part, from);
      if (at < 0) return 0;
      from = at + part.length;
    }
    return 1;
  };
  const found = Uint8Array.from(known, hasParts);
  const expression = found.includes(1) ? undefined : asExpression(search.trim());
  return expression ? Uint8Array.from(names, (name) => Number(expression.test(name))) : found;
}

/** @type {(search: string, noun: string, onClear: () => void) => HTMLElement} */
export const nothingMatches = (search, noun, onClear) =>
  remark(`No ${noun} here matches the search “${search}”. `, action("Clear the search", onClear));
