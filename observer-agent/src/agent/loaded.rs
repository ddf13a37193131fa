//! Lists the classes that a JVM has loaded, and estimates the metaspace that a new version of a class takes.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use super::jni::{Handle, Jni};
use super::jvmti::Jvmti;
use crate::rewrite;

/// Retransforming a class of these packages makes JFR start, or add its code a second time, which can fail.
const JFR_EVENT_PACKAGES: [&[u8]; 2] = [b"jdk/internal/event/", b"jdk/jfr/events/"];

pub type ClassName = Vec<u8>;

/// Passes `action` every modifiable class. The handles are valid until `action` returns.
pub fn with_all_classes<R>(
    jvmti: Jvmti,
    jni: Jni,
    action: impl FnOnce(Vec<(Handle, ClassName)>) -> R,
) -> Option<R> {
    jni.with_local_frame(|| {
        let classes = jvmti.loaded_classes()?;
        jni.ensure_local_capacity(classes.len());
        Some(action(
            classes.into_iter().filter_map(|class| Some((class, jvmti.class_name(class)?))).collect(),
        ))
    })?
}

/// Passes `action` the classes that can be hooked and are `wanted`.
pub fn with_classes<R>(
    jvmti: Jvmti,
    jni: Jni,
    wanted: impl Fn(&[u8]) -> bool,
    action: impl FnOnce(Vec<(Handle, ClassName)>) -> R,
) -> Option<R> {
    with_all_classes(jvmti, jni, |mut classes| {
        classes.retain(|(_, name)| !rewrite::is_generated(name) && wanted(name));
        action(classes)
    })
}

pub fn names(jvmti: Jvmti, jni: Jni) -> BTreeSet<ClassName> {
    with_classes(jvmti, jni, |_| true, |all| all.into_iter().map(|(_, name)| name).collect())
        .unwrap_or_default()
}

/// Each version of a class takes about this much metaspace, besides [`BYTES_PER_METHOD`].
const BYTES_PER_CLASS: u64 = 6 << 10;
const BYTES_PER_METHOD: u64 = 1 << 10;

pub fn metadata_bytes(methods: usize) -> u64 {
    BYTES_PER_CLASS + BYTES_PER_METHOD * methods as u64
}

pub fn metadata_bytes_of(jvmti: Jvmti, class: Handle) -> u64 {
    metadata_bytes(jvmti.methods(class).map_or(0, |methods| methods.len()))
}

pub fn is_jfr_event(name: &[u8]) -> bool {
    JFR_EVENT_PACKAGES.iter().any(|package| name.starts_with(package))
}
