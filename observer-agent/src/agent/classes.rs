//! Hooks classes as they load, hooks those that are loaded, and restores them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use super::c;
use super::java::Java;
use super::jni::{Handle, Jni};
use super::jvmti::Jvmti;
use super::session::Session;
use super::threads::Thread;
use crate::control::Unrestored;
use crate::record::Note;
use crate::rewrite::{self, Class, Outcome, Refusal};

/// Each batch stops the JVM once, for a time that grows with it.
const BATCH: usize = 64;
/// A class is listed as loaded only a little after the moment at which it can be hooked.
const LOADING_NS: u64 = 100_000_000;

/// Retransforming one of these has JFR start, or add its code a second time, which can fail.
const JFR_EVENT_PACKAGES: [&[u8]; 2] = [b"jdk/internal/event/", b"jdk/jfr/events/"];

/// One thread's work on classes, in a session.
pub struct Work<'a> {
    pub java: &'a Java,
    pub session: &'a Session,
    pub thread: &'a Thread,
    pub jni: Jni,
}

/// JVMTI's `ClassFileLoadHook`.
pub unsafe extern "C" fn on_class_file(
    jvmti: Jvmti,
    jni: Jni,
    _redefined: Option<Handle>,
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
    let hooked = thread.in_session(|session| Work { java, session, thread, jni }.hook(name, loader, bytes));
    if let Some(hooked) = hooked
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

    fn leave_alone(&self, class: &[u8], why: Refusal) -> Option<()> {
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
        } else if !selection.reaches(name) {
            return self.note(Note::Class, &[name]).and(None);
        }
        let hooks_class = self.java.hooks_class.as_bytes();
        let rewritten = Class::parse(bytes).and_then(|class| {
            let rewritten = class.rewrite(selection, hooks_class, || self.session.next_id())?;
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
        self.session.changed_at_ns.store(c::monotonic_ns(), Relaxed);
        // The mark is checked under the lock, so a class is either restored or never changed.
        self.session
            .changed
            .with(|changed| (!self.session.is_stopped()).then(|| changed.insert(name.into())))?;
        Some(hooked)
    }

    /// Whether the class has a selected method, as far as can be told without its bytes.
    fn is_wanted(&self, class: Handle, name: &[u8]) -> bool {
        let (jvmti, selection) = (self.java.jvmti, &self.session.selection);
        self.note(Note::Class, &[name]);
        if !selection.reaches(name) || selection.selects(name, None) {
            return selection.reaches(name);
        }
        jvmti.methods(class).is_none_or(|methods| {
            methods.into_iter().filter_map(|method| jvmti.method_name(method)).any(|method| {
                selection.selects(name, Some(&method))
                    || self.note(Note::Passed, &[&method]).and(None).unwrap_or(false)
            })
        })
    }

    /// Hooks the selected classes that were loaded before the session began.
    pub fn hook_loaded(&self, skips: impl Fn(&[u8]) -> bool) {
        // In a running JVM, a class that began to load before the session was not offered, and is not yet listed.
        if self.thread.is_own.get() {
            c::sleep_ms((LOADING_NS / 1_000_000) as u32);
        }
        let is_spared = |name: &[u8]| {
            let is_event = JFR_EVENT_PACKAGES.iter().any(|package| name.starts_with(package));
            is_event.then(|| self.leave_alone(name, Refusal::Exempt)).is_some()
        };
        let wanted = |class, name: &[u8]| !skips(name) && self.is_wanted(class, name) && !is_spared(name);
        retransform(
            self.java.jvmti,
            self.jni,
            wanted,
            || self.session.is_stopped(),
            |name| {
                self.leave_alone(name, Refusal::Rejected);
            },
        );
        self.note(Note::Ready, &[]);
    }
}

pub fn loaded_names(jvmti: Jvmti, jni: Jni) -> Option<BTreeSet<Vec<u8>>> {
    jni.framed(|| {
        let classes = jvmti.loaded_classes()?;
        jni.expect_references(classes.len());
        Some(classes.into_iter().filter_map(|class| jvmti.class_name(class)).collect())
    })
}

/// For a session that has stopped. With no hook in the way, retransforming gives a class its own code back.
pub fn restore(java: &Java, session: &Session) -> Unrestored {
    let changed = session.changed.with(core::mem::take);
    let mut unrestored = Unrestored::default();
    if changed.is_empty() {
        return unrestored;
    }
    let since_ns = c::monotonic_ns().saturating_sub(session.changed_at_ns.load(Relaxed));
    c::sleep_ms((LOADING_NS.saturating_sub(since_ns) / 1_000_000) as u32);
    let work = |jni| {
        retransform(java.jvmti, jni, |_, name| changed.contains(name), || false, |name| unrestored.add(name))
    };
    if java.vm.attached(work).flatten().is_none() {
        changed.iter().for_each(|name| unrestored.add(name));
    }
    unrestored
}

fn retransform(
    jvmti: Jvmti,
    jni: Jni,
    wanted: impl Fn(Handle, &[u8]) -> bool,
    gives_up: impl Fn() -> bool,
    mut on_refusal: impl FnMut(&[u8]),
) -> Option<()> {
    jni.framed(|| {
        let mut classes = jvmti.loaded_classes()?;
        jni.expect_references(classes.len());
        classes.retain(|class| {
            jvmti
                .class_name(*class)
                .is_some_and(|name| !rewrite::is_generated(&name) && wanted(*class, &name))
        });
        for batch in
            classes.chunks(BATCH).take_while(|_| !gives_up()).filter(|batch| !jvmti.retransform(batch))
        {
            for class in batch.iter().filter(|class| !jvmti.retransform(&[**class])) {
                on_refusal(&jvmti.class_name(*class).unwrap_or_default());
            }
        }
        Some(())
    })
}
