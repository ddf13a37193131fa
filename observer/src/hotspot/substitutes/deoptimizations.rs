//! Uncommon traps, at which compiled code gives way to the interpreter. User space finds the method, on the stack.

use anyhow::{Context as _, Result};
use observer_ebpf::spec::Operand;
use observer_events::event::Value;

use super::context::{Context, MAX_NAME_BYTES, Placement, SECOND, Table};
use crate::hotspot::memory::{Memory, PageCache};
use crate::hotspot::steps::{Steps, low_bits, register};
use crate::target::Argument;

/// The second argument is the trap's request.
const UNCOMMON_TRAP: &[&str] = &["_ZN14Deoptimization19uncommon_trap_innerEP10JavaThreadi"];
const REASONS: &str = "_ZN14Deoptimization17_trap_reason_nameE";
const ACTIONS: &str = "_ZN14Deoptimization17_trap_action_nameE";

/// The low byte of a negative request is the complement of the reason's five bits and the action's three.
const ACTION_BITS: u8 = 3;
const REQUEST_BITS: u8 = 8;
/// Any other request names a class that is not loaded yet, and has this reason and action.
const UNLOADED: [&str; 2] = ["unloaded", "reinterpret"];

/// The arguments of the probe that user space fills in.
pub mod argument {
    pub const CLASS: u8 = 1;
    pub const METHOD: u8 = 3;
    pub const SIGNATURE: u8 = 5;
    pub const LINE: u8 = 7;
}
const REASON_ARGUMENT: u8 = 8;
const ACTION_ARGUMENT: u8 = 10;

pub fn uncommon_trap(context: Context<'_>) -> Result<Placement> {
    let entry = context.entry(UNCOMMON_TRAP)?;
    let memory = PageCache::new(&*context.running()?.0.memory);
    context.known_release()?;
    let table = |argument, symbol: &str, unloaded: &str, number_of: fn(u8) -> u8| -> Result<Table> {
        let (_, names) =
            context.library.symbols_starting(symbol).next().context("its libjvm has no names for traps")?;
        let name = |request: u8| {
            let place = names
                .start
                .checked_add(8 * u64::from(number_of(!request)))
                .filter(|place| names.contains(place))?;
            let name = memory.c_string(memory.read(context.loaded(place)).ok()?, MAX_NAME_BYTES).ok()?;
            Some((1 << REQUEST_BITS | i64::from(request), Value::Text(name.into())))
        };
        let unloaded = Value::Text(unloaded.into());
        let of_classes = (0..=u8::MAX).map(|request| (request.into(), unloaded.clone()));
        Ok(Table { argument, values: (0..=u8::MAX).filter_map(name).chain(of_classes).collect() })
    };
    let tables = vec![
        table(REASON_ARGUMENT, REASONS, UNLOADED[0], |bits| bits >> ACTION_BITS)?,
        table(ACTION_ARGUMENT, ACTIONS, UNLOADED[1], |bits| bits % (1 << ACTION_BITS))?,
    ];

    let mut steps = Steps::default();
    let sign = steps.push(Operand { shift_left: 32, shift_right: 63, ..register(SECOND) });
    let index = steps.push(Operand { shift_left: REQUEST_BITS, ..register(sign) });
    let key = Operand { index, ..register(steps.push(low_bits(REQUEST_BITS, register(SECOND)))) };
    let (from_stack, name) = ([Argument::Unknown, Argument::OfKey], [Argument::Value(key), Argument::OfKey]);
    let values = [[from_stack; 3].as_flattened(), &[Argument::Unknown], &name, &name].concat();
    Ok(Placement { sites: context.events(&steps, [entry], &values), tables })
}
