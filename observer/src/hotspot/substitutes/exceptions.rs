//! Exceptions, from the functions that look for a handler in each frame that one reaches.
//!
//! So a throw has a hit for each frame, and user space tells the first from the rest. Compiled code has often left the
//! throwing frame by then, so the stack is also taken where the exception fills in its own.

use anyhow::Result;
use observer_ebpf::spec::Step;

use super::context::{Context, FIRST, SECOND};
use crate::hotspot::steps::{Bank, Object, Steps, constant, linked, low_bits, register, value};
use crate::hotspot::throwable::message_offset;
use crate::hotspot::vm_structs::SAFEPOINT_COUNTER;
use crate::target::{Argument, Arguments, Site};

/// The arguments are the thread and the exception.
const IN_INTERPRETER: &[&str] =
    &["_ZN18InterpreterRuntime31exception_handler_for_exceptionEP10JavaThreadP7oopDesc"];
/// The only argument is the thread, which holds the exception.
const IN_COMPILED_CODE: [&str; 2] = [
    "_ZN8Runtime124exception_handler_for_pcEP10JavaThread",
    "_ZN11OptoRuntime18handle_exception_CEP10JavaThread",
];
const UNPACK_FRAMES: &[&str] = &["_ZN14Deoptimization13unpack_framesEP10JavaThreadi"];
/// The mode of [`UNPACK_FRAMES`] in which the interpreter takes over an exception.
const UNPACK_EXCEPTION: u64 = 1;
const FILL_IN_STACK_TRACE: &[&str] = &["JVM_FillInStackTrace"];

/// The arguments of the probe. Those after the site are only for telling throws apart.
pub mod argument {
    pub const CLASS: [u8; 2] = [1, 2];
    pub const MESSAGE: u8 = 3;
    pub const SITE: u8 = 5;
    pub const OBJECT: u8 = 7;
    pub const SAFEPOINTS: u8 = 8;
    /// One of the constants below.
    pub const KIND: u8 = 9;
    /// The stack pointer of the frame that the exception has reached.
    pub const FRAME: u8 = 10;

    pub const REACHED_A_FRAME: i64 = 0;
    pub const REACHED_A_DEOPTIMIZED_FRAME: i64 = 1;
    pub const CREATED: i64 = 2;
}

/// At most this many frames of constructors lie above the frame that creates an exception.
pub const CONSTRUCTOR_FRAMES: u16 = 24;

pub fn exception(context: Context<'_>) -> Result<Vec<Site>> {
    let (interpreter, unpacking) = (context.entry(IN_INTERPRETER)?, context.entry(UNPACK_FRAMES)?);
    let compilers = IN_COMPILED_CODE.map(|function| context.entry(&[function]));
    let (creation, safepoints) =
        (context.entry(FILL_IN_STACK_TRACE)?, linked(context.symbol(SAFEPOINT_COUNTER)?, 4));
    let ((vm, heap), library) = (context.heap()?, context.library);
    let frame = value(FIRST, vm.offset(&["JavaThread::_anchor"])?, 8);
    let reached = |mut steps: Steps, site: Site, exception: Object, kind| -> Result<Site> {
        let class = steps.class_name_of(vm, &heap, exception)?;
        let message = match heap.has_stale_references() {
            true => [Argument::Value(exception.address()), Argument::OfKey],
            false => steps.string_or_null(&heap, exception, message_offset(vm)?),
        };
        let facts = [exception.address(), safepoints, kind, frame].map(Argument::Value);
        Ok(steps.event(
            library,
            site,
            &[&class[..], &message, &[Argument::Unknown, Argument::OfKey], &facts].concat(),
        ))
    };

    let (mut at_unpacking, mut steps) = (Steps::default(), Steps::default());
    let (is_deoptimized, mode) =
        (Bank::DeoptimizedForException.register(0), at_unpacking.push(constant(UNPACK_EXCEPTION)));
    at_unpacking.apply(Step::REQUIRE_EQUAL, low_bits(32, register(SECOND)), mode);
    at_unpacking.set(is_deoptimized, constant(argument::REACHED_A_DEOPTIMIZED_FRAME as u64));
    let kind = register(steps.push(register(is_deoptimized)));
    steps.set(is_deoptimized, constant(argument::REACHED_A_FRAME as u64));
    let mut sites =
        vec![at_unpacking.silent(library, unpacking), reached(steps, interpreter, Object::at(SECOND), kind)?];

    for entry in compilers {
        let mut steps = Steps::default();
        let exception = Object::at(steps.push(value(FIRST, vm.offset(&["JavaThread::_exception_oop"])?, 8)));
        sites.push(reached(steps, entry?, exception, constant(argument::REACHED_A_FRAME as u64))?);
    }

    let facts = [value(SECOND, 0, 8), safepoints, constant(argument::CREATED as u64), constant(0)]
        .map(Argument::Value);
    let (mut steps, no_text) = (Steps::default(), [Argument::Unknown, Argument::OfKey]);
    let created = Object::at(steps.push(value(SECOND, 0, 8)));
    let texts = [steps.class_name_of(vm, &heap, created)?, no_text, no_text];
    let mut creation = steps.event(library, creation, &[texts.as_flattened(), &facts].concat());
    if let Arguments::Computed(computed) = &mut creation.arguments {
        computed.skipped_frames = CONSTRUCTOR_FRAMES;
    }
    sites.push(creation);
    Ok(sites)
}
