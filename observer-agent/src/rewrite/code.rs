//! Inserts the hooks into one method's `Code` attribute.
//!
//! An exit hook needs stack space like any call. So the result is saved in a new local, and a handler ignores a
//! `StackOverflowError` from the hook: a method that has done its work never fails because it is traced.

use alloc::vec::Vec;
use core::ops::Range;

use super::bytes::{Reader, Write};
use super::constant_pool::{ConstantPool, METHOD_REF, PoolAdditions};
use super::constructor::{self, Delegation};
use super::descriptor::{self, ValueType};
use super::hooks::{self, point};
use super::instruction::{self, Instruction};
use super::stack_map::{self, LocalsChange, StackMapFrame, VerificationType};
use super::values::{ValueHook, ValueHooks};
use super::{Attribute, Hook, Method, Result, SkipReason, Target, dormant, opcode};

/// The first class file version that has stack maps (Java 6).
pub const STACK_MAPS_SINCE: u16 = 50;
/// HotSpot does not compile a method with more bytes of bytecode than this.
const HUGE_METHOD_LIMIT: usize = 8000;
const STACK_MAP_TABLE: &[u8] = b"StackMapTable";
/// The length of an invoke instruction, and also of a `sipush`.
const CALL_BYTES: usize = 3;
/// A hook pushes three ints, and perhaps a value.
const HOOK_STACK_SLOTS: usize = 5;
/// The saved result may be a long or a double.
const RESULT_LOCAL_SLOTS: usize = 2;
/// The catch type of a handler for every exception.
pub const CATCH_ANY: u16 = 0;

pub struct Context<'a> {
    pub constants: &'a ConstantPool<'a>,
    pub version: u16,
    pub target: Target<'a>,
    /// The constant of the class's [relay](dormant::relay), if it has one.
    pub relay: Option<u16>,
    /// Returns the hook point, if any, for a call of `super(...)` or `this(...)` that goes to the given class.
    pub delegation_hook: &'a dyn Fn(&[u8]) -> Option<u16>,
}

struct Handler {
    covers: Range<usize>,
    at: usize,
    /// A class constant, or [`CATCH_ANY`].
    catches: u16,
}

/// The rewritten bytecode, while it is being written.
#[derive(Default)]
struct Output {
    code: Vec<u8>,
    /// The constant of the method that records a call.
    at_hook: u16,
    id: u32,
    /// The id is an index into a switch class's table, and fits one operand.
    is_dormant: bool,
    throw_point: u16,
    result_local: u16,
    /// Maps each old offset to where its instruction, or the hook before it, now starts. An offset inside an
    /// instruction maps to 0.
    new_offsets: Vec<usize>,
    /// The offset of each call that a return's hooks make.
    exits: Vec<usize>,
    /// The offset of the call of `super(...)` or `this(...)`.
    delegation: Option<usize>,
}

impl Output {
    fn push_short(&mut self, value: u16) {
        self.code.push(opcode::SIPUSH);
        self.code.u16(value);
    }

    /// Writes a call of a hook, and returns the offset of its invoke instruction.
    fn call(&mut self, method: u16, operand: u16) -> usize {
        match operand {
            ..point::DELEGATES_TO_UNHOOKED => self.code.push(opcode::ICONST_0 + operand as u8),
            _ => self.push_short(operand),
        }
        if !self.is_dormant {
            self.push_short((self.id >> 16) as u16);
        }
        self.push_short(self.id as u16);
        self.code.push(opcode::INVOKESTATIC);
        self.code.u16(method);
        self.code.len() - CALL_BYTES
    }

    fn hook(&mut self, point: u16) -> usize {
        self.code.push(opcode::ACONST_NULL);
        self.call(self.at_hook, point)
    }

    fn pass_value(&mut self, &ValueHook { source, what, method }: &ValueHook<'_>) -> usize {
        match source {
            Some((local, value)) => self.access_local(value.opcode(opcode::ILOAD), local),
            None => self.code.push(opcode::ICONST_0),
        }
        self.call(method, what)
    }

    fn access_local(&mut self, opcode: u8, local: u16) {
        match local.to_be_bytes() {
            [0, low] => self.code.extend([opcode, low]),
            [high, low] => self.code.extend([opcode::WIDE, opcode, high, low]),
        }
    }

    /// Loads or stores the new local.
    fn access_result_local(&mut self, for_int: u8, value: Option<ValueType<'_>>) {
        if let Some(value) = value {
            self.access_local(value.opcode(for_int), self.result_local);
        }
    }

    /// Writes the method's own instructions with their hooks. `relocate` maps a jump's target to its new offset.
    fn body(
        &mut self,
        instructions: &[Instruction<'_>],
        result: Option<ValueType<'_>>,
        values: &ValueHooks<'_>,
        delegation: Option<(usize, Option<u16>)>,
        relocate: impl Fn(usize, usize) -> Result<usize>,
    ) -> Result<()> {
        for value in &values.at_entry {
            self.pass_value(value);
        }
        self.hook(point::ENTRY);
        for instruction in instructions {
            self.new_offsets.resize(instruction.at, 0);
            self.new_offsets.push(self.code.len());
            let delegates = delegation.filter(|(at, _)| *at == instruction.at);
            let around = delegates.and_then(|(_, hook)| hook);
            if instruction.is_return() {
                self.access_result_local(opcode::ISTORE, result);
                for value in &values.at_return {
                    let call = self.pass_value(value);
                    self.exits.push(call);
                }
                let call = self.hook(point::RETURN);
                self.exits.push(call);
                self.access_result_local(opcode::ILOAD, result);
            } else if around == Some(point::DELEGATES_TO_UNHOOKED) {
                let call = self.code.len() + 1 + (4 - usize::from(self.is_dormant)) * CALL_BYTES;
                self.hook(point::DELEGATES_TO_UNHOOKED | (call as u16 & point::OFFSET_MASK) << point::BITS);
            } else if let Some(point) = around {
                self.hook(point);
            }
            let here = self.code.len();
            instruction.write(&mut self.code, |target| relocate(target, here))?;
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
    /// These handlers take precedence over the method's own.
    first: Vec<Handler>,
    last: Vec<Handler>,
    frames: Vec<StackMapFrame>,
}

impl Epilogue {
    fn frame(&mut self, out: &Output, locals: Vec<VerificationType>, thrown: u16) -> usize {
        let at = out.code.len();
        self.frames.push(StackMapFrame {
            at,
            change: LocalsChange::Full,
            locals,
            stack: [VerificationType::Object(thrown)].into(),
        });
        at
    }

    /// Adds a handler that goes on with `ending` if one of the `calls` overflows the stack. The new local holds `kept`.
    fn ignore_overflow(
        &mut self,
        out: &mut Output,
        calls: &[usize],
        mut locals: Vec<VerificationType>,
        kept: Option<(ValueType<'_>, VerificationType)>,
        ending: u8,
    ) {
        if let Some((_, kept)) = kept {
            locals.resize(out.result_local.into(), VerificationType::TOP);
            locals.push(kept);
        }
        let (at, catches) = (self.frame(out, locals, self.overflow), self.overflow);
        self.first.extend(calls.iter().map(|call| Handler { covers: *call..call + CALL_BYTES, at, catches }));
        out.code.push(opcode::POP);
        out.access_result_local(opcode::ILOAD, kept.map(|(value, _)| value));
        out.code.push(ending);
    }

    fn catch_all(&mut self, out: &mut Output, covers: Range<usize>, locals: &[VerificationType]) {
        let (at, thrown) =
            (self.frame(out, locals.into(), self.throwable), ValueType::Reference(hooks::THROWABLE));
        self.last.push(Handler { covers, at, catches: CATCH_ANY });
        out.access_result_local(opcode::ISTORE, Some(thrown));
        out.access_result_local(opcode::ILOAD, Some(thrown));
        let call = out.call(out.at_hook, out.throw_point);
        out.access_result_local(opcode::ILOAD, Some(thrown));
        out.code.push(opcode::ATHROW);
        let kept = Some((thrown, VerificationType::Object(self.throwable)));
        self.ignore_overflow(out, &[call], locals.into(), kept, opcode::ATHROW);
    }

    fn write(
        out: &mut Output,
        body: Range<usize>,
        result: Option<ValueType<'_>>,
        pool: &mut PoolAdditions<'_>,
    ) -> Result<Self> {
        let (overflow, throwable) = (pool.class(hooks::STACK_OVERFLOW_ERROR)?, pool.class(hooks::THROWABLE)?);
        let mut epilogue =
            Self { overflow, throwable, first: Vec::new(), last: Vec::new(), frames: Vec::new() };
        let exits = core::mem::take(&mut out.exits);
        if !exits.is_empty() {
            let kept = match result {
                None => None,
                Some(value @ ValueType::Int) => Some((value, VerificationType::INTEGER)),
                Some(value @ ValueType::Float) => Some((value, VerificationType::FLOAT)),
                Some(value @ ValueType::Double) => Some((value, VerificationType::DOUBLE)),
                Some(value @ ValueType::Long) => Some((value, VerificationType::LONG)),
                Some(value @ ValueType::Reference(class)) => {
                    Some((value, VerificationType::Object(pool.class(class)?)))
                }
            };
            let ending = result.map_or(opcode::RETURN, |value| value.opcode(opcode::IRETURN));
            epilogue.ignore_overflow(out, &exits, Vec::new(), kept, ending);
        }
        match out.delegation {
            Some(call) => {
                epilogue.catch_all(out, body.start..call, &[VerificationType::UNINITIALIZED_THIS]);
                epilogue.catch_all(out, call + CALL_BYTES..body.end, &[]);
            }
            None => epilogue.catch_all(out, body, &[]),
        }
        Ok(epilogue)
    }
}

/// Returns the new body of the `Code` attribute.
pub fn hook(
    context: &Context<'_>,
    method: &Method<'_>,
    body: &[u8],
    &Hook { id, ref wanted }: &Hook,
    pool: &mut PoolAdditions<'_>,
) -> Result<Vec<u8>> {
    let mut reader = Reader(body);
    let (max_stack, max_locals, code) = (reader.u16()?, reader.u16()?, reader.length_prefixed()?);
    let handlers = reader.list(|reader| Ok([reader.u16()?, reader.u16()?, reader.u16()?, reader.u16()?]))?;
    let attributes = reader.list(|reader| Attribute::read(reader, context.constants))?;
    let frame_table = attributes
        .iter()
        .find(|attribute| attribute.name == STACK_MAP_TABLE && context.version >= STACK_MAPS_SINCE);
    let mut frames = frame_table.map_or(Ok(Vec::new()), |table| stack_map::read(table.body))?;
    let (instructions, descriptor) = (instruction::split(code)?, descriptor::parse(method.descriptor)?);
    let delegation = (method.name == b"<init>")
        .then(|| constructor::find(context.constants, &instructions, &frames, descriptor.parameters.len()))
        .transpose()?
        .map(|Delegation { at, class }| (at, (context.delegation_hook)(class)));

    let (class, [name, hook_descriptor], is_dormant) = match context.target {
        Target::Agent(class) => (class, hooks::AT, false),
        Target::Switch { class, .. } => (class, dormant::AT, true),
    };
    let at_hook = context.relay.map_or_else(|| pool.member(METHOD_REF, class, name, hook_descriptor), Ok)?;
    let result = descriptor.result.map(ValueType::of);
    let (values, throw_point) = match wanted {
        Some(wanted) => (
            ValueHooks::new(wanted, method, &descriptor, max_locals, class, pool)?,
            point::THROW | point::WITH_MESSAGE,
        ),
        None => (ValueHooks::default(), point::THROW),
    };
    let [mut first_pass, mut out] = [(); 2].map(|()| Output {
        at_hook,
        id,
        is_dormant,
        throw_point,
        result_local: max_locals,
        ..Output::default()
    });
    // No instruction's length depends on its jump target, so a first pass yields every new offset.
    first_pass.body(&instructions, result, &values, delegation, |_, here| Ok(here))?;
    first_pass.new_offsets.resize(code.len(), 0);
    first_pass.new_offsets.push(first_pass.code.len());
    let relocate = |old: usize| {
        first_pass.new_offsets.get(old).copied().filter(|new| *new != 0).ok_or(SkipReason::Malformed)
    };
    out.body(&instructions, result, &values, delegation, |target, _| relocate(target))?;
    let epilogue = Epilogue::write(&mut out, relocate(0)?..first_pass.code.len(), result, pool)?;

    let mut new = Vec::new();
    new.checked_u16(usize::from(max_stack) + HOOK_STACK_SLOTS)?;
    new.checked_u16(usize::from(max_locals) + RESULT_LOCAL_SLOTS)?;
    u16::try_from(out.code.len()).map_err(|_| SkipReason::TooLarge)?;
    if code.len() <= HUGE_METHOD_LIMIT && out.code.len() > HUGE_METHOD_LIMIT {
        return Err(SkipReason::TooLargeToCompile);
    }
    new.length_prefixed(&out.code);
    let mut table = epilogue.first;
    for [start, end, at, catches] in handlers {
        table.push(Handler {
            covers: relocate(start.into())?..relocate(end.into())?,
            at: relocate(at.into())?,
            catches,
        });
    }
    table.extend(epilogue.last);
    new.checked_u16(table.len())?;
    for Handler { covers, at, catches } in table {
        for value in [covers.start, covers.end, at, catches.into()] {
            new.checked_u16(value)?;
        }
    }

    let mut tables = Vec::new();
    for attribute in &attributes {
        tables.extend(
            debug_table(attribute, &first_pass.new_offsets)?.map(|table| (attribute.name_index, table)),
        );
    }
    if context.version >= STACK_MAPS_SINCE {
        for frame in &mut frames {
            frame.relocate(relocate)?;
        }
        frames.extend(epilogue.frames);
        tables.push((pool.text(STACK_MAP_TABLE)?, stack_map::write(&frames)?));
    }
    new.checked_u16(tables.len())?;
    for (name, table) in tables {
        new.u16(name);
        new.length_prefixed(&table);
    }
    Ok(new)
}

/// Relocates a table of lines or local variables. Any other attribute yields `None` and is dropped, because the JVM
/// keeps none of them and their offsets would be wrong.
fn debug_table(attribute: &Attribute<'_>, new_offsets: &[usize]) -> Result<Option<Vec<u8>>> {
    let has_length = match attribute.name {
        b"LineNumberTable" => false,
        b"LocalVariableTable" | b"LocalVariableTypeTable" => true,
        _ => return Ok(None),
    };
    // The entry hook belongs to the first line, and a line may start inside an instruction.
    let relocate = |old: usize| match old {
        0 => Ok(0),
        _ => new_offsets.iter().skip(old).copied().find(|new| *new != 0).ok_or(SkipReason::Malformed),
    };
    let (mut reader, mut table) = (Reader(attribute.body), Vec::new());
    table.u16(reader.clone().u16()?);
    reader.list(|reader| {
        let start = reader.u16()?.into();
        table.checked_u16(relocate(start)?)?;
        if has_length {
            table.checked_u16(relocate(start + usize::from(reader.u16()?))? - relocate(start)?)?;
        }
        // What is left of the entry is a variable's name, type and slot, or a line number.
        reader.take(if has_length { 6 } else { 2 }).map(|rest| table.extend_from_slice(rest))
    })?;
    Ok(Some(table))
}
