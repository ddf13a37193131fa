//! Messages for the user. They go to standard error, and never fail or control the terminal.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MAX_DEFERRED_WARNINGS: usize = 100;
const MAX_FIRST_WARNINGS: usize = 32;

/// The deferred warnings. This is `Some` while a full-screen view owns the terminal.
static DEFERRED: Mutex<Option<VecDeque<String>>> = Mutex::new(None);

/// The first warnings of the run, which a recording keeps.
static FIRST: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn first_warnings() -> MutexGuard<'static, Vec<String>> {
    FIRST.lock().unwrap_or_else(PoisonError::into_inner)
}

fn deferred() -> MutexGuard<'static, Option<VecDeque<String>>> {
    DEFERRED.lock().unwrap_or_else(PoisonError::into_inner)
}

thread_local!(static CAPTURED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) });

/// Returns this thread's messages since the last call. From the first call on, they are captured and not printed.
#[cfg(feature = "testing")]
pub fn take_messages() -> Vec<String> {
    CAPTURED.replace(Some(Vec::new())).unwrap_or_default()
}

pub fn say(message: impl Display) {
    if CAPTURED
        .with_borrow_mut(|captured| captured.as_mut().map(|all| all.push(message.to_string())))
        .is_some()
    {
        return;
    }
    if deferred().is_some() {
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
    if let Some(warnings) = &mut *deferred() {
        warnings.drain(..(warnings.len() + 1).saturating_sub(MAX_DEFERRED_WARNINGS));
        return warnings.push_back(warning);
    }
    say(warning);
}

/// While this guard lives, the latest warnings are deferred and other messages are dropped.
pub struct DeferredWarnings(());

impl DeferredWarnings {
    pub fn begin() -> Self {
        *deferred() = Some(VecDeque::new());
        Self(())
    }

    pub fn latest(&self) -> Option<String> {
        deferred().as_ref()?.back().cloned()
    }
}

impl Drop for DeferredWarnings {
    fn drop(&mut self) {
        let warnings = deferred().take();
        warnings.into_iter().flatten().for_each(say);
    }
}
