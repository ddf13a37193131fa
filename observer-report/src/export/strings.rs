//! The string table of pprof and OTLP, whose first string is the empty one.

use observer_events::event::escape_controls;

use super::pool::Pool;
use super::pprof::ValueType;

#[derive(Default)]
pub struct Strings(Pool<String>);

impl Strings {
    pub fn id(&mut self, text: &str) -> u64 {
        if text.is_empty() { 0 } else { self.0.id(escape_controls(text).into_owned()) }
    }

    pub fn value_type(&mut self, kind: &str, unit: &str) -> ValueType {
        ValueType { kind: self.id(kind), unit: self.id(unit) }
    }

    pub fn into_table(self) -> Vec<String> {
        self.0.into_table()
    }
}
