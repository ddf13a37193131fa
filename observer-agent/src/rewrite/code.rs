//! Puts the hooks into one method's `Code`.
//!
//! An exit hook needs stack like any call. So the result waits in a new local, and a handler ignores a
//! `StackOverflowError` from the hook: a method that has done its work never fails for being traced.

use alloc::vec::Vec;
use core::ops::Range;

use super::bytes::{Reader, Write};
use super::constants::{Additions, Constants, METHOD};
use super::constructor::{self, Delegation};
use super::descriptor::{self, Value};
use super::frames::{self, Change, Frame, Type};
use super::hooks::{self, point};
use super::instruction::{self, Instruction};
use super::{Attribute, Method, Refusal, Result};

/// The first class version with stack maps.
const STACK_MAPS: u16 = 50;
/// HotSpot compiles no method with more bytecode.
const HUGE_METHOD_LIMIT: usize = 8000;
const FRAME_TABLE: &[u8] = b"StackMapTable";
const CALL_BYTES: usize = 3;

pub struct Context<'a> {
    pub constants: &'a Constants<'a>,
    pub version: u16,
    pub hooks_class: &'a [u8],
    /// The hook, if any, for a call of `super(...)` or `this(...)` in this class.
    pub delegation_hook: &'a dyn Fn(&[u8]) -> Option<u16>,
}

struct Handler {
    covers: Range<usize>,
    at: usize,
    /// A class constant, or 0 for anything.
    catches: u16,
}

/// New code, as it is written.
#[derive(Default)]
struct Output {
    code: Vec<u8>,
    at_hook: u16,
    id: u32,
    spare_local: u16,
    /// For each old offset: where its instruction, or the hook before that, now starts. 0 inside an instruction.
    places: Vec<usize>,
    /// Where each return's hook is called.
    exits: Vec<usize>,
    /// Where the call of `super(...)` is.
    delegation: Option<usize>,
}

impl Output {
    fn number(&mut self, value: u16) {
        self.code.push(instruction::SIPUSH);
        self.code.u16(value);
    }

    /// Returns where the call is.
    fn hook(&mut self, point: u16) -> usize {
        match point {
            ..point::DELEGATES_UNSEEN => self.code.push(instruction::ICONST_0 + point as u8),
            _ => self.number(point),
        }
        self.number((self.id >> 16) as u16);
        self.number(self.id as u16);
        self.code.push(instruction::INVOKESTATIC);
        self.code.u16(self.at_hook);
        self.code.len() - CALL_BYTES
    }

    /// Loads or stores the new local.
    fn spare(&mut self, for_int: u8, value: Option<Value<'_>>) {
        let Some(opcode) = value.map(|value| value.opcode(for_int)) else { return };
        match self.spare_local.to_be_bytes() {
            [0, low] => self.code.extend([opcode, low]),
            [high, low] => self.code.extend([instruction::WIDE, opcode, high, low]),
        }
    }

    /// `moved` gives the new place of a jump's target.
    fn body(
        &mut self,
        instructions: &[Instruction<'_>],
        result: Option<Value<'_>>,
        delegation: Option<(usize, Option<u16>)>,
        moved: impl Fn(usize, usize) -> Result<usize>,
    ) -> Result<()> {
        self.hook(point::ENTRY);
        for instruction in instructions {
            self.places.resize(instruction.at, 0);
            self.places.push(self.code.len());
            let delegates = delegation.filter(|(at, _)| *at == instruction.at);
            let around = delegates.and_then(|(_, hook)| hook);
            if instruction.is_return() {
                self.spare(instruction::ISTORE, result);
                let call = self.hook(point::RETURN);
                self.exits.push(call);
                self.spare(instruction::ILOAD, result);
            } else if around == Some(point::DELEGATES_UNSEEN) {
                let call = self.code.len() + 4 * CALL_BYTES;
                self.hook(point::DELEGATES_UNSEEN | (call as u16 & point::PLACE) << point::BITS);
            } else if let Some(point) = around {
                self.hook(point);
            }
            let here = self.code.len();
            instruction.write(&mut self.code, |target| moved(target, here))?;
            self.delegation = self.delegation.or(delegates.map(|_| here));
            if around.is_some() {
                self.hook(point::RESUMES);
            }
        }
        Ok(())
    }
}

/// The handlers that are added after the method's own code.
struct Epilogue {
    overflow: u16,
    throwable: u16,
    /// They take precedence over the method's own handlers.
    first: Vec<Handler>,
    last: Vec<Handler>,
    frames: Vec<Frame>,
}

impl Epilogue {
    fn frame(&mut self, out: &Output, locals: Vec<Type>, thrown: u16) -> usize {
        let at = out.code.len();
        self.frames.push(Frame { at, change: Change::Whole, locals, stack: [Type::Object(thrown)].into() });
        at
    }

    /// Carries on with `ending` if one of the `calls` overflows the stack. `kept` is in the new local.
    fn ignore_overflow(
        &mut self,
        out: &mut Output,
        calls: &[usize],
        mut locals: Vec<Type>,
        kept: Option<(Value<'_>, Type)>,
        ending: u8,
    ) {
        if let Some((_, kept)) = kept {
            locals.resize(out.spare_local.into(), Type::TOP);
            locals.push(kept);
        }
        let (at, catches) = (self.frame(out, locals, self.overflow), self.overflow);
        self.first.extend(calls.iter().map(|call| Handler { covers: *call..call + CALL_BYTES, at, catches }));
        out.code.push(instruction::POP);
        out.spare(instruction::ILOAD, kept.map(|(value, _)| value));
        out.code.push(ending);
    }

    fn catch_all(&mut self, out: &mut Output, covers: Range<usize>, locals: &[Type]) {
        let (at, thrown) =
            (self.frame(out, locals.into(), self.throwable), Value::Reference(hooks::THROWABLE));
        self.last.push(Handler { covers, at, catches: 0 });
        out.spare(instruction::ISTORE, Some(thrown));
        let call = out.hook(point::THROW);
        out.spare(instruction::ILOAD, Some(thrown));
        out.code.push(instruction::ATHROW);
        let kept = Some((thrown, Type::Object(self.throwable)));
        self.ignore_overflow(out, &[call], locals.into(), kept, instruction::ATHROW);
    }

    fn write(
        out: &mut Output,
        body: Range<usize>,
        result: Option<Value<'_>>,
        pool: &mut Additions<'_>,
    ) -> Result<Self> {
        let (overflow, throwable) = (pool.class(hooks::OVERFLOW)?, pool.class(hooks::THROWABLE)?);
        let mut epilogue =
            Self { overflow, throwable, first: Vec::new(), last: Vec::new(), frames: Vec::new() };
        let exits = core::mem::take(&mut out.exits);
        if !exits.is_empty() {
            let kept = match result {
                None => None,
                Some(value @ Value::Int) => Some((value, Type::Plain(1))),
                Some(value @ Value::Float) => Some((value, Type::Plain(2))),
                Some(value @ Value::Double) => Some((value, Type::Plain(3))),
                Some(value @ Value::Long) => Some((value, Type::Plain(4))),
                Some(value @ Value::Reference(class)) => Some((value, Type::Object(pool.class(class)?))),
            };
            let ending = result.map_or(instruction::RETURN, |value| value.opcode(instruction::IRETURN));
            epilogue.ignore_overflow(out, &exits, Vec::new(), kept, ending);
        }
        match out.delegation {
            Some(call) => {
                epilogue.catch_all(out, body.start..call, &[Type::UNINITIALIZED_THIS]);
                epilogue.catch_all(out, call + CALL_BYTES..body.end, &[]);
            }
            None => epilogue.catch_all(out, body, &[]),
        }
        Ok(epilogue)
    }
}

/// Gives the attribute's new body.
pub fn hook(
    context: &Context<'_>,
    method: &Method<'_>,
    body: &[u8],
    id: u32,
    pool: &mut Additions<'_>,
) -> Result<Vec<u8>> {
    let mut reader = Reader(body);
    let (max_stack, max_locals, code) = (reader.u16()?, reader.u16()?, reader.sized()?);
    let handlers = reader.list(|reader| Ok([reader.u16()?, reader.u16()?, reader.u16()?, reader.u16()?]))?;
    let attributes = reader.list(|reader| Attribute::read(reader, context.constants))?;
    let frame_table =
        attributes.iter().find(|attribute| attribute.name == FRAME_TABLE && context.version >= STACK_MAPS);
    let mut frames = frame_table.map_or(Ok(Vec::new()), |table| frames::read(table.body))?;
    let (instructions, descriptor) = (instruction::split(code)?, descriptor::parse(method.descriptor)?);
    let delegation = (method.name == b"<init>")
        .then(|| constructor::find(context.constants, &instructions, &frames, descriptor.parameters))
        .transpose()?
        .map(|Delegation { at, class }| (at, (context.delegation_hook)(class)));

    let at_hook = pool.member(METHOD, context.hooks_class, hooks::AT[0], hooks::AT[1])?;
    let [mut draft, mut out] =
        [(); 2].map(|()| Output { at_hook, id, spare_local: max_locals, ..Output::default() });
    // No instruction's length depends on where it jumps to, so a draft gives every place.
    draft.body(&instructions, descriptor.result, delegation, |_, here| Ok(here))?;
    draft.places.resize(code.len(), 0);
    draft.places.push(draft.code.len());
    let moved = |old: usize| draft.places.get(old).copied().filter(|new| *new != 0).ok_or(Refusal::Malformed);
    out.body(&instructions, descriptor.result, delegation, |target, _| moved(target))?;
    let epilogue = Epilogue::write(&mut out, moved(0)?..draft.code.len(), descriptor.result, pool)?;

    let mut new = Vec::new();
    new.fitted(usize::from(max_stack) + 3)?;
    new.fitted(usize::from(max_locals) + 2)?;
    u16::try_from(out.code.len()).map_err(|_| Refusal::TooLarge)?;
    if code.len() <= HUGE_METHOD_LIMIT && out.code.len() > HUGE_METHOD_LIMIT {
        return Err(Refusal::Huge);
    }
    new.sized(&out.code);
    let mut table = epilogue.first;
    for [start, end, at, catches] in handlers {
        table.push(Handler {
            covers: moved(start.into())?..moved(end.into())?,
            at: moved(at.into())?,
            catches,
        });
    }
    table.extend(epilogue.last);
    new.fitted(table.len())?;
    for Handler { covers, at, catches } in table {
        [covers.start, covers.end, at, catches.into()].into_iter().try_for_each(|value| new.fitted(value))?;
    }

    let mut tables = Vec::new();
    for attribute in &attributes {
        tables.extend(debug_table(attribute, &draft.places)?.map(|table| (attribute.name_index, table)));
    }
    if context.version >= STACK_MAPS {
        frames.iter_mut().try_for_each(|frame| frame.relocate(moved))?;
        frames.extend(epilogue.frames);
        tables.push((pool.text(FRAME_TABLE)?, frames::write(&frames)?));
    }
    new.fitted(tables.len())?;
    for (name, table) in tables {
        new.u16(name);
        new.sized(&table);
    }
    Ok(new)
}

/// `None` for any other attribute. The JVM keeps none of those, and their offsets would be wrong.
fn debug_table(attribute: &Attribute<'_>, places: &[usize]) -> Result<Option<Vec<u8>>> {
    let has_length = match attribute.name {
        b"LineNumberTable" => false,
        b"LocalVariableTable" | b"LocalVariableTypeTable" => true,
        _ => return Ok(None),
    };
    // The entry hook belongs to the first line, and a line may start inside an instruction.
    let moved = |old: usize| match old {
        0 => Ok(0),
        _ => places.iter().skip(old).copied().find(|new| *new != 0).ok_or(Refusal::Malformed),
    };
    let (mut reader, mut table) = (Reader(attribute.body), Vec::new());
    table.u16(reader.clone().u16()?);
    reader.list(|reader| {
        let start = reader.u16()?.into();
        table.fitted(moved(start)?)?;
        if has_length {
            table.fitted(moved(start + usize::from(reader.u16()?))? - moved(start)?)?;
        }
        reader.take(if has_length { 6 } else { 2 }).map(|rest| table.extend_from_slice(rest))
    })?;
    Ok(Some(table))
}
