//! The tools that check the page: Node.js, the type checker, the linter, the formatter, and a driver for browsers.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cache, packages};

pub const PACKAGES: &[&str] = &["chromium", "firefox-esr", "fonts-dejavu-core"];
const MODULES: [&str; 5] =
    ["typescript@7.1.2", "eslint@10.17.0", "@eslint/js@10.0.1", "puppeteer-core@26.3.0", "prettier@3.10.3"];
const FORMATTED: [&str; 3] = ["observer-report/page/**/*.{js,css}", "tests/page/*.mjs", "eslint.config.mjs"];

/// A folder with `bin/node` and `node_modules`.
pub fn tools(sh: &Shell) -> Result<PathBuf> {
    cache::entry("page-tools-2", |folder| {
        packages::conda_install(sh, &["nodejs=22"], folder)?;
        npm_install(sh, folder, &MODULES, folder)
    })
}

/// The folder of speedscope's package, which reads the exports.
pub fn speedscope(sh: &Shell) -> Result<PathBuf> {
    let tools = tools(sh)?;
    let entry =
        cache::entry("speedscope-1.25.0", |folder| npm_install(sh, &tools, &["speedscope@1.25.0"], folder))?;
    Ok(entry.join("node_modules/speedscope"))
}

fn npm_install(sh: &Shell, tools: &Path, modules: &[&str], folder: &Path) -> Result<()> {
    let npm = tools.join("bin/npm");
    let install = cmd!(
        sh,
        "{npm} install --silent --no-audit --no-fund --ignore-scripts --prefix {folder} {modules...}"
    );
    Ok(install.env("PATH", path_with(tools)?).run()?)
}

fn path_with(tools: &Path) -> Result<OsString> {
    let usual = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([tools.join("bin")].into_iter().chain(env::split_paths(&usual)))?)
}

pub fn lint(sh: &Shell) -> Result<()> {
    let tools = tools(sh)?;
    let modules = tools.join("node_modules");
    let _settings = (sh.push_env("PATH", path_with(&tools)?), sh.push_env("NODE_PATH", &modules));
    cmd!(sh, "{modules}/.bin/tsc --project observer-report/page").run()?;
    cmd!(sh, "{modules}/.bin/prettier --check {FORMATTED...}").run()?;
    Ok(cmd!(sh, "{modules}/.bin/eslint --max-warnings 0 observer-report/page tests/page eslint.config.mjs")
        .run()?)
}
