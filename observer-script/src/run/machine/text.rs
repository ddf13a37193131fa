//! The operations on strings.

use std::hash::BuildHasher;

use observer_events::event::{Value, escape_controls};
use rustc_hash::FxBuildHasher;

use super::{Machine, unreadable};
use crate::format::{Conversion, Size, Sizes};
use crate::limits;
use crate::program::{Slot, Target};
use crate::run::budget;
use crate::run::error::{Result, RuntimeError};

/// The warnings that are remembered, so as not to be repeated.
const MAX_REMEMBERED_WARNINGS: usize = 4096;
/// At worst, one byte becomes `\u{1f}`.
const ESCAPE_GROWTH: usize = 6;

impl Machine<'_> {
    #[inline]
    pub(super) fn append(&mut self, text: &[u8]) -> Result<()> {
        self.state.texts.append(text);
        self.appended(text.len())
    }

    /// Charges the budget for bytes that were added to the stack.
    #[inline]
    pub(super) fn appended(&mut self, bytes: usize) -> Result<()> {
        self.state.memory.check(self.state.texts.bytes.len())?;
        self.budget.spend(2 + bytes / budget::BYTES_PER_UNIT)
    }

    #[inline]
    pub(super) fn append_variable(&mut self, slot: Slot) -> Result<()> {
        let text = &self.state.strings[slot.position(self.locals.first_string)];
        self.state.texts.append(text);
        self.appended(text.len())
    }

    /// All text from a JVM enters a script escaped, so that no script can pass its controls to a terminal.
    #[inline(always)]
    pub(super) fn append_captured(&mut self, index: usize, max_bytes: usize) -> Result<()> {
        let Some(Value::Text(text)) = self.context.values.get(index) else { return Err(unreadable()) };
        self.append(escape_controls(&text[..text.floor_char_boundary(max_bytes)]).as_bytes())
    }

    /// Copies the text once. If it is unreadable or too long, the unfused operations run instead.
    #[inline]
    pub(super) fn set_captured(&mut self, slot: Slot, index: usize, next: &mut usize) -> Result<()> {
        let text = self.context.values.get(index).and_then(Value::text).map(|text| escape_controls(text));
        let Some(text) = text.filter(|text| text.len() <= self.max_string_bytes()) else {
            self.state.texts.open();
            return Ok(());
        };
        *next += 3;
        let variable = &mut self.state.strings[slot.position(self.locals.first_string)];
        self.state.memory.write(variable, 0, text.as_bytes())?;
        self.budget.spend(2 + text.len() / budget::BYTES_PER_UNIT)
    }

    #[inline]
    pub(super) fn check_captured(&mut self, index: usize, next: &mut usize) {
        match self.context.values.get(index) {
            Some(Value::Text(text)) if text.len() <= limits::STRING_BYTES / ESCAPE_GROWTH => *next += 3,
            _ => self.state.texts.open(),
        }
    }

    pub(super) fn append_decimal(&mut self) -> Result<()> {
        let value = self.state.operands.pop();
        self.append(itoa::Buffer::new().format(value).as_bytes())
    }

    pub(super) fn append_converted(
        &mut self,
        &Conversion { style, width, precision }: &Conversion,
    ) -> Result<()> {
        let state = &mut *self.state;
        let long = (!style.takes_text()).then(|| state.operands.pop());
        let mut size = |size| match size? {
            Size::Fixed(size) => Some(size as i64),
            Size::Argument => Some(state.operands.pop()),
        };
        // As in C, a negative precision counts as none.
        let (precision, width) = (size(precision).unwrap_or(-1), size(width).unwrap_or(0));
        if width.saturating_abs().max(precision) > limits::FORMAT_WIDTH as i64 {
            return Err(RuntimeError::new(limits::format_too_wide()));
        }
        let sizes = Sizes { width: width as isize, precision: precision.try_into().ok() };
        match long {
            Some(value) => style.append_long(value, sizes, &mut state.texts.bytes),
            None => style.fit_string(state.texts.merge(), sizes, &mut state.texts.bytes),
        }
        self.budget.spend(budget::CONVERSION)?;
        self.appended(width.abs().max(precision) as usize)
    }

    pub(super) fn close_at_nul(&mut self) {
        let texts = &mut self.state.texts;
        let start = texts.merge();
        if let Some(length) = memchr::memchr(0, &texts.bytes[start..]) {
            texts.bytes.truncate(start + length);
        }
    }

    pub(super) fn max_string_bytes(&self) -> usize {
        self.program.limits.string_bytes.unwrap_or(limits::STRING_BYTES)
    }

    #[inline]
    pub(super) fn fit(&mut self) -> Result<()> {
        let length = self.state.texts.top().len();
        if length > self.max_string_bytes() { self.cut(length - self.max_string_bytes()) } else { Ok(()) }
    }

    /// Truncates the topmost string if `-D MAXSTRINGLEN` was given, and fails otherwise.
    #[cold]
    pub(super) fn cut(&mut self, excess: usize) -> Result<()> {
        let Some(max) = self.program.limits.string_bytes else {
            return Err(RuntimeError::over_limit(limits::string_too_long(), "MAXSTRINGLEN"));
        };
        let length = self.state.texts.top().len().saturating_sub(excess);
        let texts = &mut self.state.texts;
        texts.bytes.truncate(texts.bytes.len() - texts.top().len() + length);
        self.warn(format!("a string was cut to the {max} bytes that -D MAXSTRINGLEN allows"))
    }

    #[inline]
    pub(super) fn set_text(&mut self, target: Target, joins: bool, yields: bool) -> Result<()> {
        let kept = if joins { self.make_room_after(target)? } else { 0 };
        let state = &mut *self.state;
        let (variable, operands) = match target {
            Target::Variable(slot) => (&mut state.strings[slot.position(self.locals.first_string)], 1),
            Target::Element(array) => {
                self.budget.spend(budget::LOOKUP)?;
                let [key, _] = state.texts.last();
                (&mut state.arrays[array as usize].get_mut(key, &mut state.memory)?.text, 2)
            }
        };
        state.memory.write(variable, kept, state.texts.top())?;
        state.texts.pop(operands);
        if !yields {
            return Ok(());
        }
        state.texts.append(variable);
        let length = variable.len();
        self.appended(length)
    }

    /// Limits the topmost string so that it can be appended to `target`, and returns `target`'s current length.
    fn make_room_after(&mut self, target: Target) -> Result<usize> {
        let state = &*self.state;
        let held = match target {
            Target::Variable(slot) => state.strings[slot.position(self.locals.first_string)].len(),
            Target::Element(array) => {
                let [key, _] = state.texts.last();
                state.arrays[array as usize].get(key).map_or(0, |element| element.text.len())
            }
        };
        match (held + state.texts.top().len()).saturating_sub(self.max_string_bytes()) {
            0 => Ok(held),
            excess => self.cut(excess).map(|()| held),
        }
    }

    pub(super) fn print(&mut self) -> Result<()> {
        self.count_output(self.state.texts.top().len())?;
        self.out.extend_from_slice(self.state.texts.top());
        self.state.texts.pop(1);
        Ok(())
    }

    /// As in SystemTap, a warning that was given before is dropped.
    pub(super) fn warn(&mut self, message: String) -> Result<()> {
        let (warned, hash) = (&mut self.state.warned, FxBuildHasher.hash_one(&message));
        if warned.contains(&hash) {
            return self.budget.spend(budget::CAUGHT_ERROR);
        }
        if warned.len() < MAX_REMEMBERED_WARNINGS {
            warned.insert(hash);
        }
        self.count_output(message.len())?;
        self.state.warnings.push(message);
        self.budget.spend(budget::WARNING)
    }

    fn count_output(&mut self, bytes: usize) -> Result<()> {
        self.printed += bytes;
        let limit = self.program.limits.output_bytes;
        if self.printed > limit {
            let message = format!("one run of this handler printed over the limit of {limit} bytes");
            return Err(RuntimeError::over_limit(message, "MAXOUTPUT").uncatchable());
        }
        Ok(())
    }
}
