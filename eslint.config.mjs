import { createRequire } from "node:module";

// `cargo xtask test` keeps the packages in its cache, and names that in NODE_PATH.
const js = createRequire(import.meta.url)("@eslint/js");

export default [
  js.configs.recommended,
  // The type checker knows the browser's globals.
  { files: ["observer-report/page/**/*.js"], rules: { "no-undef": "off" } },
  {
    files: ["tests/page/*.mjs"],
    languageOptions: { globals: { console: "readonly", performance: "readonly", process: "readonly" } },
  },
];
