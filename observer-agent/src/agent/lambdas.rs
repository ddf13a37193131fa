//! Finds the selected lambdas of classes that are already loaded, by the proxy classes that the JVM makes for them.
//!
//! A proxy cannot be changed. But it is named after the class that has the lambda's body, and that one can.

use alloc::vec::Vec;

use super::classes::Instrumenter;
use super::jni::Handle;
use super::jvm::Jvm;
use crate::hierarchy::Name;

const PROXY_MARK: &[u8] = b"$$Lambda";
const LOCAL_REFS: usize = 16;

impl Instrumenter<'_> {
    /// Returns whether `class` is the proxy of a lambda that should be hooked now.
    fn meet_lambda(&self, class: Handle) -> Option<bool> {
        let (jvmti, session) = (self.jvm.jvmti, self.session);
        let name = jvmti.type_name(class)?;
        let host = name.get(..name.windows(PROXY_MARK.len()).position(|part| part == PROXY_MARK)?)?;
        let methods =
            Vec::from_iter(jvmti.methods(class)?.into_iter().filter_map(|id| jvmti.method_name(id)));
        let is_its_own =
            |name: &&Name| !matches!(name.as_slice(), [b'<', ..] | b"get$Lambda" | b"writeReplace");
        let method = methods.iter().find(is_its_own)?;
        // The superclass comes first, and marker interfaces last.
        let functional = || Jvm::supertypes(self.jni, class).into_iter().skip(1).take(1).collect();
        let types = self.jni.with_local_frame_of(LOCAL_REFS, || self.ancestors(functional))?;
        let (interface, ancestors) = types.split_first()?;
        let aliases =
            session.hierarchy.with(|hierarchy| hierarchy.meet_lambda(host, interface, ancestors, method));
        if aliases.is_empty() {
            return None;
        }
        session.with_class(host, |state| state.has_aliases = true);
        Some(session.narrow_includes().any(|patterns| patterns.matches_as(host, &aliases, None)))
    }

    /// This is for `ClassPrepare`, which comes before the lambda's first call.
    pub fn await_lambda(&self, class: Handle) {
        if !self.session.is_flat && self.meet_lambda(class) == Some(true) {
            self.await_worker();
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
