//! Restores the original code of each changed class once a session has stopped. This works without jvmscope.

use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::Relaxed;

use super::batches::Batches;
use super::jni::Jni;
use super::jvm::Jvm;
use super::jvmti::Frame;
use super::loaded::{self, ClassName};
use super::redefinitions::Redefinitions;
use super::session::Session;
use super::stacks::Stacks;
use super::{busy_loops, sys};
use crate::message::ClassNames;

/// JVMTI lists a class as loaded only a little after `ClassFileLoadHook` has seen it.
pub const LOADING_MS: u32 = 100;

#[derive(Default)]
pub struct Outcome {
    /// Restoring these classes would have left a busy loop interpreted.
    pub kept: ClassNames,
    /// The JVM had no memory to restore these classes.
    pub too_large: ClassNames,
    pub refused: ClassNames,
}

/// The session has stopped, so `ClassFileLoadHook` inserts no hooks, and retransforming yields the original code.
pub fn restore(jvm: &'static Jvm, session: &Session, batches: &mut Batches<'_>) -> Outcome {
    let (mut changed, mut outcome) = (BTreeSet::<ClassName>::new(), Outcome::default());
    session.classes.with(|classes| {
        changed.extend(classes.iter().filter(|(_, state)| state.is_changed).map(|(name, _)| name.clone()));
    });
    if changed.is_empty() {
        return outcome;
    }
    let since_ms = sys::monotonic_ns().saturating_sub(session.changed_at_ns.load(Relaxed)) / 1_000_000;
    sys::sleep_ms(u64::from(LOADING_MS).saturating_sub(since_ms) as u32);
    let restore_all = |jni: Jni| {
        let is_at_risk = |class: &[u8], Frame(method, _): Frame| {
            let name = method.and_then(|method| jvm.jvmti.method_name(method)).unwrap_or_default();
            session.class_is(class, |state| state.is_changed && !state.had_frames.contains(&name))
        };
        for name in
            busy_loops::find_busy(jvm, jni, session.config, &mut Stacks::new(jvm, jni), is_at_risk).busy
        {
            changed.remove(&name);
            outcome.kept.add(&name);
        }
        let listed = loaded::with_classes(
            jvm.jvmti,
            jni,
            |name| changed.contains(name),
            |mut classes| {
                // The program may have used up the memory that was reserved for restoring.
                let mut headroom = session.pool.restore_headroom.load(Relaxed).wrapping_sub(1);
                classes.retain(|(class, name)| {
                    let left = headroom.checked_sub(loaded::metadata_bytes_of(jvm.jvmti, *class));
                    match left {
                        Some(left) => headroom = left,
                        None => outcome.too_large.add(name),
                    }
                    left.is_some()
                });
                let mut left = classes.as_slice();
                while !left.is_empty() {
                    batches.wait_for_pacer();
                    let (batch, rest) =
                        left.split_at_checked(batches.pacer.batch_size()).unwrap_or((left, &[]));
                    batches.retransform(batch, &mut |name| outcome.refused.add(name));
                    batches.report(rest.len());
                    left = rest;
                }
            },
        );
        if listed.is_none() {
            return false;
        }
        let redefinitions = Redefinitions { jvm, jni };
        if redefinitions.are_at_risk() {
            loaded::with_classes(
                jvm.jvmti,
                jni,
                |_| true,
                |classes| {
                    for (class, name) in classes {
                        redefinitions.remember(class, &name);
                    }
                },
            );
        }
        true
    };
    if jvm.vm.with_attached_thread(restore_all) != Some(true) {
        for name in &changed {
            outcome.refused.add(name);
        }
    }
    outcome
}
