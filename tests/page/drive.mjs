// Drives a page in a browser. A job prints what it saw as facts, or fails.
//
// [BROWSER=firefox] node drive.mjs PAGE.html JOB [ARGUMENT...]

import { pathToFileURL } from "node:url";

import { launchBrowser } from "./browser.mjs";
import { comparison } from "./diff.mjs";
import { incident } from "./incident.mjs";
import { Reader, report } from "./reader.mjs";
import { redraws } from "./timing.mjs";
import { callTrees, everyView, manyThreads, sumsInRanges } from "./views.mjs";

const JOBS = {
  views: everyView,
  calls: callTrees,
  ranges: sumsInRanges,
  threads: manyThreads,
  incident,
  diff: comparison,
  time: redraws,
};
const [file, job, ...rest] = process.argv.slice(2);

const browser = await launchBrowser(process.env.BROWSER);
try {
  const began = performance.now();
  const reader = await Reader.open(browser, pathToFileURL(file).href);
  report("OPENED_MS", Math.round(performance.now() - began));
  await JOBS[job](reader, ...rest);
} finally {
  await browser.close();
}
