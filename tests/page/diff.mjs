// The page of `jvmscope diff`.

import assert from "node:assert/strict";

import { report } from "./reader.mjs";

/** Each of `functions` is searched for at each choice of widths. */
export async function comparison(reader, ...functions) {
  report("FINDINGS", await reader.texts("aside li"));
  for (const widths of ["after", "before", "both"]) {
    await reader.choose('[data-key="Widths"]', widths);
    const found = [];
    for (const name of functions) {
      await reader.fill("#search", name);
      found.push((await reader.texts("#matched")).length === 1);
    }
    report(`FOUND_${widths.toUpperCase()}`, found);
  }
  for (const name of functions) {
    await reader.fill("#search", name, "Enter");
    await reader.fill("#search", "");
    await reader.page.focus("main canvas");
    await reader.press("Enter");
    assert(name.includes(await reader.text(".crumbs > :last-child")));
    // The zoomed frame lies on its caller, and its end has no text.
    const colour = (canvas) => [
      ...canvas.getContext("2d").getImageData(canvas.width - 9, canvas.height - 25, 1, 1).data,
    ];
    const [red, , blue] = await reader.page.$eval("main canvas", colour);
    report("COLOUR", red > blue ? "red" : "blue");
    await reader.click("main button", "Reset zoom");
  }
  await reader.tab("Functions");
  report("ROWS", await reader.allRows());
  report("MARKUP", await reader.markup());
  await reader.fill("#search", "no such function");
  assert.match(await reader.text("main"), /No function here matches/);
}
