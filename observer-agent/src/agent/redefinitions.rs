//! Preserves other agents' redefinitions of classes that this agent has changed.
//!
//! Once an agent has changed a class, the JVM keeps its earlier bytes, and starts each retransformation from those.
//! Before JDK 20 it goes on doing so after the class has been redefined (JDK-7124710), which undoes the redefinition.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::jni::{Handle, Jni};
use super::jvm::Jvm;
use super::sys::Mutex;

const FIXED_IN: u32 = 20;

/// The key is the class's name and then its identity hash code. This outlives a session, as the JVM's stale bytes do.
static CHANGED: Mutex<BTreeMap<Vec<u8>, BTreeMap<i32, History>>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct History {
    /// How often the class had been redefined when the last session ended.
    count: Option<i32>,
    /// The class was redefined at some time, and the agent does not have those bytes.
    is_stale: bool,
    redefinition: Option<Vec<u8>>,
    /// A redefinition that the JVM may yet reject, with the class's count before it.
    offered: Option<(i32, Vec<u8>)>,
}

impl History {
    fn settle(&mut self, count: i32) {
        if let Some((_, bytes)) = self.offered.take().filter(|(before, _)| count != *before) {
            self.redefinition = Some(bytes);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Redefinitions<'a> {
    pub jvm: &'a Jvm,
    pub jni: Jni,
}

impl Redefinitions<'_> {
    pub fn are_at_risk(self) -> bool {
        self.jvm.release < FIXED_IN
    }

    /// Passes `work` the class's history and its count of redefinitions, if this agent has ever changed the class.
    fn with<R>(self, class: Handle, name: &[u8], work: impl FnOnce(&mut History, i32) -> R) -> Option<R> {
        if !CHANGED.with(|changed| changed.contains_key(name)) {
            return None;
        }
        let (identity_hash, count) =
            (self.jvm.jvmti.identity_hash(class)?, self.jvm.times_redefined(self.jni, class)?);
        CHANGED.with(|changed| Some(work(changed.get_mut(name)?.entry(identity_hash).or_default(), count)))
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

    /// Returns the bytes that a retransformation must start from, in place of the JVM's stale ones.
    pub fn latest(self, class: Handle, name: &[u8]) -> Option<Vec<u8>> {
        self.with(class, name, |history, count| {
            history.settle(count);
            history.redefinition.clone()
        })?
    }

    /// Returns whether the class must be skipped. A session calls this before it has changed anything.
    pub fn check(self, class: Handle, name: &[u8]) -> bool {
        let is_stale = self.with(class, name, |history, count| {
            history.is_stale |= history.count.is_some_and(|known| known != count);
            history.is_stale
        });
        is_stale == Some(true)
    }

    /// Records the class's state for the next session. A session calls this after it has restored every class.
    pub fn remember(self, class: Handle, name: &[u8]) {
        self.with(class, name, |history, count| {
            history.settle(count);
            history.is_stale |= history.redefinition.take().is_some();
            history.count = Some(count);
        });
    }
}
