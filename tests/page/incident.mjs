// A user's jobs on a profile of `Incident.java`, each from start to end. The figures are checked against `jvmscope report`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { Reader, report } from "./reader.mjs";

const [PRICE, MIX, WALK] = ["Incident.price(long)", "Incident.mix(long)", "Incident.walk(int)"];
const FIELDS = {
  cpu: "cpu_ns",
  elapsed: "elapsed_ns",
  alloc: "bytes",
  lock: "elapsed_ns",
  holder: "elapsed_ns",
  exceptions: "exceptions",
};

let recording;
const run = (options) =>
  execFileSync(process.env.JVMSCOPE_BINARY, ["report", recording, ...options.trim().split(" ")], {
    encoding: "utf8",
    stdio: "pipe",
    maxBuffer: 1 << 28,
  });
const json = (options) => JSON.parse(run(`--json ${options}`));
const functionNamed = (name, options = "") =>
  json(`--view functions --by cpu ${options}`).functions.find((row) => row.name === name);

/** The amount in a text, such as `12 samples, 3.4 ms`. */
const amountIn = (text) => Number(/([\d.]+) (?:ms|MB|throws)/.exec(text)?.[1] ?? text);

function assertNear(shown, amount, divisor = 1e6) {
  assert(Math.abs(amountIn(shown) - amount / divisor) < 0.11, `“${shown}” is not ${amount / divisor}`);
}

async function assertRelatives(reader, { callers, callees }) {
  for (const [list, wanted] of [
    ["Callers", callers],
    ["Callees", callees],
  ]) {
    const shown = await reader.cells(`aside [aria-label="${list}"] tbody tr`);
    assert.equal(shown.length, Math.min(wanted.filter(({ cpu_ns }) => cpu_ns > 0).length, 7), list);
    for (const [amount, , name] of shown) assertNear(amount, wanted.find((row) => row.name === name).cpu_ns);
  }
}

/** Hovers over the flame graph's frame at this level, counted from the bottom, and this share of the width. */
async function flameAt(reader, level, share) {
  const { x, y, width, height } = await reader.find("main canvas");
  const point = [x + share * width, y + height - 9 - 16 * level];
  return { point, tip: await reader.hover(...point) };
}

async function followAFinding(reader) {
  assert.deepEqual(await reader.texts(".findings li"), json("").findings);
  await reader.click(".findings a", "is the busiest function");
  const busiest = functionNamed(await reader.text("aside .subject"));
  assert(json("").findings.some((finding) => finding.startsWith(`${busiest.name} is the busiest`)));
  await reader.assertInSight("main .chosen", busiest.name);
  const [self, total] = await reader.texts("#figures div");
  assertNear(self, busiest.own_cpu_ns);
  assertNear(total, busiest.cpu_ns);
  await assertRelatives(reader, busiest);
  await reader.back();
  await reader.click(".findings a", "The program allocated");
  assert.deepEqual(
    [await reader.value("#measure"), await reader.text("aside .subject")],
    ["alloc", "Incident.render()"],
  );
  assert((await reader.pixels("main canvas", "found")) > 100);
}

async function switchMeasures(reader) {
  await reader.tab("Flame graph");
  assert.deepEqual(
    await reader.page.$$eval("#measure option", (all) => all.map(({ value }) => value)),
    Object.keys(FIELDS),
  );
  for (const [measure, field] of Object.entries(FIELDS)) {
    await reader.choose("#measure", measure);
    if (measure === "elapsed") {
      const idle = json("--view functions").functions.find(({ name }) => name === "<idle>");
      assertNear((await flameAt(reader, 0, 0.5)).tip[1], json("").elapsed_ns - idle.elapsed_ns);
      await reader.click("main button", "Idle threads");
    }
    assertNear(
      (await flameAt(reader, 0, 0.5)).tip[1],
      json(`--by ${measure}`)[field],
      field === "exceptions" ? 1 : 1e6,
    );
  }
}

async function searchAndZoom(reader) {
  await reader.tab("Flame graph");
  const [whole, price] = [json("--by cpu").cpu_ns, functionNamed(PRICE)];
  for (const search of [
    "Incident::price",
    "incident/PRICE",
    "Inc*.price(long)",
    "\\.pri(ce|ze)\\(",
    "Incident::price$|no/such",
  ]) {
    await reader.fill("#search", search);
    assert(Math.abs(parseFloat(await reader.text("#matched")) - (100 * price.cpu_ns) / whole) < 0.06, search);
    assert((await reader.pixels("main canvas", "found")) > 100, search);
  }
  // This one lies far above the top of the window.
  await reader.fill("#search", "Incident.leaf");
  assert((await reader.pixels("main canvas", "found")) > 100);
  await reader.press("Enter");
  assert.equal(await reader.text("aside .subject"), "Incident.leaf()");
  await reader.click("#reset");

  await reader.fill("#search", PRICE, "Enter");
  await reader.page.focus("main canvas");
  await reader.press("Enter");
  await reader.fill("#search", "");
  assert.equal(await reader.text(".crumbs > :last-child"), "Incident.price");
  const { tip } = await flameAt(reader, 1, 0.5);
  assert.equal(tip[0], PRICE);
  assertNear(tip[1], price.cpu_ns);
  assert((await reader.pixels("main canvas", "application")) > 1000);
  await reader.choose('[data-key="Colour by"]', "execution");
  assert.match((await flameAt(reader, 2, 0.01)).tip.join(), /Incident\.mix.*% inlined/);
  assert((await reader.pixels("main canvas", "inlined")) > 1000);
  await reader.clickAt(...(await flameAt(reader, 2, 0.01)).point);
  assert.equal(await reader.text(".crumbs > :last-child"), "Incident.mix");
  await reader.click("main button", "Reset zoom");
  assert.equal(await reader.text(".crumbs"), "All");

  await reader.click("main button", "Invert");
  const { x, y } = await reader.find("main canvas");
  const [heaviest] = json("--view functions --by cpu").functions;
  assertNear((await reader.hover(x + 5, y + 26))[1], heaviest.own_cpu_ns);
}

async function focusHideAndFold(reader) {
  const rows = async (name) => (await reader.allRows()).filter((row) => row.at(-1).endsWith(name));
  await reader.tab("Functions");
  await reader.fill("#search", WALK);
  await reader.click("main tbody tr");
  await reader.fill("#search", "");
  await reader.click("aside button", "Focus");
  assertNear((await flameAt(reader, 0, 0.5)).tip[1], functionNamed(WALK).cpu_ns);
  await reader.tab("Tree");
  assert.equal((await rows(WALK)).length, 121);
  await reader.page.focus(".grid");
  await reader.press("PageDown", "PageDown", "PageDown", "PageDown");
  const [name, cell] = [await reader.find(".cursor .squeezed"), await reader.find(".cursor td:last-child")];
  assert(name.isInSight && name.x - cell.x < 240, "a deep frame's name is out of sight");
  await reader.click("main button", "Fold recursion");
  assertNear((await rows(WALK)).map((row) => row[2]).join(), functionNamed(WALK).cpu_ns);
  await reader.click("aside button", "Hide");
  assert.deepEqual([(await rows(WALK)).length, (await rows("Incident.leaf()")).length], [0, 1]);
  await reader.click("#reset");
  await reader.click("aside button", "Drop");
  assertNear((await reader.texts("#figures div"))[1], 0);
  assertNear((await reader.allRows())[0][2], json("--by cpu").cpu_ns - functionNamed(WALK).cpu_ns);
}

async function chooseARange(reader) {
  const range = async () => [await reader.value("#from"), await reader.value("#to")];
  const { x, y, width } = await reader.find("#strip canvas");
  await reader.drag([x + 0.1 * width, y + 30], [x + 0.4 * width, y + 30]);
  const [[from, to], length] = [await range(), json("").duration_ns / 1e9];
  assert(Math.abs(from / length - 0.1) < 0.005 && Math.abs(to / length - 0.4) < 0.005, `${from} to ${to} of ${length}`);
  for (const measure of ["alloc", "lock", "cpu"]) {
    await reader.choose("#measure", measure);
    assertNear(await reader.text("#selected"), json(`--by ${measure} --from ${from}s --to ${to}s`)[FIELDS[measure]]);
  }
  for (const typed of [
    ["0.5", "1"],
    ["1.2", "1.4"],
    ["0.2", "0.4"],
  ]) {
    await reader.fill("#from", typed[0], "Tab");
    await reader.keyboard.type(typed[1]);
    await reader.press("Enter");
    assert.deepEqual(await range(), typed);
  }
  await reader.fill("#from", "1000", "Enter");
  assert.equal(await reader.value("#to"), "0.4");
  // The press that ends the typing is a click too.
  await reader.fill("#from", "0.3");
  await reader.tab("Tree");

  assert.deepEqual([await reader.text("[aria-selected=true]"), ...(await range())], ["Tree", "0.3", "0.4"]);
}

async function shareALink(reader) {
  const seen = async (reader) => [
    ...(await reader.texts("[aria-selected=true], #selected, .crumbs, #matched, aside .subject")),
    ...(await reader.page.$$eval("header input, header select", (all) => all.map(({ value }) => value))),
  ];
  await reader.tab("Flame graph");
  await reader.choose("#mode", "expert");
  await reader.choose("#thread", "pool http-nio-127.0.0.1-8080-exec-");
  await reader.fill("#from", "0.1", "Enter");
  await reader.fill("#search", "Incident");
  await reader.clickAt(...(await flameAt(reader, 3, 0.01)).point);
  const [before, link] = [await seen(reader), await reader.page.evaluate(() => location.href)];
  const colleague = await Reader.open(reader.page.browser(), link);
  assert.deepEqual(await seen(colleague), before);
  await colleague.page.close();
  await reader.page.bringToFront();
  await reader.page.reload();
  await reader.ready();
  assert.deepEqual(await seen(reader), before);
  await reader.back();
  assert.deepEqual([await reader.text(".crumbs"), await reader.value("#search")], ["All", "Incident"]);
  await reader.back();
  assert.deepEqual([await reader.value("#search"), await reader.value("#from")], ["", "0.1"]);
}

async function findALocksHolder(reader) {
  await reader.click(".findings a", "calls System.gc()");
  assert.equal((await reader.allRows()).length, json("").spans.find(({ kind }) => kind === "gc").count);
  await reader.fill("#search", "System.gc");
  await reader.click("main tbody tr");
  await reader.assertInSight("aside li", "Incident.main(String[]):");
  await reader.click("#reset");
  await reader.choose('[data-key="Kind"]', "lock");
  await reader.fill("#search", "Incident$Till");
  await reader.click("main tbody tr");
  await reader.assertInSight('aside [aria-label="Stack"] li', "Incident.checkout():");
  await reader.assertInSight('aside [aria-label="Holder"] strong', "auditor");
  assert.match(await reader.text('aside [aria-label="Holder"]'), /Incident\.audit\(/);

  await reader.click("aside button", "Zoom to it");
  await reader.fill("#search", "");
  await reader.click("main button", "Lanes");
  await reader.click(".labels button", "exec-*");
  assert((await reader.pixels("main canvas", "wait-lock")) > 10_000);
  const [lane, canvas] = [await reader.find(".labels button", "exec-2"), await reader.find("main canvas")];
  await reader.clickAt(canvas.x + canvas.width / 2, lane.y + 10);
  assert.match(await reader.text("aside"), /exec-2 at .*ms: lock.*Incident\.checkout.*Holder.*auditor/s);
}

async function browseThreads(reader) {
  await reader.tab("Timeline");
  assert.equal(
    (await reader.texts(".labels button")).filter((name) => name.includes("exec-")).join(),
    "▸http-nio-127.0.0.1-8080-exec-*24",
  );
  await reader.click(".labels button", "exec-*");
  const endIsInSight = (names) =>
    names.every(
      (name) =>
        Math.abs(name.getBoundingClientRect().right - name.parentNode.getBoundingClientRect().right) < 1 ||
        name.offsetWidth <= name.parentNode.offsetWidth,
    );
  assert(await reader.page.$$eval(".labels bdi", endIsInSight));
  const [lane, canvas] = [await reader.find(".labels button", "exec-1"), await reader.find("main canvas")];
  const [whole, { spans }] = [json(""), json("--view timeline")];
  const wait = spans.find(({ detail }) => detail === "Incident$Till");
  const share = (wait.time_ns - whole.time_ns + wait.duration_ns / 2) / whole.duration_ns;
  await reader.clickAt(canvas.x + share * canvas.width, lane.y + 10);
  await reader.assertInSight("aside h2", "exec-1 at");
  // The thread had not yet started there.
  await reader.clickAt(canvas.x + 1, lane.y + 10);
  assert.match(await reader.text("aside"), /^Choose a function/);

  await reader.click(".labels button", "exec-1");
  await reader.fill("#search", PRICE);
  assert((await reader.pixels("main canvas", "found")) > 100);
  await reader.click("main button", "Heat map");
  const map = await reader.find("main canvas");
  await reader.clickAt(map.x + 9, map.y + map.height - 3);
  assert.deepEqual([await reader.value("#from"), await reader.value("#to")], ["0.98", "1"]);
}

async function readTheCode(reader) {
  await reader.tab("Functions");
  await reader.click("main tbody tr", MIX);
  await reader.click("aside button", "Source");
  const [{ lines }] = json("--view source --by cpu --function Incident.mix").functions;
  const hottest = lines.reduce((a, b) => ((b.cpu_ns ?? 0) > (a.cpu_ns ?? 0) ? b : a));
  const [cells] = await reader.cells(".hottest");
  assert.equal(cells[4], String(hottest.line));
  assertNear(cells[0], hottest.own_cpu_ns);
  await reader.assertInSight(".hottest .keyword", "return");

  await reader.tab("Disassembly");
  const index = await reader.cells(".index tbody tr");
  assert.match(index[0][2], /^inlined in.*Incident\.price/);
  assert.deepEqual(
    index,
    index.toSorted((a, b) => b[0] - a[0]),
  );
  await reader.assertInSight(".hottest .keyword");
  await reader.click("main button", "Go to its host");
  const [{ listings }] = json("--view disassembly --by cpu --function Incident.price").functions;
  const ofMachineCode = listings.slice(1).flatMap(({ instructions }) => instructions.map(({ cpu_ns }) => cpu_ns ?? 0));
  const shown = amountIn((await reader.cells(".hottest"))[0][2]);
  assert(shown > 0 && ofMachineCode.some((amount) => Math.abs(amount / 1e6 - shown) < 0.11));

  await reader.tab("Functions");
  // A bridge method has the same title as the one that it calls.
  await reader.fill("#search", "Incident$Quote.get");
  for (const [at, row] of (await reader.allRows()).entries()) {
    await reader.click(`main tbody tr:nth-child(${at + 1})`);
    assert.equal(amountIn((await reader.texts("#figures div"))[0]), Number(row[0]));
  }
  assert.equal((await reader.allRows()).length, 2);
  for (const [mode, search] of [
    ["user", "<JVM>"],
    ["machine", "Incident.price"],
  ]) {
    await reader.choose("#mode", mode);
    await reader.fill("#search", search);
    await reader.click("main tbody tr");
    const wanted = functionNamed(await reader.text("aside .subject"), `--mode ${mode}`);
    assert(wanted.callers.length > 0 && wanted.name.startsWith(search));
    await assertRelatives(reader, wanted);
  }
}

async function useTheKeyboard(reader) {
  await reader.page.focus("#theme");
  await reader.press("Enter");
  assert.equal(await reader.page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(22, 24, 29)");
  await reader.page.focus("[aria-selected=true]");
  await reader.press("ArrowRight", "/");
  assert.equal(await reader.page.evaluate(() => document.activeElement.id), "search");
  await reader.page.focus("main canvas");
  assert((await reader.pixels("main canvas", "other")) > 1000);
  await reader.press("ArrowUp", "ArrowRight", "ArrowLeft", "Enter");
  assert.equal((await reader.texts(".crumbs button")).length, 2);

  await reader.press("Escape");
  assert.equal(await reader.text(".crumbs"), "All");

  await reader.tab("Timeline");
  await reader.page.focus("main .scrolling");
  await reader.press(".", "+");
  assert(Number(await reader.value("#from")) > 0 && /at [\d.]+ s/.test(await reader.text("aside h2")));
  await reader.press("Escape");

  const isHidden = () => {
    const { x, y, width, height } = document.activeElement.getClientRects()[0];
    const seen = document.elementFromPoint(x + width / 2, y + height / 2);
    return (
      document.activeElement !== document.body &&
      !document.activeElement.contains(seen) &&
      document.activeElement.outerHTML.slice(0, 200)
    );
  };
  for (const view of await reader.texts("[role=tab]")) {
    await reader.tab(view);
    await reader.page.focus("#strip canvas");
    const stops = await reader.page.$$eval(
      "main :is(a, button, select, input, [tabindex]):not([tabindex='-1'], :disabled, [hidden])",
      (all) => all.length,
    );
    for (let stop = 0; stop < stops; stop++) {
      await reader.keyboard.press("Tab");
      assert.equal(await reader.page.evaluate(isHidden), false, view);
    }
  }
}

export async function incident(reader, path) {
  recording = path;
  for (const job of [
    followAFinding,
    switchMeasures,
    searchAndZoom,
    focusHideAndFold,
    chooseARange,
    shareALink,
    findALocksHolder,
    browseThreads,
    readTheCode,
    useTheKeyboard,
  ]) {
    await reader.page.evaluate(() => (location.hash = "measure=cpu"));
    await reader.settle();
    await job(reader);
    report("DONE", job.name);
  }
}
