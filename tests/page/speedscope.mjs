// Opens files in speedscope itself, and prints each stack of what it then exports: the file, the frames and the weight.
//
// node speedscope.mjs FOLDER OF SPEEDSCOPE FILE...

import { basename } from "node:path";
import { pathToFileURL } from "node:url";

import { launchBrowser } from "./browser.mjs";

// A profile has either samples, or events that open and close frames.
function weighedStacks({ samples, weights, events }) {
  if (samples) return samples.map((stack, at) => [stack, weights[at]]);
  const open = [];
  return events.flatMap(({ type, frame, at }, position) => {
    if (type === "O") open.push(frame);
    else open.pop();
    const weight = (events[position + 1]?.at ?? at) - at;
    return weight > 0 ? [[[...open], weight]] : [];
  });
}

// Takes the file that a click would download.
const exported = (button) =>
  new Promise((done) => {
    URL.createObjectURL = (blob) => [done(blob.text()), "data:,"][1];
    button.click();
  });

const [speedscope, ...files] = process.argv.slice(2);
const browser = await launchBrowser();
for (const file of files) {
  const page = await browser.newPage();
  // It draws with WebGL, which is slow in software.
  await page.setViewport({ width: 400, height: 200 });
  page.setDefaultTimeout(120_000);
  page.on("dialog", (dialog) => {
    throw new Error(`${file}: ${dialog.message()}`);
  });
  await page.goto(pathToFileURL(`${speedscope}/dist/release/index.html`).href);
  await (await page.waitForSelector("input[type=file]")).uploadFile(file);
  const exporter = await page.waitForSelector("::-p-text(Export)");
  const { shared, profiles } = JSON.parse(await exporter.evaluate(exported));
  for (const [stack, weight] of profiles.flatMap(weighedStacks)) {
    console.log(basename(file), stack.map((frame) => shared.frames[frame].name).join(";"), weight);
  }
  await page.close();
}
await browser.close();
