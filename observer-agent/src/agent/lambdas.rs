//! Finds the selected lambdas of classes that are already loaded, by the proxy classes that the JVM makes for them.
//!
//! A proxy cannot be changed. But it is named after the class that has the lambda's body, and that one can.

use alloc::vec::Vec;

use super::busy_loops;
use super::classes::Instrumenter;
use super::jni::Handle;
use super::jvm::Jvm;
use crate::rewrite::SkipReason;

const PROXY_MARK: &[u8] = b"$$Lambda";
const LOCAL_REFS: usize = 16;

impl Instrumenter<'_> {
    /// If `class` is the proxy of a lambda that should be hooked now, returns the request for that.
    fn meet_lambda(&self, class: Handle) -> Option<u64> {
        let (jvmti, session) = (self.jvm.jvmti, self.session);
        let name = jvmti.type_name(class)?;
        let host = name.get(..name.windows(PROXY_MARK.len()).position(|part| part == PROXY_MARK)?)?;
        let mut methods = jvmti.methods(class)?.into_iter().filter_map(|id| jvmti.method_signature(id));
        let method = methods
            .find(|[name, _]| !matches!(name.as_slice(), [b'<', ..] | b"get$Lambda" | b"writeReplace"))?;
        let learn = |interface| {
            let types = self.ancestors(|| self.jni.new_local_ref(interface).into_iter().collect());
            let (name, ancestors) = types.split_first()?;
            session.hierarchy.with(|hierarchy| hierarchy.learn_supertypes(name, ancestors));
            Some(name.clone())
        };
        // The superclass comes first.
        let interfaces =
            || Vec::from_iter(Jvm::supertypes(self.jni, class).into_iter().skip(1).filter_map(learn));
        let interfaces = self.jni.with_local_frame_of(LOCAL_REFS, interfaces)?;
        let request = session.hierarchy.with(|hierarchy| {
            let aliases =
                Some(hierarchy.meet_lambda(host, &interfaces, &method)).filter(|all| !all.is_empty())?;
            session.with_class(host, |state| state.has_aliases = true);
            let is_due = session.narrow_includes().any(|patterns| patterns.matches_as(host, &aliases, None));
            // The frame that makes the lambda would go on in the old code.
            let would_strand = hierarchy.unresolved.contains(host)
                && busy_loops::may_become_busy(self.jvm, self.jni, session.config, host)
                && hierarchy.unresolved.remove(host);
            is_due.then(|| (!would_strand).then(|| self.request_hooks(hierarchy, &[host.into()])))
        })?;
        if request.is_none() {
            self.report_skipped(host, SkipReason::BusyLoop);
        }
        request
    }

    /// This is for `ClassPrepare`, which comes before the lambda's first call.
    pub fn await_lambda(&self, class: Handle) {
        if let Some(request) = (!self.session.is_flat).then(|| self.meet_lambda(class)).flatten() {
            self.await_hooks(request, self.jvm.jvmti.loader(class));
        }
    }

    pub fn meet_linked_lambdas(&self) {
        if !self.session.is_flat {
            self.jni.with_local_frame(|| {
                let classes = self.jvm.jvmti.loaded_classes().unwrap_or_default();
                self.jni.ensure_local_capacity(classes.len());
                classes.into_iter().for_each(|class| _ = self.meet_lambda(class));
            });
        }
    }
}
