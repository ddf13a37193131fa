//! A JVM is barely slower while it is traced, and the same afterwards. How much slower is for the benchmarks to say.

mod budget;
mod endings;
mod files;
mod others;
mod wide;

use crate::harness::{Jdk, Launch, Process};

/// A fixture that answers its Nth line of input with a fact called `NAME_N`.
struct Asked {
    jvm: Process,
    name: &'static str,
    lines: usize,
}

impl Asked {
    fn start(jdk: Jdk, arguments: &str, name: &'static str) -> Asked {
        Asked { jvm: jdk.java(arguments).start_ready(), name, lines: 0 }
    }

    fn ask(&mut self, line: &str) -> String {
        self.lines += 1;
        let fact = format!("{}_{}", self.name, self.lines);
        self.jvm.send_line(line);
        self.jvm.await_output(&format!("{fact} "));
        self.jvm.fact(&fact)
    }

    fn numbers(&mut self) -> Vec<u64> {
        self.ask("").split(' ').map(|number| number.parse().unwrap()).collect()
    }
}
