//! Prints the globals that a script writes and never reads, in SystemTap's format.

use std::io::Write;

use super::array::{Array, Element};
use super::key;
use super::machine::State;
use crate::program::{Slot, Target};
use crate::syntax::ast::{Extractor, Sort, SortBy, Type};

/// Writing to a vector cannot fail, so the results of `write!` are dropped throughout.
pub fn append(name: &str, value_type: Type, target: Target, state: &State, out: &mut Vec<u8>) {
    match target {
        Target::Element(array) => append_array(&state.arrays[array as usize], out),
        Target::Variable(Slot::Global(position) | Slot::Local(position)) => {
            _ = write!(out, "{name}=");
            match value_type {
                Type::String => append_quoted(&state.strings[position as usize], out),
                _ => _ = write!(out, "{}", state.longs[position as usize]),
            }
            out.push(b'\n');
        }
    }
}

fn append_array(array: &Array, out: &mut Vec<u8>) {
    let (name, keys) = (&array.shape.name, &array.shape.keys);
    if keys.is_empty() && array.len() == 0 {
        _ = writeln!(out, "{name} @count=0x0");
    }
    let mut numbers: Vec<_> = array.matching(&[], 0).collect();
    array.sort(&mut numbers, Sort { by: SortBy::Value, descending: true });
    for element in numbers.into_iter().map(|number| array.element(number)) {
        out.extend_from_slice(name.as_bytes());
        for (position, (part, value_type)) in key::parts(&element.key, keys).zip(keys).enumerate() {
            out.push(if position == 0 { b'[' } else { b',' });
            match value_type {
                Type::String => append_quoted(part, out),
                _ => _ = write!(out, "{}", key::decode_long(part)),
            }
        }
        out.extend((!keys.is_empty()).then_some(b']'));
        append_value(element, array.shape.value_type, out);
        out.push(b'\n');
    }
}

fn append_value(element: &Element, value_type: Type, out: &mut Vec<u8>) {
    use Extractor::{Average, Count, Max, Min, Sum};
    match (&element.statistic, value_type) {
        (Some(statistic), _) => {
            for (name, extractor) in
                [("count", Count), ("min", Min), ("max", Max), ("sum", Sum), ("avg", Average)]
            {
                _ = write!(out, " @{name}={}", statistic.extract(extractor).unwrap_or_default());
            }
        }
        (None, Type::String) => {
            out.push(b'=');
            append_quoted(&element.text, out);
        }
        (None, _) => _ = write!(out, "={}", element.long),
    }
}

fn append_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}
