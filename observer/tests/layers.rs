//! Data flows one way: a module uses only those in the layers above its own. `cli` joins them all.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const LAYERS: &[&[&str]] = &[
    &["event", "invoker", "recent", "suggest"],
    &["clock", "notice", "probe"],
    &["fleet", "output", "stream", "target"],
    &["analysis", "capture", "hotspot", "metrics", "recording", "top"],
    &["instrument", "report", "sampling", "script"],
    &["profile", "session"],
];

/// Only these may use each other, so the rest work the same on a recording.
const TOUCHING_PROCESSES: &[&str] = &["target", "capture", "hotspot", "instrument", "sampling", "session"];

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} has no layer"))
}

#[test]
fn modules_form_no_cycle_and_consumers_touch_no_process() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let path = Regex::new(r"crate::([a-z_{]+)").unwrap();
    let mut uses = 0;
    for file in files(&sources) {
        let relative = file.strip_prefix(&sources).unwrap().to_str().unwrap();
        let module = relative.split(['/', '.']).next().unwrap();
        if module == "cli" || relative.contains("tests") || relative == "stream/simulation.rs" {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for used in path.captures_iter(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
            let used = &used[1];
            assert!(used == module || layer(used) < layer(module), "{relative} uses {used}");
            let may_touch = TOUCHING_PROCESSES.contains(&module);
            assert!(may_touch || !TOUCHING_PROCESSES.contains(&used), "{relative} uses {used}");
            uses += 1;
        }
    }
    assert!(uses > 100);
}
