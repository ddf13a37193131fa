//! The starts and ends of Java threads.

use anyhow::Result;

use super::context::{Context, FIRST, SECOND, Span, THIRD};
use crate::hotspot::Vm;
use crate::hotspot::heap::Heap;
use crate::hotspot::steps::{Bank, Object, Steps, low_bits, register, value};
use crate::hotspot::threads::ThreadFields;
use crate::target::{Argument, Site};

const RUN: &str = "_ZN10JavaThread3runEv";
const MAIN: &str = "_ZN10JavaThread17thread_main_innerEv";
const SET_NATIVE_NAME: &[&str] = &["_ZN2os22set_native_thread_nameEPKc"];
/// The second and third arguments are 0 unless the thread is detaching, or destroying the VM.
pub(super) const EXIT: &[&str] = &["_ZN10JavaThread4exitEbNS_8ExitTypeE"];

/// A new thread passes its name to the kernel just before it runs Java code.
pub fn start(context: Context<'_>) -> Result<Vec<Site>> {
    let naming = context.calls(&[MAIN, RUN], SET_NATIVE_NAME)?.into_iter().map(|site| site.call);
    let span = Span { bank: Bank::ThreadStart, begins: vec![context.entry(&[RUN])?], ends: naming.collect() };
    let ((vm, heap), thread) = (context.heap()?, span.bank.register(0));
    let (mut at_run, mut at_naming) = (Steps::default(), Steps::once_after(span.bank));
    at_run.keep(span.bank, &[Argument::Value(register(FIRST))]);
    // Finding the name has just mended this reference, if it was stale.
    let object = at_naming.held_by(vm, &heap, thread, "JavaThread::_threadObj")?;
    let [java_id, is_daemon] = id_and_daemon(&mut at_naming, &heap, &ThreadFields::read(vm)?, object);
    let native_id = native_id(&mut at_naming, vm, thread)?;
    let values = [Argument::Value(register(FIRST)), Argument::UntilNul, java_id, native_id, is_daemon];
    Ok(context.ends(span, &at_run, Some(at_naming), &values))
}

/// Under ZGC an old thread's references may be stale, so user space fills in what it knows of the thread.
pub fn stop(context: Context<'_>) -> Result<Vec<Site>> {
    let (entry, (vm, heap), mut steps) = (context.entry(EXIT)?, context.heap()?, Steps::default());
    steps.require_zero(low_bits(8, register(SECOND)));
    steps.require_zero(low_bits(32, register(THIRD)));
    let native_id = native_id(&mut steps, vm, FIRST)?;
    let mut values = [Argument::Unknown, Argument::Unknown, Argument::Unknown, native_id, Argument::Unknown];
    if !heap.has_stale_references() {
        let (fields, object) =
            (ThreadFields::read(vm)?, steps.held_by(vm, &heap, FIRST, "JavaThread::_threadObj")?);
        let name = steps.reference(&heap, object, fields.name);
        let ([name, length], [java_id, is_daemon]) =
            (steps.string(&heap, name), id_and_daemon(&mut steps, &heap, &fields, object));
        values = [name, length, java_id, native_id, is_daemon];
    }
    Ok(context.events(&steps, [entry], &values))
}

fn id_and_daemon(steps: &mut Steps, heap: &Heap, fields: &ThreadFields, thread: Object) -> [Argument; 2] {
    let holder = fields.holder.map_or(thread, |holder| steps.reference(heap, thread, holder));
    let is_daemon =
        fields.daemon.map_or(Argument::Unknown, |daemon| Argument::Value(holder.field(daemon, 1)));
    [Argument::Value(thread.field(fields.id, 8)), is_daemon]
}

fn native_id(steps: &mut Steps, vm: &Vm, thread: u8) -> Result<Argument> {
    let os_thread = steps.push(value(thread, vm.offset(&["Thread::_osthread", "JavaThread::_osthread"])?, 8));
    Ok(Argument::Value(value(os_thread, vm.offset(&["OSThread::_thread_id"])?, 4)))
}
