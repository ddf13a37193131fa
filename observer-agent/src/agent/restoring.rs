//! Gives each changed class its own code back, once a session has stopped. It needs no jvmscope.

use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::Relaxed;

use super::batches::Batches;
use super::java::Java;
use super::jni::Jni;
use super::jvmti::Frame;
use super::loaded::{self, Name};
use super::patches::Patches;
use super::session::Session;
use super::stacks::Stacks;
use super::{c, loops};
use crate::message::Names;

/// A class is listed as loaded only a little after the moment at which it can be hooked.
pub const LOADING_MS: u32 = 100;

#[derive(Default)]
pub struct Outcome {
    /// Restoring these would have left a busy loop interpreted.
    pub kept: Names,
    /// There was no room to restore these.
    pub unfit: Names,
    pub refused: Names,
}

/// With no hook in the way, retransforming gives a class its own code back.
pub fn restore(java: &'static Java, session: &Session, batches: &mut Batches<'_>) -> Outcome {
    let (mut changed, mut outcome) = (BTreeSet::<Name>::new(), Outcome::default());
    session.classes.with(|classes| {
        changed.extend(classes.iter().filter(|(_, state)| state.is_changed).map(|(name, _)| name.clone()));
    });
    if changed.is_empty() {
        return outcome;
    }
    let since_ms = c::monotonic_ns().saturating_sub(session.changed_at_ns.load(Relaxed)) / 1_000_000;
    c::sleep_ms(u64::from(LOADING_MS).saturating_sub(since_ms) as u32);
    let work = |jni: Jni| {
        let is_at_risk = |class: &[u8], Frame(method, _): Frame| {
            let name = method.and_then(|method| java.jvmti.method_name(method)).unwrap_or_default();
            session.class_is(class, |state| state.is_changed && !state.had_frames.contains(&name))
        };
        for name in loops::find_busy(java, jni, session.orders, &mut Stacks::new(java, jni), is_at_risk).busy
        {
            changed.remove(&name);
            outcome.kept.add(&name);
        }
        loaded::with_classes(
            java.jvmti,
            jni,
            |name| changed.contains(name),
            |mut classes| {
                // The program may have used up what was kept for this.
                let mut room = session.pool.restoring_room.load(Relaxed).wrapping_sub(1);
                classes.retain(|(class, name)| {
                    let left = room.checked_sub(loaded::metadata_bytes_of(java.jvmti, *class));
                    match left {
                        Some(left) => room = left,
                        None => outcome.unfit.add(name),
                    }
                    left.is_some()
                });
                let mut left = classes.as_slice();
                while !left.is_empty() {
                    batches.wait_for_turn();
                    let (batch, rest) =
                        left.split_at_checked(batches.pacer.batch_size()).unwrap_or((left, &[]));
                    batches.retransform(batch, &mut |name| outcome.refused.add(name));
                    batches.report(rest.len());
                    left = rest;
                }
            },
        )?;
        let patches = Patches { java, jni };
        if patches.are_at_risk() {
            loaded::with_classes(
                java.jvmti,
                jni,
                |_| true,
                |classes| {
                    for (class, name) in classes {
                        patches.remember(class, &name);
                    }
                },
            );
        }
        Some(())
    };
    if java.vm.attached(work).flatten().is_none() {
        for name in &changed {
            outcome.refused.add(name);
        }
    }
    outcome
}
