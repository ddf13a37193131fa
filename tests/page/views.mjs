// Jobs that go through a page's views, and print what they show.

import assert from "node:assert/strict";

import { report } from "./reader.mjs";

const NONSENSE = ["-1", "1e99", "NaN", "cpu 1e9", "<b>\n<img src=x>", "__proto__", "("];
const PARAMETERS =
  "measure mode from to thread search zoom focus hide drop event sample function code colour app open lane kind call path".split(
    " ",
  );

const optionsOf = (reader, list) =>
  reader.page.$eval(list, (select) =>
    select.disabled ? [select.value] : [...select.options].map(({ value }) => value),
  );

/** With a folder, it saves a screenshot of each view there. */
export async function everyView(reader, folder) {
  const views = await reader.texts("[role=tab]");
  for (const mode of (await optionsOf(reader, "#mode")).reverse()) {
    await reader.choose("#mode", mode);
    await reader.tab("Functions");
    report(`FUNCTIONS_${mode}`, await reader.allRows());
    await reader.click("main tbody tr");
    for (const view of views) {
      await reader.tab(view);
      report(`PARTS_${view}`, (await reader.texts("main tbody tr, main canvas")).length);
      report("MARKUP", await reader.markup());
      if (folder)
        await reader.page.screenshot({ path: `${folder}/${view}-${mode}.png`.toLowerCase().replace(" ", "-") });
    }
  }
  await reader.tab("Functions");
  await reader.click("th button", "Total ms");
  report(
    "BY_TOTAL",
    (await reader.allRows()).map((row) => Number(row[2])),
  );
  await reader.tab("Threads");
  report("THREADS", await reader.allRows());
  report("ALL", await reader.text("#selected"));
  await reader.click("main tbody tr");
  report("ONE_THREAD", await reader.text("#selected"));
  await reader.click("#reset");

  await reader.fill("#search", "no such function");
  for (const view of views) {
    await reader.tab(view);
    assert.match(await reader.text("main"), /matches the search “no such function”/, view);
  }
  await reader.click("main button", "Clear the search");
  assert.equal(await reader.value("#search"), "");

  // A link may have been mangled on its way.
  const names = await reader.page.$$eval("[role=tab]", (tabs) =>
    tabs.map((tab) => tab.dataset.key.slice("tab ".length)),
  );
  for (const [at, view] of [...names, "timeline&pane=events", "timeline&pane=heat"].entries()) {
    for (const step of [1, 2]) {
      const parameters = PARAMETERS.map((name, place) => [
        name,
        NONSENSE[(at + place * step) % NONSENSE.length],
      ]).filter((_, place) => place % step === 0);
      await reader.page.evaluate((hash) => (location.hash = hash), `view=${view}&${new URLSearchParams(parameters)}`);
      await reader.settle();
      report("MARKUP", await reader.markup());
    }
  }
}

export async function callTrees(reader) {
  await reader.tab("Calls");
  report("VALUES", await reader.texts("main .values"));
  for (const name of ["Detect cycles", "Largest elapsed path", "Largest CPU path"]) {
    await reader.click("main button", name);
    report(
      name.toUpperCase().replaceAll(" ", "_"),
      (await reader.cells("main section tbody tr")).map((row) => row.at(-1)),
    );
  }
  report("MARKUP", await reader.markup());
}

/** Each range is `FROM,TO`, in seconds. */
export async function sumsInRanges(reader, ...ranges) {
  for (const range of ranges) {
    for (const [at, box] of ["#from", "#to"].entries()) await reader.fill(box, range.split(",")[at], "Enter");
    await reader.tab("Overview");
    const spans = await reader.cells('[aria-label^="Pauses"] tbody tr');
    await reader.tab("Functions");
    report("RANGE", {
      from: await reader.value("#from"),
      to: await reader.value("#to"),
      spans,
      functions: await reader.allRows(),
    });
    await reader.click("#reset");
  }
}

export async function manyThreads(reader) {
  await reader.tab("Timeline");
  report("POOLS", await reader.texts(".labels button"));
  await reader.click(".labels button", "Thread-*");
  await reader.page.$eval("main .scrolling", (lanes) => lanes.scrollTo(0, lanes.scrollHeight / 2));
  await reader.settle();
  report("HALFWAY", await reader.texts(".labels button"));
}
