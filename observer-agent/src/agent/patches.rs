//! Keeps the changes that other agents make to classes which this one has changed.
//!
//! Once an agent has changed a class, the JVM keeps its earlier bytes, and starts each retransformation from those.
//! Before JDK 20 it goes on doing so after the class has been redefined (JDK-7124710), which undoes the redefinition.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::c::Mutex;
use super::java::Java;
use super::jni::{Handle, Jni};

const MENDED_IN: u32 = 20;

/// By name, and then by identity. It outlives a session, as the JVM's stale bytes do.
static CHANGED: Mutex<BTreeMap<Vec<u8>, BTreeMap<i32, History>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct History {
    /// How often it had been redefined when the last session ended.
    count: Option<i32>,
    /// It was redefined at a time of which no bytes are kept.
    is_stale: bool,
    patch: Option<Vec<u8>>,
    /// One that the JVM may yet refuse, with the count before it.
    offered: Option<(i32, Vec<u8>)>,
}

impl History {
    fn settle(&mut self, count: i32) {
        if let Some((_, bytes)) = self.offered.take().filter(|(before, _)| count != *before) {
            self.patch = Some(bytes);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Patches<'a> {
    pub java: &'a Java,
    pub jni: Jni,
}

impl Patches<'_> {
    pub fn are_at_risk(self) -> bool {
        self.java.release < MENDED_IN
    }

    /// Gives `work` the class's history and its count of redefinitions, if this agent has ever changed it.
    fn with<R>(self, class: Handle, name: &[u8], work: impl FnOnce(&mut History, i32) -> R) -> Option<R> {
        if !CHANGED.with(|changed| changed.contains_key(name)) {
            return None;
        }
        let (identity, count) =
            (self.java.jvmti.identity(class)?, self.java.times_redefined(self.jni, class)?);
        CHANGED.with(|changed| Some(work(changed.get_mut(name)?.entry(identity).or_default(), count)))
    }

    pub fn note_changed(self, name: &[u8]) {
        if self.are_at_risk() {
            CHANGED.with(|changed| _ = changed.entry(name.into()).or_default());
        }
    }

    /// Another agent is redefining the class with these bytes.
    pub fn observe(self, class: Handle, name: &[u8], bytes: &[u8]) {
        self.with(class, name, |history, count| {
            history.settle(count);
            history.offered = Some((count, bytes.into()));
        });
    }

    /// What this agent must start from, in place of what the JVM offers.
    pub fn latest(self, class: Handle, name: &[u8]) -> Option<Vec<u8>> {
        self.with(class, name, |history, count| {
            history.settle(count);
            history.patch.clone()
        })?
    }

    /// As a session begins, before it has changed anything. Says whether the class must be left alone.
    pub fn check(self, class: Handle, name: &[u8]) -> bool {
        let is_stale = self.with(class, name, |history, count| {
            history.is_stale |= history.count.is_some_and(|known| known != count);
            history.is_stale
        });
        is_stale == Some(true)
    }

    /// As a session ends, once all is restored.
    pub fn remember(self, class: Handle, name: &[u8]) {
        self.with(class, name, |history, count| {
            history.settle(count);
            history.is_stale |= history.patch.take().is_some();
            history.count = Some(count);
        });
    }
}
