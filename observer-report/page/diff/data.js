// The data of `jvmscope diff`'s page, which `src/diff/page.rs` writes, and what the reader has chosen.

import { inflate } from "../ui/packed.js";
import { urlState } from "../ui/url.js";

/**
 * @typedef {{name: string, kind: string, before: number, after: number, change: number, significant: boolean}} Row
 *
 * @typedef {object} Comparison
 * @property {string[]} introduction
 * @property {string} basis what counts for a function
 * @property {string} noFindings
 * @property {{findings: string[], note: string | null, warnings: string[], functions: Row[]}} summary
 * @property {string} unit
 * @property {number} divisor how much of a value makes one of the unit
 * @property {string[]} names
 * @property {[parent: number, name: number, before: number, after: number][]} nodes with their totals; the first is the root
 */

/** @type {Comparison} */
export const comparison = await new Response(await inflate()).json();

export const { state, change, onChange } = urlState({ view: "flame", search: "", widths: "both", zoom: "" });

/** @param {number} value */
export const figure = (value) => (value / comparison.divisor).toFixed(comparison.divisor > 1 ? 2 : 0);

/** @type {(before: number, after: number) => string} */
export function relative(before, after) {
  if (before === 0 || after === 0) return after > 0 ? "new" : "gone";
  return `${after < before ? "−" : "+"}${(100 * Math.abs(after / before - 1)).toFixed(0)}%`;
}
