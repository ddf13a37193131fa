//! Hooks a class as the JVM offers it: when it loads, and whenever any agent changes it.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use super::java::Java;
use super::jni::{Handle, Jni};
use super::jvmti::Jvmti;
use super::patches::Patches;
use super::session::Session;
use super::threads::Thread;
use super::{c, loaded, probes};
use crate::record::Note;
use crate::rewrite::{self, Class, Method, Outcome, Refusal};

/// Each version of a class takes about this much metaspace, besides [`BYTES_A_METHOD`].
const BYTES_A_CLASS: u64 = 6 << 10;
const BYTES_A_METHOD: u64 = 1 << 10;

pub fn metadata_bytes(methods: usize) -> u64 {
    BYTES_A_CLASS + BYTES_A_METHOD * methods as u64
}

/// One thread's work on classes, in a session.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub java: &'static Java,
    pub session: &'a Session,
    pub thread: &'a Thread,
    pub jni: Jni,
}

/// JVMTI's `ClassFileLoadHook`.
pub unsafe extern "C" fn on_class_file(
    jvmti: Jvmti,
    jni: Jni,
    redefined: Option<Handle>,
    loader: Option<Handle>,
    name: *const c_char,
    _protection_domain: usize,
    length: i32,
    bytes: *const u8,
    new_length: &mut i32,
    new_bytes: &mut *mut u8,
) {
    let Some((java, thread)) = Java::get().zip(Thread::current()) else { return };
    // SAFETY: the JVM passes a class file of that length, and a name that is null or ends with a NUL.
    let (bytes, name) = unsafe {
        (
            core::slice::from_raw_parts(bytes, length as usize),
            name.as_ref().map(|name| CStr::from_ptr(name).to_bytes()),
        )
    };
    let (patches, is_own_batch) = (Patches { java, jni }, redefined.is_some() && thread.unoffered.get() > 0);
    let patch = redefined.zip(name).filter(|_| patches.are_at_risk()).and_then(|(class, name)| {
        // The references to the classes that are being changed count against this event's own frame.
        jni.expect_references(64);
        if is_own_batch {
            return patches.latest(class, name);
        }
        patches.observe(class, name, bytes);
        None
    });
    let bytes = patch.as_deref().unwrap_or(bytes);
    let hooks_class = java.hooks_class.as_bytes();
    if is_own_batch
        && let Some(name) = name
        && bytes.windows(hooks_class.len()).any(|text| text == hooks_class)
        && let Ok(mut names) = thread.hooked_for_good.try_borrow_mut()
    {
        names.insert(name.into());
    }
    let hooked = thread.in_session(|session| Work { java, session, thread, jni }.hook(name, loader, bytes));
    // The JVM stops as soon as it has parsed the last class of a batch.
    if is_own_batch && thread.unoffered.replace(thread.unoffered.get() - 1) == 1 {
        thread.offered_at_ns.set(Some(c::monotonic_ns()));
        probes::stop(1);
    }
    if let Some(hooked) = hooked.or(patch)
        && let Some(copy) = jvmti.hand_over(&hooked)
    {
        (*new_length, *new_bytes) = (hooked.len() as i32, copy);
    }
}

impl Work<'_> {
    pub fn note(&self, note: Note, names: &[&[u8]]) -> Option<()> {
        let mut state = self.thread.state.try_borrow_mut().ok()?;
        state.join(self.session);
        state.lane.note(self.session, note, names, self.thread.is_own.get())
    }

    pub fn leave_alone(&self, class: &[u8], why: Refusal) -> Option<()> {
        self.note(Note::Class, &[class])
            .and_then(|()| self.note(Note::LeftAlone(why), &[]))
            .or_else(|| self.unnamed())
    }

    fn unnamed<T>(&self) -> Option<T> {
        self.session.pool.unnamed_classes.fetch_add((!self.session.is_stopped()).into(), Relaxed);
        None
    }

    fn hook(&self, name: Option<&[u8]>, loader: Option<Handle>, bytes: &[u8]) -> Option<Vec<u8>> {
        let name = name.or_else(|| Class::parse(bytes).ok().map(|class| class.name))?;
        let selection = &self.session.selection;
        if rewrite::is_generated(name) {
            return None;
        } else if !selection.reaches(name) || !self.is_due(name) {
            return self.note(Note::Class, &[name]).and(None);
        }
        let hooks_class = self.java.hooks_class.as_bytes();
        let rewritten = Class::parse(bytes).and_then(|class| {
            if self.is_lost_to_jfr(&class) {
                return Err(Refusal::Exempt);
            }
            let rewritten = class.rewrite(selection, hooks_class, |method| self.id_of(name, method))?;
            if rewritten.bytes.is_some() && !self.has_room_to_restore(&class) {
                return Err(Refusal::NoRoom);
            }
            match rewritten.bytes.is_none()
                || loader.is_none_or(|loader| self.java.introduce_hooks(self.jni, loader))
            {
                true => Ok((class, rewritten)),
                false => Err(Refusal::Unreachable),
            }
        });
        let (class, rewritten) = rewritten.map_err(|why| self.leave_alone(name, why)).ok()?;
        let noted = self.note(Note::Class, &[name]).and_then(|()| {
            for (method, outcome) in class.methods.iter().zip(rewritten.outcomes) {
                let note = match outcome {
                    Outcome::Passed => Note::Passed,
                    Outcome::Hooked { id, is_intrinsic } => Note::Hooked { method: id, is_intrinsic },
                    Outcome::LeftAlone(why) => Note::LeftAlone(why),
                };
                self.note(note, &[method.name, method.descriptor])?;
            }
            rewritten.bytes.iter().try_for_each(|_| self.note(Note::Changed, &[]))
        });
        let hooked = rewritten.bytes?;
        noted.or_else(|| self.unnamed())?;
        if self.thread.unoffered.get() == 0 {
            self.session.changed_at_ns.store(c::monotonic_ns(), Relaxed);
        }
        // The mark is checked under the lock, so a class is either restored or never changed.
        let was_changed = self.session.with_class(name, |state| {
            (!self.session.is_stopped()).then(|| core::mem::replace(&mut state.is_changed, true))
        })?;
        if !was_changed {
            self.session.restoring_bytes.fetch_add(metadata_bytes(class.methods.len()), Relaxed);
            Patches { java: self.java, jni: self.jni }.note_changed(name);
        }
        Some(hooked)
    }

    /// JFR rewrites an event class as it loads, and keeps the bytes that it was given as the original ones. Hooks
    /// that were put in then could never be taken out, which matters unless the JVM ends with the run.
    fn is_lost_to_jfr(&self, class: &Class<'_>) -> bool {
        let is_event = loaded::is_jfr_event(class.name) || class.parent == Some(b"jdk/jfr/Event");
        is_event && !self.session.orders.pauses && self.thread.unoffered.get() == 0
    }

    fn is_due(&self, class: &[u8]) -> bool {
        self.session.narrow_includes().any(|patterns| patterns.reaches(class))
            || self.session.class_is(class, |state| state.was_sampled)
    }

    /// A batch of the agent's own has been cleared already.
    fn has_room_to_restore(&self, class: &Class<'_>) -> bool {
        let needed = self.session.restoring_bytes.load(Relaxed) + metadata_bytes(class.methods.len());
        self.thread.unoffered.get() > 0
            || needed <= self.session.room_bytes.load(Relaxed)
            || self.session.class_is(class.name, |state| state.is_changed)
    }

    /// `None` for a method that is not worth its hooks.
    fn id_of(&self, class: &[u8], method: &Method<'_>) -> Option<rewrite::Result<u32>> {
        let session = self.session;
        if !session.narrow_includes().any(|patterns| patterns.matches(class, Some(method.name)))
            && method.is_trivial()
        {
            return None;
        }
        let id = session.with_class(class, |state| {
            let key = [method.name, method.descriptor].concat();
            let id = state.ids.get(&key).copied().or_else(|| session.next_id())?;
            state.ids.insert(key, id);
            Some(id)
        });
        match id {
            Some(id) if session.pool.is_muted(id) => None,
            id => Some(id.ok_or(Refusal::TooManyMethods)),
        }
    }
}
