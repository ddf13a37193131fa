//! The JSON fields that views share.

use std::io;

use observer_events::event::sample::FunctionName;
use observer_events::output::json::push_text;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::context::Context;
use crate::cost::{Cost, Unit};
use crate::model::{Source, Totals};

/// Escapes the control characters that JSON allows and a terminal would act on.
struct SafeInTerminal;

impl serde_json::ser::Formatter for SafeInTerminal {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        let mut quoted = Vec::new();
        push_text(&mut quoted, fragment);
        writer.write_all(&quoted[1..quoted.len() - 1])
    }
}

pub fn push(object: &impl Serialize, out: &mut Vec<u8>) {
    // A vector takes any write, and every key is a string.
    _ = object.serialize(&mut serde_json::Serializer::with_formatter(out, SafeInTerminal));
}

pub fn push_line(object: &impl Serialize, out: &mut Vec<u8>) {
    push(object, out);
    out.push(b'\n');
}

/// Writes an object with one field.
pub fn push_list(key: &str, rows: impl Iterator<Item = impl Serialize>, out: &mut Vec<u8>) {
    push_line(&std::collections::BTreeMap::from([(key, Vec::from_iter(rows))]), out);
}

/// A flag is written only where it is true.
pub fn flag(is_set: bool) -> Option<bool> {
    is_set.then_some(true)
}

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Figures {
    samples: Option<u64>,
    count: Option<u64>,
    elapsed_ns: u64,
    /// The inner `None` stands for a time that was not measured, and is written as `null`.
    cpu_ns: Option<Option<u64>>,
    bytes: Option<u64>,
    exceptions: Option<u64>,
    own_elapsed_ns: Option<u64>,
    own_cpu_ns: Option<Option<u64>>,
    own_bytes: Option<u64>,
    own_exceptions: Option<u64>,
}

#[skip_serializing_none]
#[derive(Default, Serialize)]
pub struct Name<'a> {
    pub name: &'a str,
    kind: Option<&'a str>,
    class: Option<&'a str>,
    method: Option<&'a str>,
    sig: Option<&'a str>,
    library: Option<&'a str>,
    symbol: Option<&'a str>,
    version: Option<&'a str>,
}

/// The fields of two objects, as one.
#[derive(Serialize)]
pub struct Row<N, T> {
    #[serde(flatten)]
    pub name: N,
    #[serde(flatten)]
    pub rest: T,
}

impl<'a> Name<'a> {
    pub fn only(name: &'a str) -> Self {
        Self { name, ..Self::default() }
    }
}

impl<'a> Context<'a> {
    /// `None` unless the report's measure has this unit.
    pub fn amount_in(&self, unit: Unit, cost: Cost) -> Option<u64> {
        (self.request.measure.unit() == unit).then_some(cost.amount)
    }

    pub fn figures(&self, total: Cost) -> Figures {
        let is_sampled = self.profile.is_sampled;
        Figures {
            samples: is_sampled.then_some(total.count),
            count: (!is_sampled).then_some(total.count),
            elapsed_ns: total.elapsed_ns,
            cpu_ns: Some(self.profile.has_cpu().then_some(total.cpu_ns)),
            bytes: self.amount_in(Unit::Bytes, total),
            exceptions: self.amount_in(Unit::Exceptions, total),
            own_elapsed_ns: None,
            own_cpu_ns: None,
            own_bytes: None,
            own_exceptions: None,
        }
    }

    pub fn figures_with_own(&self, Totals { own, total }: Totals) -> Figures {
        let own = self.figures(own);
        Figures {
            own_elapsed_ns: Some(own.elapsed_ns),
            own_cpu_ns: own.cpu_ns,
            own_bytes: own.bytes,
            own_exceptions: own.exceptions,
            ..self.figures(total)
        }
    }

    fn name(&self, title: &'a str, names: &'a FunctionName) -> Name<'a> {
        let [owner, name, sig] = [&names.owner, &names.name, &names.signature].map(|text| Some(&**text));
        let common = Name { kind: Some(names.kind.name()), ..Name::only(title) };
        match names.kind.is_java() || self.profile.source == Source::Calls {
            true => Name { class: owner, method: name, sig, ..common },
            false => Name { library: owner, symbol: name, ..common },
        }
    }

    pub fn function_name(&self, function: u32) -> Name<'a> {
        self.name(&self.projection.titles[function as usize], self.profile.symbols.names(function))
    }

    pub fn entry_name(&self, entry: u32) -> Name<'a> {
        let entry = self.entry(entry);
        Name { version: entry.version.as_deref(), ..self.name(&entry.title, &entry.names) }
    }
}
