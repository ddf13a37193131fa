//! `serve --record`, and `report` of its folder.

mod incidents;
mod storage;

use std::fs;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use crate::harness::{Daemon, Finished, Host, Jdk, Launch, Scratch, wait_until};

/// A host with a folder for its flight recorder, whose name has a space.
pub struct Flight {
    pub host: Host,
    scratch: Scratch,
}

fn now_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos() as u64
}

fn end_ns(stretch: &Value) -> u64 {
    stretch["time_ns"].as_u64().unwrap() + stretch["duration_ns"].as_u64().unwrap()
}

impl Flight {
    pub fn new() -> Flight {
        Flight { host: Host::new(), scratch: Scratch::new() }
    }

    fn folder(&self) -> PathBuf {
        self.scratch.join("flight recorder")
    }

    fn serve(&self, options: &str) -> std::process::Command {
        let mut serve = Jdk::jdk17().jvmscope(&format!("serve --listen 127.0.0.1:0 {options} --record"));
        self.host.enter(serve.arg(self.folder()))
    }

    pub fn start(&self, options: &str) -> Daemon {
        Daemon::of(&mut self.serve(options))
    }

    /// Times of day are in a zone that is not UTC.
    pub fn report(&self, options: &str) -> Finished {
        let mut report = Jdk::jdk17().jvmscope(&format!("report {options}"));
        self.host.enter(report.arg(self.folder()).env("TZ", "XXX-05:30")).run()
    }

    pub fn json(&self, options: &str) -> Value {
        serde_json::from_str(&self.report(&format!("--json {options}")).succeeded().stdout).unwrap()
    }

    fn stretches(&self) -> Vec<Value> {
        let listing = serde_json::from_str::<Value>(&self.report("--json").stdout).unwrap_or_default();
        listing["jvms"].as_array().cloned().unwrap_or_default()
    }

    fn await_recorded(&self, unix_ns: u64) {
        wait_until("the folder has that time", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.stretches().iter().any(|stretch| end_ns(stretch) >= unix_ns)
        });
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        let mut paths =
            Vec::from_iter(fs::read_dir(self.folder()).unwrap().map(|entry| entry.unwrap().path()));
        paths.retain(|path| path.to_str().unwrap().ends_with(extension));
        paths.sort();
        paths
    }
}
