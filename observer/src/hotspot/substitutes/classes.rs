//! The loading and unloading of classes, from the functions that count them for the MXBean.

use anyhow::Result;
use observer_ebpf::spec::Operand;

use super::context::{Context, FIRST, SECOND};
use crate::hotspot::steps::{Steps, constant, low_bits, register, value};
use crate::target::{Argument, Site};

const LOADED: &str = "_ZN19ClassLoadingService19notify_class_loadedEP13InstanceKlassb";
const UNLOADED: &str = "_ZN19ClassLoadingService21notify_class_unloadedEP13InstanceKlass";
/// The first classes load too early to wait until a launched JVM has set its version.
const SINCE_JDK_9: &[&str] = &["_ZN11ModuleEntry"];

pub fn loaded(context: Context<'_>) -> Result<Vec<Site>> {
    class_event(context, LOADED, low_bits(8, register(SECOND)))
}

pub fn unloaded(context: Context<'_>) -> Result<Vec<Site>> {
    class_event(context, UNLOADED, constant(0))
}

fn class_event(context: Context<'_>, function: &str, is_shared: Operand) -> Result<Vec<Site>> {
    let (entry, vm, mut steps) = (context.entry(&[function])?, context.vm()?, Steps::default());
    let [name, length] = steps.class_name(vm, FIRST, 0)?;
    let mut loader =
        value(FIRST, vm.offset(&["Klass::_class_loader_data", "InstanceKlass::_class_loader_data"])?, 8);
    if context.name(SINCE_JDK_9).is_err() {
        // On JDK 8 the mark has the loader's Java object.
        loader = value(steps.push(loader), vm.offset(&["ClassLoaderData::_class_loader"])?, 8);
    }
    Ok(context.events(&steps, [entry], &[name, length, Argument::Value(loader), Argument::Value(is_shared)]))
}
