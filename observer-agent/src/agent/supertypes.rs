//! Gives the [`Hierarchy`](crate::hierarchy::Hierarchy) what it needs to know of a JVM's classes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::classes::Instrumenter;
use super::jni::Handle;
use super::jvm::Jvm;
use super::loaded::ClassName;
use crate::hierarchy::{Aliases, Member, Shape};
use crate::rewrite::{Class, access};

const MAX_ANCESTORS: usize = 1024;
const LOCAL_REFS: usize = 256;

impl Instrumenter<'_> {
    /// Names these types and all of their supertypes, reviews those that need it, and deletes the references.
    fn with_ancestors(&self, mut pending: Vec<Handle>) -> Vec<ClassName> {
        let mut names = Vec::new();
        while let Some(class) = pending.pop() {
            if let Some(name) = self
                .jvm
                .jvmti
                .type_name(class)
                .filter(|name| names.len() < MAX_ANCESTORS && !names.contains(name))
            {
                if self.session.hierarchy.with(|hierarchy| hierarchy.needs_review(&name)) {
                    let shape = self.shape(class, &name);
                    self.session.hierarchy.with(|hierarchy| hierarchy.review(&shape));
                }
                names.push(name);
                pending.extend(Jvm::supertypes(self.jni, class));
            }
            self.jni.delete_local_ref(class);
        }
        names
    }

    pub fn ancestors(&self, supertypes: impl FnOnce() -> Vec<Handle>) -> Vec<ClassName> {
        let find = || self.jni.with_local_frame_of(LOCAL_REFS, || self.with_ancestors(supertypes()));
        Jvm::is_up().then(find).flatten().unwrap_or_default()
    }

    fn resolve(&self, shape: &Shape, ancestors: &[ClassName]) -> Aliases {
        let aliases = self.session.hierarchy.with(|hierarchy| hierarchy.resolve(shape, ancestors));
        if !aliases.is_empty() {
            self.session.with_class(&shape.name, |state| state.has_aliases = true);
        }
        aliases
    }

    /// This is for `ClassFileLoadHook`. It may load the class's supertypes, as the JVM is about to do.
    pub fn aliases_in_file(
        &self,
        class: &Class<'_>,
        loader: Option<Handle>,
        redefined: Option<Handle>,
    ) -> Aliases {
        let (shape, loading, hierarchy) = (class.shape(), &self.thread.loading, &self.session.hierarchy);
        let needs_ancestors = hierarchy.with(|hierarchy| {
            hierarchy.observe(&shape);
            hierarchy.needs_ancestors(&shape)
        });
        // What the class inherits is passed up first, for any supertype that has yet to load.
        let aliases = self.resolve(&shape, &[]);
        let has_unresolved = |names: &[ClassName]| {
            hierarchy.with(|hierarchy| names.iter().any(|name| hierarchy.unresolved.contains(name)))
        };
        // A class that is its own supertype is for the JVM to refuse.
        if !(needs_ancestors || has_unresolved(&shape.supertypes)) || loading.borrow().contains(&shape.name) {
            return aliases;
        }
        loading.borrow_mut().push(shape.name.clone());
        let resolve = || {
            let load = |name: &ClassName| Jvm::load_class(self.jni, name, loader);
            // To ask a loader may take its lock, which a thread that waits for the worker may hold.
            let supertypes = match redefined {
                Some(class) => Jvm::supertypes(self.jni, class),
                None => shape.supertypes.iter().filter_map(load).collect(),
            };
            let walk = || {
                self.ancestors(|| {
                    supertypes.iter().filter_map(|class| self.jni.new_local_ref(*class)).collect()
                })
            };
            let ancestors = walk();
            let aliases = self.resolve(&shape, &ancestors);
            // The second walk settles the supertypes that gain nothing from this class.
            if has_unresolved(&ancestors) {
                walk();
            }
            (aliases, hierarchy.with(|hierarchy| self.request_hooks(hierarchy, &ancestors)))
        };
        let resolved = Jvm::is_up().then(|| self.jni.with_local_frame_of(LOCAL_REFS, resolve)).flatten();
        loading.borrow_mut().pop();
        let (aliases, request) = resolved.unwrap_or((aliases, 0));
        self.await_hooks(request, loader);
        aliases
    }

    fn shape(&self, class: Handle, name: &[u8]) -> Shape {
        let (jvmti, modifiers) = (self.jvm.jvmti, self.jvm.jvmti.class_modifiers(class));
        let declared = |method| {
            Some(Member {
                signature: jvmti.method_signature(method)?,
                access: jvmti.method_modifiers(method),
            })
        };
        let supertypes = || {
            Jvm::supertypes(self.jni, class).into_iter().filter_map(|class| jvmti.type_name(class)).collect()
        };
        Shape {
            name: name.into(),
            supertypes: self.jni.with_local_frame_of(LOCAL_REFS, supertypes).unwrap_or_default(),
            is_interface: modifiers & access::INTERFACE != 0,
            is_abstract: modifiers & access::ABSTRACT != 0,
            methods: jvmti.methods(class).map(|methods| methods.into_iter().filter_map(declared).collect()),
            lambdas: None,
        }
    }

    /// Returns the aliases of those of `classes` that have any, by position.
    pub fn aliases_of_loaded(&self, classes: &[(Handle, ClassName)]) -> BTreeMap<usize, Aliases> {
        let (hierarchy, mut found) = (&self.session.hierarchy, BTreeMap::new());
        if self.session.is_flat {
            return found;
        }
        let is_named = |name: &[u8]| hierarchy.with(|hierarchy| hierarchy.names(name));
        for (class, name) in classes.iter().filter(|(_, name)| is_named(name)) {
            let shape = self.shape(*class, name);
            hierarchy.with(|hierarchy| hierarchy.observe(&shape));
        }
        let leads_down = hierarchy.with(|hierarchy| hierarchy.leads_down());
        let mut positions = Vec::from_iter(0..classes.len());
        // Each round passes inherited methods one level further up.
        while !positions.is_empty() {
            for (position, (class, name)) in positions.iter().filter_map(|at| Some((*at, classes.get(*at)?)))
            {
                let ancestors = if leads_down {
                    self.ancestors(|| Jvm::supertypes(self.jni, *class))
                } else {
                    Vec::new()
                };
                if is_named(name) || ancestors.iter().any(|ancestor| is_named(ancestor)) {
                    found.insert(position, self.resolve(&self.shape(*class, name), &ancestors));
                }
            }
            let unresolved = hierarchy.with(|hierarchy| hierarchy.unresolved.clone());
            positions = Vec::from_iter(
                (0..).zip(classes).filter(|(_, (_, name))| unresolved.contains(name)).map(|(at, _)| at),
            );
        }
        found.retain(|_, aliases| !aliases.is_empty());
        found
    }
}
