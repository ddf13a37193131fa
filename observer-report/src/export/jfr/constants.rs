//! The constant pools: threads, classes, methods and stacks, which events refer to by id.

use std::collections::BTreeMap;

use observer_events::event::sample::{FunctionKind, ThreadRole};
use observer_events::event::stack::FrameKind;
use observer_events::event::{escape_controls, parameter_types};

use super::encoding::Fields;
use super::types::Type;
use crate::export::pool::Pool;
use crate::model::{Entry, Frame, Profile};

const CHECKPOINT_EVENT: u64 = 1;
/// It is the id of no constant, and a flag or a number that is not known.
pub const NONE: u64 = 0;

#[derive(Default)]
pub struct Constants {
    pools: BTreeMap<Type, Pool<Fields>>,
    /// The size of all the constants.
    pub bytes: usize,
}

impl Constants {
    pub fn id(&mut self, of: Type, fields: Fields) -> u64 {
        let (pool, size) = (self.pools.entry(of).or_default(), fields.0.len());
        let (known, id) = (pool.count(), pool.id(fields));
        self.bytes += if id > known { size } else { 0 };
        id
    }

    /// For a type whose one field is a string.
    pub fn text(&mut self, of: Type, text: &str) -> u64 {
        self.id(of, Fields::default().text(Some(&escape_controls(text))))
    }

    pub fn thread(&mut self, profile: &Profile, thread: u32) -> u64 {
        let thread = &profile.threads.all[thread as usize];
        let (title, tid) = (profile.thread_title(thread), thread.tid.map_or(NONE, |tid| tid.0.into()));
        let name = escape_controls(&title);
        let java_name = (thread.role == ThreadRole::Java).then_some(&*name);
        let (java_id, group) = (NONE, NONE);
        self.id(
            Type::Thread,
            Fields::default().text(Some(&name)).number(tid).text(java_name).number(java_id).number(group),
        )
    }

    /// Takes the JVM's form of the name: `java/lang/String` or `[B`.
    pub fn class(&mut self, name: &str) -> u64 {
        let package =
            name.rsplit_once('/').filter(|_| !name.starts_with('[')).map_or(NONE, |(package, _)| {
                let name = self.text(Type::Symbol, package);
                self.id(Type::Package, Fields::of([name]))
            });
        let (loader, name, modifiers, is_hidden) = (NONE, self.text(Type::Symbol, name), NONE, NONE);
        self.id(Type::Class, Fields::of([loader, name, package, modifiers, is_hidden]))
    }

    /// A native function has its library for a class. Readers parse a descriptor, so each method needs a valid one.
    pub fn method(&mut self, entry: &Entry) -> u64 {
        let (method, owner) = (entry.method(), &entry.names.owner);
        let class = self.class(match entry.names.kind {
            FunctionKind::Java | FunctionKind::Hidden => owner,
            FunctionKind::Kernel => "kernel",
            _ if owner.is_empty() => "jvm",
            _ => owner.trim_matches(['[', ']']),
        });
        self.method_of(class, &method.name, &method.signature)
    }

    pub fn method_of(&mut self, class: u64, name: &str, signature: &str) -> u64 {
        let descriptor = if parameter_types(signature).is_some() { signature } else { "()V" };
        let [name, descriptor] = [name, descriptor].map(|text| self.text(Type::Symbol, text));
        let (modifiers, is_hidden) = (NONE, NONE);
        self.id(Type::Method, Fields::of([class, name, descriptor, modifiers, is_hidden]))
    }

    pub fn push(self, out: &mut Vec<u8>) {
        let (start_time, duration, to_previous, flags) = (0, 0, 0, 0);
        let mut event = Fields::of([start_time, duration, to_previous, flags, self.pools.len() as u64]);
        for (of, pool) in self.pools {
            event = event.number(of as u64).number(pool.count());
            event =
                pool.into_items().fold(event, |event, (id, constant)| event.number(id).bytes(&constant.0));
        }
        event.push_event(CHECKPOINT_EVENT, out);
    }
}

/// The JDK has the first four, and async-profiler added the others.
pub const FRAME_TYPES: [&str; 6] = ["Interpreted", "JIT compiled", "Inlined", "Native", "C++", "Kernel"];

/// Gives a position in [`FRAME_TYPES`].
pub fn frame_type(entry: &Entry, frame: Option<&Frame>) -> usize {
    match (entry.names.kind, frame.map(|frame| frame.kind)) {
        (kind, Some(FrameKind::Interpreted)) if kind.is_java() => 0,
        (kind, Some(FrameKind::Compiled)) if kind.is_java() => 1,
        (kind, Some(FrameKind::Inlined)) if kind.is_java() => 2,
        (FunctionKind::Vm, _) => 4,
        (FunctionKind::Kernel, _) => 5,
        _ => 3,
    }
}

/// Turns `byte[]` into `[B`, and `java.lang.String` into `java/lang/String`.
pub fn internal_name(java_type: &str) -> String {
    let element = java_type.trim_end_matches("[]");
    let (dimensions, class) = ("[".repeat((java_type.len() - element.len()) / 2), element.replace('.', "/"));
    let is_element =
        |letter: &char| observer_events::event::java_type(&format!("[{letter}")) == format!("{element}[]");
    match "ZBCSIJFD".chars().find(is_element) {
        _ if dimensions.is_empty() => class,
        Some(letter) => format!("{dimensions}{letter}"),
        None => format!("{dimensions}L{class};"),
    }
}

#[cfg(test)]
mod tests {
    use observer_events::event::java_type;

    use super::*;

    #[test]
    fn a_class_gets_back_the_name_that_the_jvm_has_for_it() {
        for name in ["[B", "[[J", "[Ljava/util/Map$Entry;", "[LB;", "java/lang/String", "B"] {
            assert_eq!(internal_name(&java_type(name)), name);
        }
    }
}
