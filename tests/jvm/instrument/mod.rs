//! `--instrument`: method events from the agent, in JVMs with no flags.

mod attach;
mod jars;
mod leaving;
mod rewriting;
mod scripts;
mod selection;
mod standby;
mod stream;
mod values;

use crate::harness::Finished;

const METHODS: &str = "--instrument --json --events method";

/// The methods and the classes that a run says that it changed.
fn changed(run: &Finished) -> (i64, i64) {
    let said =
        run.messages_with(&[" method", " of ", " class"]).pop().expect("it said nothing of what it changed");
    let words = Vec::from_iter(said.split(' '));
    let of = words.iter().rposition(|word| *word == "of").unwrap();
    (words[of - 2].parse().unwrap(), words[of + 1].parse().unwrap())
}
