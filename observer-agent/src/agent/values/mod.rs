//! Captures a call's values. Hooks pass them one by one, and they wait here for the hook that records the call.
//!
//! Only fields are read, so no code of the program runs, and every reference is gone when the hook returns.

mod collections;
mod layouts;
mod reader;

use alloc::vec::Vec;

pub use self::layouts::Layouts;
use self::reader::Reader;
use super::calls;
use super::jni::{Handle, Jni, Value};
use super::jvm::Jvm;
use super::session::Session;
use crate::capture::Root;
use crate::rewrite::hooks::{point, what};
use crate::value::{self, HEADER_BYTES, item};

/// A buffer that has grown past this is freed after use, since there may be thousands of threads.
const KEPT_BYTES: usize = 8 << 10;
/// A path whose steps all succeed holds a few references at once, and a value more for each level.
const LOCAL_REFS: usize = 64;

#[derive(Default)]
pub struct StagedValues {
    bytes: Vec<u8>,
    /// A stack overflow can come between two hooks, so the values say which hook they are for.
    method: u32,
    is_entry: bool,
    units: Vec<u16>,
}

/// What a hook has passed. A parameter's type may already say that it is a string.
#[derive(Clone, Copy)]
enum Passed {
    Any(Value),
    String(Handle),
}

impl StagedValues {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn for_hook(&self, method: u32, point: u16) -> &[u8] {
        let is_for_it = self.method == method && self.is_entry == (point == point::ENTRY);
        if is_for_it { &self.bytes } else { &[] }
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        if self.bytes.capacity() > KEPT_BYTES {
            (self.bytes, self.units) = Default::default();
        }
    }

    fn begin(&mut self, method: u32, is_entry: bool) {
        self.bytes.clear();
        self.bytes.extend([0; HEADER_BYTES]);
        (self.method, self.is_entry) = (method, is_entry);
    }

    fn reader<'a>(&'a mut self, session: &'a Session, jni: Jni) -> Reader<'a> {
        Reader::new(jni, &session.layouts, &mut self.bytes, &mut self.units)
    }

    #[inline(never)]
    pub fn stage_thrown(
        &mut self,
        session: &Session,
        jni: Jni,
        method: u32,
        thrown: Handle,
        with_message: bool,
    ) {
        let name = || Jvm::get()?.jvmti.type_name(jni.class_of(thrown)?);
        self.bytes.clear();
        if session.pool.is_muted(method) {
            return;
        }
        self.begin(method, false);
        self.bytes.push(item::THROWN);
        value::put_name(&mut self.bytes, &name().unwrap_or_else(|| crate::rewrite::hooks::THROWABLE.into()));
        if with_message {
            self.bytes.push(item::MESSAGE);
        }
        let mut reader = self.reader(session, jni);
        match with_message.then(|| Jvm::detail_message(jni, thrown)) {
            Some(Some(message)) => reader.string(message),
            Some(None) => reader.value(Value::Object(None)),
            None => reader.count(),
        }
    }

    #[inline]
    fn stage(&mut self, session: &Session, jni: Jni, method: u32, operand: u16, passed: Passed) {
        let kind = operand & !what::FIRST;
        let path = session.captures.paths.get(usize::from(kind));
        if operand & what::FIRST != 0 {
            self.begin(method, kind != what::RESULT && path.is_none_or(|path| path.root != Root::Result));
        } else if self.is_empty() || self.method != method {
            return;
        }
        match (kind, path) {
            (what::NO_ARGUMENTS, _) => return self.bytes.push(item::ARGUMENTS),
            (what::FIRST_ARGUMENT, _) => self.bytes.extend([item::ARGUMENTS, item::ARGUMENT]),
            (what::ARGUMENT, _) => self.bytes.push(item::ARGUMENT),
            (_, None) => self.bytes.push(item::RESULT),
            (_, Some(path)) => {
                self.bytes.push(item::PATH);
                value::put_name(&mut self.bytes, &path.text);
            }
        }
        let mut reader = self.reader(session, jni);
        let path = path.filter(|path| path.is_identity || !path.steps.is_empty());
        let value = match passed {
            Passed::String(string) if path.is_none() => return reader.string(string),
            Passed::String(string) => Value::Object(Some(string)),
            Passed::Any(value) => value,
        };
        if matches!(value, Value::Object(Some(_))) {
            jni.ensure_local_capacity(LOCAL_REFS);
        }
        match path {
            Some(path) => reader.follow(value, path),
            None => reader.value(value),
        }
    }
}

#[inline]
fn on_value(jni: Jni, passed: Passed, [operand, high, low]: [i32; 3]) {
    let method = (high as u32) << 16 | u32::from(low as u16);
    calls::in_call(method, |session, state| {
        if !session.pool.is_muted(method) {
            state.join(session);
            state.values.stage(session, jni, method, operand as u16, passed);
        }
    });
}

macro_rules! native {
    ($value:ident: $kind:ty => $passed:expr) => {{
        extern "C" fn native(jni: Jni, _class: Handle, $value: $kind, operand: i32, high: i32, low: i32) {
            on_value(jni, $passed, [operand, high, low]);
        }
        native as *const ()
    }};
}

/// There is one for each of [`crate::rewrite::hooks::VALUE_DESCRIPTORS`], in that order.
pub const NATIVES: [*const (); 8] = [
    native!(value: u8 => Passed::Any(Value::Boolean(value != 0))),
    native!(value: u16 => Passed::Any(Value::Char(value))),
    native!(value: i32 => Passed::Any(Value::Integer(value.into()))),
    native!(value: i64 => Passed::Any(Value::Integer(value))),
    native!(value: f32 => Passed::Any(Value::Float(value))),
    native!(value: f64 => Passed::Any(Value::Double(value))),
    native!(value: Option<Handle> => value.map_or(Passed::Any(Value::Object(None)), Passed::String)),
    native!(value: Option<Handle> => Passed::Any(Value::Object(value))),
];
