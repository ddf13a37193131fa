//! Messages for the user. They go to standard error, and never fail or control the terminal.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_HELD_WARNINGS: usize = 100;
const MAX_FIRST_WARNINGS: usize = 32;

/// `Some` while a full-screen view has the terminal.
static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

/// The first warnings of the run, which a recording keeps.
static FIRST: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn first_warnings() -> MutexGuard<'static, Vec<String>> {
    FIRST.lock().unwrap_or_else(PoisonError::into_inner)
}

fn held() -> MutexGuard<'static, Option<VecDeque<String>>> {
    HELD.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local!(static CAPTURED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// Returns the messages of this thread since it last asked. From the first call on, they are not printed.
#[cfg(feature = "testing")]
pub fn take_said() -> Vec<String> {
    CAPTURED.replace(Some(Vec::new())).unwrap_or_default()
}

pub fn say(message: impl Display) {
    if CAPTURED
        .with_borrow_mut(|captured| captured.as_mut().map(|all| all.push(message.to_string())))
        .is_some()
    {
        return;
    }
    if held().is_some() {
        return;
    }
    let lines: Vec<_> =
        message.to_string().lines().map(|line| crate::event::escape_controls(line).into_owned()).collect();
    // One write keeps the message whole beside a launched command's output.
    let _ = std::io::stderr().write_all(format!("jvmscope: {}\n", lines.join("\n")).as_bytes());
}

pub fn warn(message: impl Display) {
    let warning = format!("warning: {message}");
    if first_warnings().len() < MAX_FIRST_WARNINGS {
        first_warnings().push(message.to_string());
    }
    if let Some(warnings) = &mut *held() {
        warnings.drain(..(warnings.len() + 1).saturating_sub(MAX_HELD_WARNINGS));
        return warnings.push_back(warning);
    }
    say(warning);
}

/// While this lives, the latest warnings wait to be printed, and other messages are dropped.
pub struct Held(());

impl Held {
    pub fn begin() -> Self {
        *held() = Some(VecDeque::new());
        Self(())
    }

    pub fn latest(&self) -> Option<String> {
        held().as_ref()?.back().cloned()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let warnings = held().take();
        warnings.into_iter().flatten().for_each(say);
    }
}
