//! One thread of a traced JVM, and keeping its name right.

use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use super::jvm::Jvm;
use super::names;
use super::probes::Hook;
use crate::event::Value;
use crate::stream::{Shaper, Track};

/// A rename by another thread fires no probe, so an active thread's name is read again this often.
const RECHECK_NS: u64 = 1_000_000_000;
const FIRST_RETRY_NS: u64 = 1_000_000;
const LONGEST_RETRY_NS: u64 = 60 * RECHECK_NS;

pub struct LiveThread {
    pub track: Track,
    pub instance: u32,
    /// The parts so far of an event too large for one record.
    pub parts: Vec<u8>,
    inner_tid: u32,
    name_due_ns: u64,
    retry_ns: u64,
    /// It has had an event of the selection, shown or not.
    has_fired: bool,
}

impl LiveThread {
    pub fn new(track: Track, instance: u32, inner_tid: u32) -> Self {
        Self { track, instance, parts: Vec::new(), inner_tid, name_due_ns: 0, retry_ns: 0, has_fired: false }
    }

    /// Takes the name that a hook gives, if it gives one.
    pub fn on_hook(
        &mut self,
        hook: Hook,
        values: &[Value],
        jvm: &mut Jvm,
        shaper: &mut Shaper,
        event_ns: u64,
    ) {
        let name = match hook {
            Hook::Names(position) => values[position].text().cloned(),
            Hook::LastName(position) => return self.rename_late(shaper, values[position].text().cloned()),
            // HotSpot gives these two threads their names itself, and fires nothing when it does.
            Hook::InitBegin => Some("main".into()),
            Hook::DestroyVm => {
                self.track.java_id = 0;
                Some("DestroyJavaVM".into())
            }
            Hook::CreateVm | Hook::ClassUnloaded | Hook::Collection(_) => None,
        };
        let Some(name) = name else { return };
        if names::serves_virtual_threads(&name) {
            jvm.warn_of_virtual_threads();
        }
        shaper.rename(&mut self.track, Some(name));
        self.confirm_name(event_ns);
    }

    pub fn set_java_id(&mut self, java_id: i64) {
        // The id is 0 until the Thread object has one. Any other change is a native thread attaching anew.
        if self.track.java_id != 0 && self.track.java_id != java_id {
            self.doubt_name();
        }
        self.track.java_id = java_id;
    }

    pub fn doubt_name(&mut self) {
        (self.name_due_ns, self.retry_ns) = (0, 0);
    }

    /// Comes before each of its events.
    #[inline]
    pub fn check_name(&mut self, jvm: &mut Jvm, shaper: &mut Shaper, event_ns: u64) {
        if event_ns >= self.name_due_ns {
            self.read_name(jvm, shaper, event_ns);
        }
        self.has_fired = true;
    }

    #[cold]
    fn read_name(&mut self, jvm: &mut Jvm, shaper: &mut Shaper, event_ns: u64) {
        let name = jvm.names.as_mut().and_then(|names| names.read(self.inner_tid, event_ns));
        // If some thread has named itself since the event, the heap may be ahead of the stream.
        let maybe_early = jvm.attachment.state().renamed_at_ns.load(SeqCst) > event_ns;
        let known = &self.track.thread.java_name;
        if name.is_none() || maybe_early && known.is_some() && name != *known {
            self.retry_ns = (self.retry_ns * 2).clamp(FIRST_RETRY_NS, LONGEST_RETRY_NS);
            self.name_due_ns = event_ns + self.retry_ns;
        } else {
            self.rename_late(shaper, name);
            self.confirm_name(event_ns);
        }
    }

    fn confirm_name(&mut self, at_ns: u64) {
        (self.name_due_ns, self.retry_ns) = (at_ns + RECHECK_NS, 0);
    }

    /// For a name that was taken at some unknown earlier time.
    fn rename_late(&mut self, shaper: &mut Shaper, name: Option<Rc<str>>) {
        let (was_named, was_shown) = (self.track.thread.java_name.is_some(), self.track.is_shown());
        shaper.rename(&mut self.track, name);
        shaper.totals.late_renames +=
            u64::from(was_named && self.has_fired && was_shown != self.track.is_shown());
    }
}
