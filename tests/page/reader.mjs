// Uses a page as its reader does: with the mouse and the keyboard, on what is in sight.

import assert from "node:assert/strict";

export const report = (name, value) => console.log(name, typeof value === "string" ? value : JSON.stringify(value));

export class Reader {
  /** Whatever the page logs, throws or requests is reported as a problem. */
  static async open(browser, url) {
    const page = await browser.newPage();
    page.setDefaultTimeout(240_000);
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
    const reader = Object.assign(new Reader(), { page, mouse: page.mouse, keyboard: page.keyboard });
    await page.goto(url);
    await reader.ready();
    return reader;
  }

  async ready() {
    await this.page.waitForSelector("[role=tab]");
    await this.settle();
  }

  settle() {
    return this.page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
  }

  texts(selector) {
    return this.page.$$eval(selector, (all) => all.map((element) => element.textContent));
  }

  async text(selector) {
    return (await this.texts(selector)).join("\n");
  }

  value(selector) {
    return this.page.$eval(selector, (element) => element.value);
  }

  cells(selector) {
    return this.page.$$eval(selector, (rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent)));
  }

  /** Scrolls through the view's table, and gives all its rows. */
  allRows() {
    return this.page.evaluate(() => {
      const [grid, rows] = [document.querySelector(".grid"), []];
      for (let top = 0; grid && top < grid.scrollHeight; top += grid.clientHeight / 2) {
        grid.scrollTop = top;
        grid.dispatchEvent(new Event("scroll"));
        for (const row of grid.querySelectorAll("tbody tr"))
          rows[row.ariaRowIndex - 2] = [...row.cells].map((cell) => cell.textContent);
      }
      grid?.scrollTo(0, 0);
      grid?.dispatchEvent(new Event("scroll"));
      return rows;
    });
  }

  /** Gives the box of the first element that has this text, and whether its middle can be seen. */
  async find(selector, text = "", scrolls = false) {
    const find = (all, text, scrolls) => {
      const element = all.find((each) => each.textContent.includes(text));
      if (scrolls) element?.scrollIntoView({ block: "nearest" });
      const { x, y, width, height } = element?.getClientRects()[0] ?? {};
      return (
        width && {
          x,
          y,
          width,
          height,
          isInSight: element.contains(document.elementFromPoint(x + width / 2, y + height / 2)),
        }
      );
    };
    const box = await this.page.$$eval(selector, find, text, scrolls);
    assert(box, `no ${selector} has “${text}”, in: ${await this.text("main, aside")}`);
    return box;
  }

  async assertInSight(selector, text) {
    assert((await this.find(selector, text)).isInSight, `${selector} with “${text}” is out of sight`);
  }

  async clickAt(x, y) {
    await this.mouse.click(x, y);
    await this.settle();
  }

  async click(selector, text) {
    const { x, y, width, height } = await this.find(selector, text, true);
    await this.clickAt(x + width / 2, y + height / 2);
  }

  tab(title) {
    return this.click("[role=tab]", title);
  }

  async choose(selector, value) {
    assert.deepEqual(await this.page.select(selector, value), [value]);
    await this.settle();
  }

  async press(...keys) {
    for (const key of keys) await this.keyboard.press(key);
    await this.settle();
  }

  async fill(selector, text, key) {
    await this.page.$eval(selector, (box) => [box.focus(), box.select()].length);
    await this.keyboard.type(text);
    await this.press(...(text === "" ? ["Backspace"] : []), ...(key ? [key] : []));
  }

  async drag([fromX, fromY], [toX, toY]) {
    await this.mouse.move(fromX, fromY);
    await this.mouse.down();
    await this.mouse.move(toX, toY, { steps: 3 });
    await this.mouse.up();
    await this.settle();
  }

  /** Gives the lines of the tip at a point. */
  async hover(x, y) {
    await this.mouse.move(x + 1, y);
    await this.mouse.move(x, y);
    return this.texts("#tip:not([hidden]) div");
  }

  /** Counts the pixels of a canvas that have about the colour of a variable of the style sheet. */
  pixels(selector, colour) {
    const count = (canvas, colour) => {
      const probe = document.body.appendChild(document.createElement("i"));
      probe.style.color = `var(--${colour})`;
      const wanted = getComputedStyle(probe).color.match(/\d+/g).map(Number);
      probe.remove();
      const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      copy.drawImage(canvas, 0, 0);
      const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
      let found = 0;
      for (let at = 0; at < data.length; at += 4)
        found += data[at + 3] > 150 && wanted.every((value, channel) => Math.abs(data[at + channel] - value) < 4);
      return found;
    };
    return this.page.$eval(selector, count, colour);
  }

  async back() {
    await this.page.evaluate(
      () => new Promise((done) => [addEventListener("popstate", () => done(), { once: true }), history.back()]),
    );
    await this.settle();
  }

  markup() {
    return this.page.$$eval(
      "header img, header b, main img, main script, main b, aside img, aside script, aside b, #tip img",
      (all) => all.length,
    );
  }
}
