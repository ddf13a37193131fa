// Starts the system's Chromium or Firefox, with nothing that would use the network.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";

const { launch } = createRequire(import.meta.url)("puppeteer-core");

const pathOf = (program) => execFileSync("sh", ["-c", `command -v ${program}`], { encoding: "utf8" }).trim();

export function launchBrowser(name = "chromium") {
  const common = { defaultViewport: { width: 1280, height: 720 }, timeout: 240_000 };
  if (name === "firefox") return launch({ ...common, browser: "firefox", executablePath: pathOf("firefox-esr") });
  const args = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
  return launch({
    ...common,
    executablePath: pathOf("chromium"),
    args: process.getuid() === 0 ? [...args, "--no-sandbox"] : args,
  });
}
