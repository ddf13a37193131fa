// Drives a page through every view and mode in Chromium, and prints what it saw as facts.
//
// node drive.mjs PAGE.html [FOLDER FOR SCREENSHOTS | --time | --calls | --diff | --ranges FROM,TO...]

import { pathToFileURL } from "node:url";

import { launchChromium } from "./chromium.mjs";

const [file, extra, ...ranges] = process.argv.slice(2);
const report = (name, value) => console.log(name, typeof value === "string" ? value : JSON.stringify(value));

const browser = await launchChromium();
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
page.on("console", (message) => report("PROBLEM", message.text()));
page.on("pageerror", (error) => report("PROBLEM", error.message));
page.on("dialog", (dialog) => report("PROBLEM", `a dialog: ${dialog.message()}`));
page.on(
  "request",
  (request) =>
    request.url().startsWith("data:") ||
    request.isNavigationRequest() ||
    report("PROBLEM", `a request: ${request.url()}`),
);

const tab = (name) => page.getByRole("tab", { name }).click();
const press = (name) => page.locator("main").getByRole("button", { name }).first().click();
const cells = (selector) =>
  page.locator(selector).evaluateAll((rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
const shoot = (name) => extra && page.screenshot({ path: `${extra}/${name}.png` });
const selected = () => page.locator("#selected").textContent();

async function everyViewAndMode() {
  const views = await page.getByRole("tab").allTextContents();
  const modes = (await page.locator("#mode").isDisabled()) ? [] : ["machine", "expert", "user"];
  for (const mode of modes.length > 0 ? modes : [""]) {
    if (mode) await page.selectOption("#mode", { label: mode });
    for (const view of views) {
      await tab(view);
      report(`ROWS_${view}`, await page.locator("main tbody tr").count());
      report("MARKUP", await page.locator("main img, main script, main b").count());
      await shoot(`${view}-${mode}`.toLowerCase());
    }
    await tab("Functions");
    report(`FUNCTIONS_${mode}`, await cells("main > section:last-child tbody tr"));
  }
  await tab("Threads");
  report("THREADS", await cells("main tbody tr"));
}

async function controls() {
  report("ALL", await selected());
  await page.locator("main tbody button").first().click();
  report("ONE_THREAD", await selected());
  await page.click("#reset");
  await tab("Timeline");
  await page.locator("canvas").press("+");
  report("HALF_THE_TIME", await selected());
  await page.click("#reset");

  await tab("Functions");
  await page.locator("main > section:last-child").getByRole("button", { name: "Total ms" }).click();
  report(
    "BY_TOTAL",
    (await cells("main > section:last-child tbody tr")).map((row) => Number(row[2])),
  );
  await page.keyboard.press("/");
  await page.keyboard.type("no such function");
  report("NOT_FOUND", await page.locator("main > section:last-child tbody tr").count());
  await page.click("#reset");

  // By keyboard alone: to the next tab, and into the flame graph.
  await page.getByRole("tab", { name: "Functions" }).press("ArrowRight");
  await page.locator(".flames button").first().focus();
  await page.keyboard.press("ArrowDown");
  await page.keyboard.press("Enter");
  report(
    "ZOOMED",
    await page.locator(".flames button:focus").evaluate((flame) => `${flame.style.width} ${flame.style.top}`),
  );
  await page.keyboard.press("Escape");
  await page.click("#theme");
  report(
    "DARK",
    await page
      .locator("body")
      .evaluate((body) => body.ownerDocument.defaultView.getComputedStyle(body).backgroundColor),
  );
  await shoot("tree-dark");
  await page.click("#theme");
}

async function pauseToCaller() {
  await tab("Timeline");
  await page.fill("#search", "System.gc");
  await press("System.gc");
  report("GC_CALLERS", await page.locator("#details li").allTextContents());
  await page.click("#reset");
}

async function callTrees() {
  await tab("Calls");
  for (const name of ["Detect cycles", "Largest elapsed path", "Largest CPU path"]) {
    await press(name);
    report(
      name.toUpperCase().replaceAll(" ", "_"),
      (await cells("main > section:first-of-type tbody tr")).map((row) => row.at(-1)),
    );
  }
}

async function sumsInRanges() {
  for (const range of ranges) {
    await page.click("#reset");
    for (const [at, box] of ["#from", "#to"].entries()) {
      await page.fill(box, range.split(",")[at]);
      await page.press(box, "Enter");
    }
    await tab("Overview");
    const spans = await cells("main .columns section:last-child tbody tr");
    await tab("Functions");
    const [from, to] = [await page.inputValue("#from"), await page.inputValue("#to")];
    report("RANGE", { from, to, spans, functions: await cells("main > section:last-child tbody tr") });
  }
}

async function comparison() {
  const frames = () =>
    page
      .locator(".flames button")
      .evaluateAll((all) => all.map((frame) => [frame.title, globalThis.getComputedStyle(frame).backgroundColor]));
  report("FINDINGS", await page.locator("main li").allTextContents());
  report("ROWS", await cells("main tbody tr"));
  report("MARKUP", await page.locator("main img, main script, main b").count());
  for (const label of ["After", "Before", "Both runs"]) {
    await page.selectOption("#widths", { label });
    report(`FRAMES_${label.split(" ")[0].toUpperCase()}`, await frames());
  }
  if (ranges.length > 0) await page.screenshot({ path: ranges[0], fullPage: true });
  await page.locator(".flames button").last().click();
  report("ZOOMED", await page.evaluate("document.activeElement.style.width"));
  await page.fill("#search", "no such function");
  report("NOT_FOUND", await page.locator("main tbody tr").count());
}

const began = performance.now();
await page.goto(pathToFileURL(file).href);
await page.waitForSelector("main table");
report("OPENED_MS", Math.round(performance.now() - began));
if (extra === "--ranges") {
  await sumsInRanges();
} else if (extra === "--diff") {
  await comparison();
} else if (extra === "--calls") {
  await tab("Calls");
  report("VALUES", await page.locator("main .values").allTextContents());
  report("MARKUP", await page.locator("main img, main script, main b").count());
} else if (extra !== "--time") {
  await everyViewAndMode();
  await controls();
  await ((await page.getByRole("tab", { name: "Calls" }).count()) > 0 ? callTrees() : pauseToCaller());
}
await browser.close();
