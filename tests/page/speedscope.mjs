// Opens files in speedscope itself, and prints each stack of what it then exports: the file, the frames and the weight.
//
// node speedscope.mjs FOLDER OF SPEEDSCOPE FILE...

import { readFileSync } from "node:fs";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";

import { launchChromium } from "./chromium.mjs";

const [speedscope, ...files] = process.argv.slice(2);
const browser = await launchChromium();
for (const file of files) {
  const page = await browser.newPage();
  page.setDefaultTimeout(120_000);
  page.on("dialog", (dialog) => {
    throw new Error(`${file}: ${dialog.message()}`);
  });
  await page.goto(pathToFileURL(`${speedscope}/dist/release/index.html`).href);
  await page.locator("input[type=file]").first().setInputFiles(file);
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText(/Export$/).dispatchEvent("click")]);
  const { shared, profiles } = JSON.parse(readFileSync(await download.path(), "utf8"));
  for (const { samples, weights } of profiles) {
    samples.forEach((stack, at) => console.log(basename(file), stack.map((frame) => shared.frames[frame].name).join(";"), weights[at]));
  }
  await page.close();
}
await browser.close();
