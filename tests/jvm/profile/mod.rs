//! `profile`, and its views, page and exports.

mod attached;
mod demo;
mod diff;
mod endings;
mod estimates;
mod exports;
mod live;
mod locks;
mod measures;
mod names;
mod nativemem;
pub mod page;
mod programs;
mod ranges;

use std::process::Command;

use serde_json::Value;

use crate::harness::{Finished, Jdk, Launch, Scratch, demo_folder};

/// A folder with `run.jvms` in it.
struct Profiled(Scratch);

impl Profiled {
    fn new() -> Profiled {
        Profiled(Scratch::new())
    }

    fn jvmscope(&self, jdk: Jdk, arguments: &str) -> Command {
        let mut command = jdk.jvmscope(arguments);
        command.current_dir(self.0.path());
        command
    }

    /// Its own times are in `times`.
    fn demo(jdk: Jdk, options: &str, milliseconds: u32) -> Profiled {
        let (profiled, folder) = (Profiled::new(), demo_folder());
        let mut command = profiled.jvmscope(jdk, &format!("profile -o run.jvms {options} -- java Tasks"));
        command
            .env("CLASSPATH", &folder)
            .arg(folder.join("libtasks.so"))
            .args(["times", &milliseconds.to_string()]);
        assert_eq!(command.run().succeeded().summary().1, 0, "samples were lost");
        profiled
    }

    fn report(&self, options: &str) -> Finished {
        self.jvmscope(Jdk::jdk17(), &format!("report run.jvms {options}")).run()
    }

    fn json(&self, options: &str) -> Value {
        serde_json::from_str(&self.report(&format!("--json {options}")).succeeded().stdout).unwrap()
    }

    fn folded(&self, options: &str) -> Stacks {
        Stacks::parse(&self.report(&format!("--format folded {options}")).succeeded().stdout)
    }
}

/// Folded stacks, with their samples, nanoseconds, bytes or exceptions.
#[derive(Debug)]
struct Stacks(Vec<(String, u64)>);

impl Stacks {
    fn parse(text: &str) -> Stacks {
        let stacks = text.lines().map(|line| line.rsplit_once(' ').unwrap());
        Stacks(stacks.map(|(stack, weight)| (stack.to_owned(), weight.parse().unwrap())).collect())
    }

    /// Turns the samples of a profile at this `--frequency` into nanoseconds.
    fn in_ns(self, hertz: u64) -> Stacks {
        Stacks(
            self.0.into_iter().map(|(stack, samples)| (stack, samples * (1_000_000_000 / hertz))).collect(),
        )
    }

    fn time_where(&self, holds: impl Fn(&str) -> bool) -> u64 {
        self.0.iter().filter(|(stack, _)| holds(stack)).map(|(_, weight)| weight).sum()
    }

    fn time_in(&self, frame: &str) -> u64 {
        self.time_where(|stack| stack.split(';').any(|own| own == frame))
    }
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap_or_else(|| panic!("no list: {list}")).iter()
}

#[track_caller]
fn row<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    rows(list).find(|row| row[key] == name).unwrap_or_else(|| panic!("no {name} in {list}"))
}
