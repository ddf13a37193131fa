// How long a page takes from an input until it has been painted, for the benchmark.

import { report } from "./reader.mjs";

/** Gives the milliseconds from the event of this type that `act` causes. */
async function timed({ page }, type, act) {
  await page.evaluate((type) => {
    globalThis.painted = new Promise((done) => {
      const start = () => {
        const began = performance.now();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
      };
      addEventListener(type, start, { once: true, capture: true });
    });
  }, type);
  await act();
  return Math.round(await page.evaluate(() => globalThis.painted));
}

export async function redraws(reader) {
  const [strip, times] = [await reader.find("#strip canvas"), { zoom: [], search: [], range: {} }];
  await reader.tab("Flame graph");
  for (let level = 1; level < 10; level++) {
    const { x, y, height } = await reader.find("main canvas");
    times.zoom.push(await timed(reader, "pointerup", () => reader.clickAt(x + 9, y + height - 9 - 16 * level)));
    await reader.page.focus("main canvas");
    times.zoom.push(await timed(reader, "keydown", () => reader.press("Escape")));
  }
  await reader.page.focus("#search");
  for (const key of "h2.mvstore") times.search.push(await timed(reader, "input", () => reader.press(key)));
  await reader.click("#reset");
  for (const view of ["Overview", "Tree", "Functions", "Threads", "Timeline", "Source", "Flame graph"]) {
    await reader.tab(view);
    times.range[view] = [];
    // Each range is new, and has nearly all samples.
    for (let round = 1; round < 8; round++) {
      const [from, to] = [strip.x + 3 * round + view.length, strip.x + strip.width - 3 * round].map((x) => [
        x,
        strip.y + 30,
      ]);
      times.range[view].push(await timed(reader, "pointerup", () => reader.drag(from, to)));
    }
  }
  report("ZOOM_MS", times.zoom);
  report("SEARCH_MS", times.search);
  report("RANGE_MS", times.range);
}
