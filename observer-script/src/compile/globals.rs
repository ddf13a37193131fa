//! Assigns each global a slot and an initial value, and finds the globals that are never read.

use super::settings::Setting;
use super::types::{GlobalType, Types};
use crate::diagnostic::{Diagnostic, Result};
use crate::limits::{self, RunLimits};
use crate::program::{self, ArrayShape, Slot, Target};
use crate::syntax::ast::{Literal, Type};

#[derive(Clone, Copy, Default)]
struct Usage {
    read: bool,
    written: bool,
}

/// The vectors are in the order of [`Types::globals`].
pub struct Globals {
    /// A global whose type is unknown has no slot, and any use of it is an error.
    places: Vec<Option<(Type, Target)>>,
    usage: Vec<Usage>,
    laid_out: program::Globals,
}

impl Globals {
    pub fn lay_out(types: &Types<'_>, settings: &[Setting<'_>], limits: &RunLimits) -> Result<Self> {
        let names = || types.globals.iter().map(|global| global.declaration.name.text.as_str());
        if let Some(Setting { name, span, .. }) =
            settings.iter().find(|setting| names().all(|name| name != setting.name))
        {
            return Err(
                Diagnostic::new(*span, format!("the script has no global `{name}`")).suggest(name, names())
            );
        }
        if let Some(excess) = types.globals.get(limits::VARIABLES) {
            return Err(limits::too_many_variables(excess.declaration.name.span));
        }
        let mut laid_out = program::Globals::default();
        let mut places = Vec::new();
        for global in &types.globals {
            let setting = settings.iter().rfind(|setting| setting.name == global.declaration.name.text);
            places.push(place(global, types, setting, limits, &mut laid_out)?);
        }
        Ok(Self { usage: vec![Usage::default(); places.len()], places, laid_out })
    }

    pub fn place(&self, global: usize) -> Option<(Type, Target)> {
        self.places[global]
    }

    pub fn shape(&self, array: u32) -> &ArrayShape {
        &self.laid_out.arrays[array as usize]
    }

    pub fn note_read(&mut self, global: usize) {
        self.usage[global].read = true;
    }

    pub fn note_write(&mut self, global: usize) {
        self.usage[global].written = true;
    }

    /// Only the first `own` globals are the script's, and so are printed if unread.
    pub fn finish(mut self, types: &Types<'_>, own: usize) -> program::Globals {
        for ((global, usage), place) in types.globals.iter().zip(self.usage).zip(self.places).take(own) {
            if let Some((value_type, target)) = place.filter(|_| usage.written && !usage.read) {
                self.laid_out.unread.push((global.declaration.name.text.clone(), value_type, target));
            }
        }
        self.laid_out
    }
}

fn place(
    global: &GlobalType<'_>,
    types: &Types<'_>,
    setting: Option<&Setting<'_>>,
    limits: &RunLimits,
    laid_out: &mut program::Globals,
) -> Result<Option<(Type, Target)>> {
    let declaration = global.declaration;
    let keys: Option<Vec<_>> = global.keys.iter().flatten().map(|key| types.known(*key)).collect();
    let Some((value_type, keys)) = types.known(global.value).zip(keys) else { return Ok(None) };
    if keys.is_empty() && value_type != Type::Statistic {
        let initial =
            setting.map(|setting| setting.literal(value_type)).transpose()?.or(declaration.initial.clone());
        let position = match initial.unwrap_or(if value_type == Type::Long {
            Literal::Long(0)
        } else {
            Literal::String([].into())
        }) {
            Literal::Long(value) => push(&mut laid_out.longs, value),
            Literal::String(value) => push(&mut laid_out.strings, value),
        };
        return Ok(Some((value_type, Target::Variable(Slot::Global(position)))));
    }
    if let Some(Setting { name, span, .. }) = setting {
        return Err(Diagnostic::new(*span, format!("-G sets a long or a string, and `{name}` is neither")));
    }
    let default = if declaration.wraps { limits::WRAPPING_ENTRIES } else { RunLimits::MAP_ENTRIES };
    let shape = ArrayShape {
        name: declaration.name.text.clone(),
        keys,
        value_type,
        capacity: declaration.size.or(limits.map_entries).unwrap_or(default),
        default_capacity: declaration.size.is_none(),
        wraps: declaration.wraps,
        buckets: global.buckets,
    };
    Ok(Some((value_type, Target::Element(push(&mut laid_out.arrays, shape)))))
}

fn push<T>(list: &mut Vec<T>, item: T) -> u32 {
    list.push(item);
    list.len() as u32 - 1
}
