//! Compilations, and the installing and discarding of their code.

use anyhow::Result;
use observer_ebpf::spec::Step;
use observer_events::event::Value;

use super::context::{Context, Edge, FIRST, Placement, SECOND, Span, Table};
use crate::hotspot::nmethod::METHOD;
use crate::hotspot::steps::{Bank, Steps, register, value};
use crate::target::{Argument, Site};

const COMPILE: &[&str] = &["_ZN13CompileBroker25invoke_compiler_on_methodEP11CompileTask"];
const POST_LOAD: &[&str] = &["_ZN7nmethod31post_compiled_method_load_eventE"];
/// From JDK 21 this calls [`POST_LOAD`], which may be inlined there.
const POST_COMPILED: &[&str] = &["_ZN7nmethod20post_compiled_methodEP11CompileTask"];
/// From JDK 21 this follows each unloading, and its second argument is the code.
const REGISTER_UNLINKED: &[&str] = &["_ZN21ClassUnloadingContext25register_unlinked_nmethodEP7nmethod"];
/// Until then, code goes when its class does, or when it becomes a zombie.
const MAKE_UNLOADED: &[&str] = &["_ZN7nmethod13make_unloadedE"];
const MAKE_ZOMBIE: &[&str] = &["_ZN7nmethod26make_not_entrant_or_zombieE"];
const POST_UNLOAD: &[&str] = &["_ZN7nmethod27post_compiled_method_unloadEv"];
const FLUSH_DEPENDENCIES: &[&str] = &["_ZN7nmethod18flush_dependenciesE"];

/// `CompileTask::_is_success` is not exported. It is this far past `_osr_bci`, after `_is_complete`.
const SUCCESS_AFTER_OSR_BCI: u64 = 5;
const TOP_TIER: i64 = 4;

pub fn compile(context: Context<'_>, edge: Edge) -> Result<Placement> {
    let span =
        Span { bank: Bank::Compile, begins: vec![context.entry(COMPILE)?], ends: context.exits(COMPILE)? };
    let ((vm, flags), task) = (context.running()?, span.bank.register(0));
    let describe = |steps: &mut Steps| -> Result<Vec<Argument>> {
        let tier = Argument::Value(value(task, vm.offset(&["CompileTask::_comp_level"])?, 4));
        let method = steps.push(value(task, vm.offset(&["CompileTask::_method"])?, 8));
        Ok([vec![tier, Argument::OfKey], steps.method_names(vm, method)?].concat())
    };
    let mut at_begin = Steps::default();
    at_begin.keep(span.bank, &[Argument::Value(register(FIRST))]);
    let sites = if edge == Edge::Begin {
        let values = describe(&mut at_begin)?;
        context.events(&at_begin, span.begins, &values)
    } else {
        context.known_release()?;
        let mut at_end = Steps::once_after(span.bank);
        let mut values = describe(&mut at_end)?;
        values.push(Argument::Value(value(
            task,
            vm.offset(&["CompileTask::_osr_bci"])? + SUCCESS_AFTER_OSR_BCI,
            1,
        )));
        context.ends(span, &at_begin, Some(at_end), &values)
    };
    let top_compiler = if flags.is_on(vm, "UseJVMCICompiler") { "JVMCI" } else { "C2" };
    let compiler = |tier| (tier, Value::Text(if tier == TOP_TIER { top_compiler } else { "C1" }.into()));
    Ok(Placement {
        sites,
        tables: vec![Table { argument: 1, values: (1..=TOP_TIER).map(compiler).collect() }],
    })
}

pub fn code_loaded(context: Context<'_>) -> Result<Vec<Site>> {
    let mut entries = vec![context.entry(POST_LOAD)?];
    if context.calls(POST_COMPILED, POST_LOAD).is_err() {
        entries.extend(context.entry(POST_COMPILED));
    }
    let (vm, mut steps) = (context.vm()?, Steps::default());
    let method = steps.push(value(FIRST, vm.offset(&METHOD)?, 8));
    let mut values = steps.method_names(vm, method)?;
    let mut place = |offset_at| {
        let index = steps.push(value(FIRST, offset_at, 4));
        observer_ebpf::spec::Operand { index, ..register(FIRST) }
    };
    let start = match vm.offset(&["CodeBlob::_code_begin"]) {
        Ok(address_at) => value(FIRST, address_at, 8),
        Err(_) => place(vm.offset(&["CodeBlob::_code_offset"])?),
    };
    let end = place(vm.offset(&["nmethod::_stub_offset"])?);
    let start = steps.push(start);
    let size = steps.apply(Step::SUBTRACT, end, start);
    values.extend([start, size].map(register).map(Argument::Value));
    Ok(context.events(&steps, entries, &values))
}

pub fn code_unloaded(context: Context<'_>) -> Result<Vec<Site>> {
    let (sites, code) = match context.entry(REGISTER_UNLINKED) {
        Ok(entry) => (vec![entry], SECOND),
        Err(_) => {
            let zombies = context
                .calls(MAKE_ZOMBIE, POST_UNLOAD)
                .or_else(|_| context.calls(MAKE_ZOMBIE, FLUSH_DEPENDENCIES))?;
            (
                zombies.into_iter().map(|site| site.call).chain([context.entry(MAKE_UNLOADED)?]).collect(),
                FIRST,
            )
        }
    };
    let (vm, mut steps) = (context.vm()?, Steps::default());
    let method = steps.push(value(code, vm.offset(&METHOD)?, 8));
    // Unloaded code has lost its method by the time that it becomes a zombie.
    steps.require_nonzero(register(method));
    let values = steps.method_names(vm, method)?;
    Ok(context.events(&steps, sites, &values))
}
