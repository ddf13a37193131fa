//! Hooks a class in `ClassFileLoadHook`, which the JVM calls when the class loads and whenever any agent changes it.

use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use super::jni::{self, Handle, Jni};
use super::jvm::Jvm;
use super::jvmti::Jvmti;
use super::loaded::metadata_bytes;
use super::redefinitions::Redefinitions;
use super::session::Session;
use super::threads::Thread;
use super::{loaded, probes, sys};
use crate::record::Note;
use crate::rewrite::{self, Class, Method, Outcome, Rewritten, SkipReason};

/// Everything that one thread needs to instrument classes in a session.
#[derive(Clone, Copy)]
pub struct Instrumenter<'a> {
    pub jvm: &'static Jvm,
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
    let Some((jvm, thread)) = Jvm::get().zip(Thread::current()) else { return };
    // SAFETY: the JVM passes a class file of that length, and a name that is null or ends with a NUL.
    let (bytes, name) = unsafe {
        (
            core::slice::from_raw_parts(bytes, length as usize),
            name.as_ref().map(|name| CStr::from_ptr(name).to_bytes()),
        )
    };
    let (redefinitions, is_own_batch) =
        (Redefinitions { jvm, jni }, redefined.is_some() && thread.batch_classes_left.get() > 0);
    let redefinition =
        redefined.zip(name).filter(|_| redefinitions.are_at_risk()).and_then(|(class, name)| {
            // The references to the classes that are being changed count against this event's own local frame.
            jni.ensure_local_capacity(jni::EVENT_LOCAL_REFS);
            if is_own_batch {
                return redefinitions.latest(class, name);
            }
            redefinitions.observe(class, name, bytes);
            None
        });
    let bytes = redefinition.as_deref().unwrap_or(bytes);
    let hooks_class = jvm.hooks_class.as_bytes();
    if is_own_batch
        && let Some(name) = name
        && bytes.windows(hooks_class.len()).any(|text| text == hooks_class)
        && let Ok(mut names) = thread.permanently_hooked.try_borrow_mut()
    {
        names.insert(name.into());
    }
    let hooked = thread
        .in_session(|session| Instrumenter { jvm, session, thread, jni }.hook(name, loader, bytes))
        .flatten();
    // The safepoint begins as soon as the JVM has parsed the last class of a batch.
    if is_own_batch && thread.batch_classes_left.replace(thread.batch_classes_left.get() - 1) == 1 {
        thread.safepoint_began_ns.set(Some(sys::monotonic_ns()));
        probes::stop(1);
    }
    if let Some(hooked) = hooked.or(redefinition)
        && let Some(copy) = jvmti.allocate_copy(&hooked)
    {
        (*new_length, *new_bytes) = (hooked.len() as i32, copy);
    }
}

impl Instrumenter<'_> {
    /// Sends a note to jvmscope. Returns false if the pool was full.
    pub fn note(&self, note: Note, names: &[&[u8]]) -> bool {
        let Ok(mut state) = self.thread.state.try_borrow_mut() else { return false };
        state.join(self.session);
        state.writer.note(self.session, note, names, self.thread.is_worker.get())
    }

    pub fn report_skipped(&self, class: &[u8], why: SkipReason) {
        if !(self.note(Note::Class, &[class]) && self.note(Note::Skipped(why), &[])) {
            self.count_unnamed_class();
        }
    }

    fn count_unnamed_class(&self) {
        if !self.session.is_stopped() {
            self.session.pool.unnamed_classes.fetch_add(1, Relaxed);
        }
    }

    /// Tells jvmscope what became of each method. Returns false if the pool was full.
    fn note_outcomes(&self, name: &[u8], class: &Class<'_>, rewritten: &Rewritten) -> bool {
        if !self.note(Note::Class, &[name]) {
            return false;
        }
        for (method, outcome) in class.methods.iter().zip(&rewritten.outcomes) {
            let note = match *outcome {
                Outcome::NotSelected => Note::NotSelected,
                Outcome::Hooked { id, is_intrinsic } => Note::Hooked { method: id, is_intrinsic },
                Outcome::Skipped(why) => Note::Skipped(why),
            };
            if !self.note(note, &[method.name, method.descriptor]) {
                return false;
            }
        }
        rewritten.bytes.is_none() || self.note(Note::Changed, &[])
    }

    /// Returns the rewritten class file, or `None` to leave the class unchanged.
    fn hook(&self, name: Option<&[u8]>, loader: Option<Handle>, bytes: &[u8]) -> Option<Vec<u8>> {
        let name = name.or_else(|| Class::parse(bytes).ok().map(|class| class.name))?;
        let selection = &self.session.selection;
        if rewrite::is_generated(name) {
            return None;
        } else if !selection.reaches(name) || !self.is_due(name) {
            self.note(Note::Class, &[name]);
            return None;
        }
        let hooks_class = self.jvm.hooks_class.as_bytes();
        let rewritten = Class::parse(bytes).and_then(|class| {
            if self.is_lost_to_jfr(&class) {
                return Err(SkipReason::Exempt);
            }
            let rewritten = class.rewrite(selection, hooks_class, |method| self.id_of(name, method))?;
            if rewritten.bytes.is_some() && !self.has_memory_to_restore(&class) {
                return Err(SkipReason::LowMemory);
            }
            match rewritten.bytes.is_none()
                || loader.is_none_or(|loader| self.jvm.resolve_hook_classes(self.jni, loader))
            {
                true => Ok((class, rewritten)),
                false => Err(SkipReason::HooksNotVisible),
            }
        });
        let (class, rewritten) = match rewritten {
            Ok(rewritten) => rewritten,
            Err(why) => {
                self.report_skipped(name, why);
                return None;
            }
        };
        let is_noted = self.note_outcomes(name, &class, &rewritten);
        let hooked = rewritten.bytes?;
        if !is_noted {
            self.count_unnamed_class();
            return None;
        }
        if self.thread.batch_classes_left.get() == 0 {
            self.session.changed_at_ns.store(sys::monotonic_ns(), Relaxed);
        }
        // The stop flag is checked under the lock, so a class is either restored or never changed.
        let was_changed = self.session.with_class(name, |state| {
            (!self.session.is_stopped()).then(|| core::mem::replace(&mut state.is_changed, true))
        })?;
        if !was_changed {
            self.session.restoring_bytes.fetch_add(metadata_bytes(class.methods.len()), Relaxed);
            Redefinitions { jvm: self.jvm, jni: self.jni }.note_changed(name);
        }
        Some(hooked)
    }

    /// JFR rewrites an event class as it loads, and keeps the bytes that it was given as the original ones. Hooks
    /// that were inserted then could never be removed, which matters unless the JVM ends with the run.
    fn is_lost_to_jfr(&self, class: &Class<'_>) -> bool {
        let is_event = loaded::is_jfr_event(class.name) || class.parent == Some(b"jdk/jfr/Event");
        is_event && !self.session.config.pauses && self.thread.batch_classes_left.get() == 0
    }

    fn is_due(&self, class: &[u8]) -> bool {
        self.session.narrow_includes().any(|patterns| patterns.reaches(class))
            || self.session.class_is(class, |state| state.was_sampled)
    }

    /// A class in one of the agent's own batches has already been checked against jvmscope's permit.
    fn has_memory_to_restore(&self, class: &Class<'_>) -> bool {
        let needed = self.session.restoring_bytes.load(Relaxed) + metadata_bytes(class.methods.len());
        self.thread.batch_classes_left.get() > 0
            || needed <= self.session.headroom_bytes.load(Relaxed)
            || self.session.class_is(class.name, |state| state.is_changed)
    }

    /// Returns `None` for a method that is not worth its hooks.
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
            id => Some(id.ok_or(SkipReason::TooManyMethods)),
        }
    }
}
