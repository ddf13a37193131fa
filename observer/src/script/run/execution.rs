//! One run of one handler. Operands are evaluated from left to right, and a print that fails prints nothing.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::indent::Indents;
use super::operators::{arithmetic, compare, unary};
use crate::event::{Pid, Thread, Time, Value, escape_controls};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::format::Sizes;
use crate::script::limits;
use crate::script::program::{
    Action, Capture, Choice, Converted, Handler, Joined, Long, Operand, Part, Slot, Text, Variables,
};
use crate::script::source::Span;
use crate::script::syntax::ast::Bytes;

/// What outlives a handler, or is kept so that the next need not allocate.
#[derive(Default)]
pub struct State {
    globals: Variables,
    locals: Variables,
    /// A stack of the strings being built: each takes the end, and gives it back when done.
    scratch: Vec<u8>,
    empty: Bytes,
    pub indents: Indents,
    pub target: Option<Pid>,
    pub exiting: bool,
}

impl State {
    pub fn new(globals: Variables) -> Self {
        Self { globals, ..Self::default() }
    }

    fn long(&mut self, slot: Slot) -> &mut i64 {
        match slot {
            Slot::Global(index) => &mut self.globals.longs[index],
            Slot::Local(index) => &mut self.locals.longs[index],
        }
    }

    fn string(&mut self, slot: Slot) -> &mut Bytes {
        match slot {
            Slot::Global(index) => &mut self.globals.strings[index],
            Slot::Local(index) => &mut self.locals.strings[index],
        }
    }
}

/// The event for which the library functions answer.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub time: Time,
    pub thread: &'a Thread,
    pub values: &'a [Value],
}

pub struct Execution<'a> {
    state: &'a mut State,
    context: Context<'a>,
    out: &'a mut Vec<u8>,
    printed: usize,
}

impl<'a> Execution<'a> {
    pub fn run(
        handler: &Handler,
        state: &'a mut State,
        context: Context<'a>,
        out: &'a mut Vec<u8>,
    ) -> Result<()> {
        state.scratch.clear();
        state.locals.longs.clear();
        state.locals.longs.resize(handler.local_longs, 0);
        state.locals.strings.clear();
        state.locals.strings.resize(handler.local_strings, state.empty.clone());
        Self { state, context, out, printed: 0 }.actions(&handler.actions).map(drop)
    }

    /// Breaks at `next`.
    fn actions(&mut self, actions: &[Action]) -> Result<ControlFlow<()>> {
        for action in actions {
            match action {
                Action::Evaluate(Operand::Long(long)) => _ = self.long(long)?,
                Action::Evaluate(Operand::Text(text)) => _ = self.text(text)?,
                Action::Print(joined) => self.print(joined)?,
                Action::If { branches, otherwise } => {
                    let taken = self.first_true(branches)?.unwrap_or(otherwise);
                    if self.actions(taken)?.is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Action::Next => return Ok(ControlFlow::Break(())),
                Action::Exit => self.state.exiting = true,
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn first_true<'p>(&mut self, branches: &'p [(Long, Vec<Action>)]) -> Result<Option<&'p [Action]>> {
        for (condition, then) in branches {
            if self.is_true(condition)? {
                return Ok(Some(then));
            }
        }
        Ok(None)
    }

    fn print(&mut self, joined: &Joined) -> Result<()> {
        let start = self.state.scratch.len();
        self.append_joined(joined)?;
        self.printed += self.state.scratch.len() - start;
        if self.printed > limits::HANDLER_OUTPUT_BYTES {
            let limit = limits::HANDLER_OUTPUT_BYTES;
            return Err(Diagnostic::new(
                joined.span,
                format!("one handler printed over the limit of {limit} bytes"),
            ));
        }
        self.out.extend_from_slice(&self.state.scratch[start..]);
        self.state.scratch.truncate(start);
        Ok(())
    }

    fn is_true(&mut self, condition: &Long) -> Result<bool> {
        self.long(condition).map(|value| value != 0)
    }

    fn choose<'p, T>(&mut self, choice: &'p Choice<T>) -> Result<&'p T> {
        Ok(if self.is_true(&choice.condition)? { &choice.then } else { &choice.otherwise })
    }

    fn long(&mut self, long: &Long) -> Result<i64> {
        Ok(match long {
            Long::Literal(value) => *value,
            Long::Variable(slot) => *self.state.long(*slot),
            Long::Captured(capture) => match self.context.values.get(capture.index) {
                Some(Value::Int(value)) => *value,
                _ => return Err(not_captured(*capture)),
            },
            Long::Unary(operator, operand) => unary(*operator, self.long(operand)?),
            Long::Arithmetic(operator, pair, span) => {
                arithmetic(*operator, self.long(&pair[0])?, self.long(&pair[1])?, *span)?
            }
            Long::CompareLongs(how, pair) => compare(*how, self.long(&pair[0])?.cmp(&self.long(&pair[1])?)),
            Long::CompareTexts(how, pair) => compare(*how, self.text(&pair[0])?.cmp(&self.text(&pair[1])?)),
            Long::And(pair) => (self.is_true(&pair[0])? && self.is_true(&pair[1])?).into(),
            Long::Or(pair) => (self.is_true(&pair[0])? || self.is_true(&pair[1])?).into(),
            Long::Choose(choice) => return self.choose(choice).and_then(|chosen| self.long(chosen)),
            Long::Assign(slot, value) => {
                let value = self.long(value)?;
                *self.state.long(*slot) = value;
                value
            }
            Long::Update(slot, operator, operand, span) => {
                let operand = self.long(operand)?;
                let variable = self.state.long(*slot);
                *variable = arithmetic(*operator, *variable, operand, *span)?;
                *variable
            }
            Long::Step { slot, by, postfix } => {
                let variable = self.state.long(*slot);
                let before = std::mem::replace(variable, variable.wrapping_add(*by));
                if *postfix { before } else { *variable }
            }
            Long::Pid => self.context.thread.pid.0.into(),
            Long::Tid => self.context.thread.tid.0.into(),
            Long::Target => self.state.target.map_or(0, |pid| pid.0.into()),
        })
    }

    /// A string as a value. One that exists already is shared, not copied.
    fn text(&mut self, text: &Text) -> Result<Bytes> {
        match text {
            Text::Literal(value) => Ok(value.clone()),
            Text::Variable(slot) => Ok(self.state.string(*slot).clone()),
            Text::Captured { capture, most_bytes } => self.captured(*capture, most_bytes.as_deref()),
            Text::Execname => Ok(escaped(&self.context.thread.kernel_name)),
            Text::Choose(choice) => self.choose(choice).and_then(|chosen| self.text(chosen)),
            Text::Assign(slot, value) => {
                let value = self.text(value)?;
                self.state.string(*slot).clone_from(&value);
                Ok(value)
            }
            Text::Joined(_) | Text::ThreadIndent(..) => {
                let start = self.state.scratch.len();
                self.append(text)?;
                let value = self.state.scratch[start..].into();
                self.state.scratch.truncate(start);
                Ok(value)
            }
        }
    }

    fn captured(&mut self, capture: Capture, most_bytes: Option<&Long>) -> Result<Bytes> {
        let Some(Value::Text(text)) = self.context.values.get(capture.index) else {
            return Err(not_captured(capture));
        };
        let Some(most_bytes) = most_bytes else { return Ok(escaped(text)) };
        let end = text.floor_char_boundary(self.long(most_bytes)?.max(0) as usize);
        Ok(escape_controls(&text[..end]).as_bytes().into())
    }

    /// Pushes a string onto the scratch stack.
    fn append(&mut self, text: &Text) -> Result<()> {
        match text {
            Text::Literal(value) => self.state.scratch.extend_from_slice(value),
            Text::Joined(joined) => self.append_joined(joined)?,
            Text::ThreadIndent(by, span) => {
                let by = self.long(by)?;
                let indent = self.state.indents.step(self.context.thread, self.context.time, by);
                if indent.spaces > limits::STRING_BYTES {
                    return Err(limits::string_too_long(*span));
                }
                indent.append(self.context.thread, &mut self.state.scratch);
            }
            _ => {
                let value = self.text(text)?;
                self.state.scratch.extend_from_slice(&value);
            }
        }
        Ok(())
    }

    fn append_joined(&mut self, Joined { parts, span }: &Joined) -> Result<()> {
        let start = self.state.scratch.len();
        for part in parts {
            match part {
                Part::Plain(Operand::Text(text)) => self.append(text)?,
                Part::Plain(Operand::Long(long)) => {
                    let value = self.long(long)?;
                    self.state.scratch.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
                }
                Part::Converted(converted) => self.append_converted(converted, *span)?,
            }
            if self.state.scratch.len() - start > limits::STRING_BYTES {
                return Err(limits::string_too_long(*span));
            }
        }
        Ok(())
    }

    fn append_converted(&mut self, converted: &Converted, span: Span) -> Result<()> {
        let width = converted.width.as_ref().map_or(Ok(0), |width| self.long(width))?;
        // As in C, a negative precision counts as none.
        let precision = converted.precision.as_ref().map_or(Ok(-1), |precision| self.long(precision))?;
        if width.saturating_abs().max(precision) > limits::FORMAT_WIDTH as i64 {
            return Err(limits::format_too_wide(span));
        }
        let sizes = Sizes { width: width as isize, precision: precision.try_into().ok() };
        match &converted.value {
            Operand::Long(long) => {
                let value = self.long(long)?;
                converted.style.append_long(value, sizes, &mut self.state.scratch);
            }
            Operand::Text(text) => {
                let start = self.state.scratch.len();
                self.append(text)?;
                converted.style.fit_string(start, sizes, &mut self.state.scratch);
            }
        }
        Ok(())
    }
}

/// All text from a JVM enters a script escaped, so that no script can pass its controls to a terminal.
fn escaped(text: &Rc<str>) -> Bytes {
    match escape_controls(text) {
        Cow::Borrowed(_) => text.clone().into(),
        Cow::Owned(escaped) => escaped.as_bytes().into(),
    }
}

fn not_captured(capture: Capture) -> Diagnostic {
    Diagnostic::new(capture.span, "the event does not carry this value")
}
