//! A module uses only those in the layers above its own. `cli` joins them all.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const LAYERS: &[&[&str]] = &[
    &["allocator", "arch", "clock", "expiring_cache", "shared_table", "sudo", "user"],
    &["fleet", "target", "writer"],
    &["capture", "hotspot"],
    &["agent", "unwind"],
    &["dump", "jar"],
    &["session"],
    &["flight"],
    &["otlp"],
];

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
fn modules_form_no_cycle() {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let path = Regex::new(r"crate::([a-z_{]+)").unwrap();
    let mut uses = 0;
    for file in files(&sources) {
        let relative = file.strip_prefix(&sources).unwrap().to_str().unwrap();
        let module = relative.split(['/', '.']).next().unwrap();
        if module == "cli" || relative.contains("tests") {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        for used in path.captures_iter(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
            let used = &used[1];
            assert!(used == module || layer(used) < layer(module), "{relative} uses {used}");
            assert!(
                module != "fleet" || matches!(used, "allocator" | "clock" | "fleet" | "user"),
                "{relative} could touch a process"
            );
            uses += 1;
        }
    }
    assert!(uses > 50);
}
