import { createRequire } from "node:module";

// `cargo xtask test` keeps the packages in its cache, and names that in NODE_PATH.
const js = createRequire(import.meta.url)("@eslint/js");

// The tests run in Node.js, and send some of their functions to the browser.
const GLOBALS = `console performance process setTimeout URL URLSearchParams
  addEventListener document Event getComputedStyle history location OffscreenCanvas requestAnimationFrame`.split(/\s+/);

export default [
  js.configs.recommended,
  // The type checker knows the browser's globals.
  { files: ["observer-report/page/**/*.js"], rules: { "no-undef": "off" } },
  {
    files: ["tests/page/*.mjs"],
    languageOptions: { globals: Object.fromEntries(GLOBALS.map((name) => [name, "readonly"])) },
  },
];
