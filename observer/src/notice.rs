//! Messages for the user. They go to standard error, and never fail or control the terminal.

use std::fmt::Display;
use std::io::Write;

use crate::event::escape_controls;

pub fn say(message: impl Display) {
    let lines: Vec<_> = message.to_string().lines().map(|line| escape_controls(line).into_owned()).collect();
    // One write keeps the message whole beside a launched command's output.
    let _ = std::io::stderr().write_all(format!("jvmscope: {}\n", lines.join("\n")).as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}
