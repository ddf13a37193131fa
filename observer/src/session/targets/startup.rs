//! What is done to a launched JVM at each hold: each time that the kernel stops it during start-up.
//!
//! The functions are in the order of the holds.

use std::sync::Arc;

use anyhow::{Context, Result};
use observer_events::notice;

use crate::capture::{self, Capture};
use crate::hotspot::{self, Exports, substitutes};
use crate::session::jvm::{GcTracker, Jvm, Stage, VmReader};
use crate::session::probes::{self, FAST_JNI_ACCESSORS, InternalUse, Probe, Sites};
use crate::target::{LIBJVM, Library, Process, SigcontPipe};

/// Without this flag, the JIT compilers record source positions only at calls and safepoints.
const EXACT_LINES: &str = "DebugNonSafepoints";

/// Attaches the probes before any of libjvm has run. If the JVM must be skipped, the reason comes with it.
pub fn on_libjvm_mapped(
    process: Arc<Process>,
    capture: &mut Capture,
    probes: &[Probe],
) -> Result<(Jvm, Option<anyhow::Error>)> {
    let pid = process.pid;
    let sigcont_pipe = SigcontPipe::to_process(pid)?;
    let libjvm = Library::mapped(&process, LIBJVM)?
        .with_context(|| format!("pid {pid} has unmapped its libjvm.so"))?;
    let (sites, stage, skip_reason) = match probes::choose_sites(&process, probes, &libjvm, None) {
        Ok(sites) => (sites, Stage::Starting, None),
        Err(reason) => {
            // The options of a skipped JVM are still translated, if it can be held for that.
            let mut sites = Sites::default();
            if let Some(probe) = probes.iter().find(|probe| probe.internal_use == Some(InternalUse::CreateVm))
            {
                let _ = sites.add_symbol(probe, &probe.name, &libjvm);
            }
            (sites, Stage::Skipped, Some(reason))
        }
    };
    let mut jvm = Jvm::new(
        process,
        capture.allocate_slot(pid)?,
        stage,
        &libjvm,
        Exports::of(&libjvm),
        Some(sigcont_pipe),
    );
    jvm.attach_sites(&sites, &libjvm, capture)?;
    capture.enable_probes(&jvm.attachment)?;
    Ok((jvm, skip_reason))
}

/// Replaces `-XX:+ExtendedDTraceProbes` where the JDK would refuse it. `arguments` is the third argument of
/// `JNI_CreateJavaVM`.
pub fn on_create_vm(jvm: &mut Jvm, arguments: u64) -> Result<()> {
    let stat = jvm.process.proc.stat()?;
    // A JDK without USDT probes knows the flag, but still refuses it.
    let is_untraced = jvm.stage == Stage::Skipped || !jvm.has_usdt;
    let VmReader { vm, flags, .. } = jvm.open_reader()?;
    if is_untraced || !flags.exists(hotspot::EXTENDED_FLAG) {
        let environment = stat.env_start.unwrap_or(0)..stat.env_end.unwrap_or(0);
        jvm.wants_extended_probes = hotspot::translate_extended_probes(vm, arguments, environment)?;
    }
    Ok(())
}

/// Without USDT probes, this attaches the probes that need only the VM's tables, since classes load before the next hold.
pub fn attach_early_substitutes(jvm: &mut Jvm, capture: &mut Capture, probes: &[Probe]) -> Result<()> {
    if jvm.probes.deferred.is_empty() {
        return Ok(());
    }
    let libjvm = mapped_libjvm(jvm)?;
    let sites = place_deferred(jvm, probes, &libjvm, false)?;
    jvm.attach_sites(&sites, &libjvm, capture)
}

/// Sets the flags that the probes need, and tells the user. The JVM is held at `vm__init__begin` or, if it has no USDT
/// probes, before it runs Java code.
pub fn on_vm_init(jvm: &mut Jvm, probes: &[Probe]) -> Result<()> {
    let (pid, has_usdt) = (jvm.process.pid, jvm.has_usdt);
    let is_translated = jvm.wants_extended_probes && has_usdt;
    jvm.open_reader()?;
    let mut line = jvm.announcement();
    let VmReader { vm, flags, .. } = jvm.open_reader()?;
    let is_needed = |flag: &str| has_usdt && probes.iter().any(|probe| probe.flag.as_deref() == Some(flag));
    let probe_flags = hotspot::PROBE_FLAGS.into_iter().filter(|flag| is_translated || is_needed(flag));
    let mut wanted: Vec<_> = probe_flags.map(|flag| (flag, true)).collect();
    if is_needed("DTraceMethodProbes") {
        wanted.push(("Inline", false));
    }
    if probes::wants_jni_field_reads(probes) && flags.exists(FAST_JNI_ACCESSORS) {
        wanted.push((FAST_JNI_ACCESSORS, false));
    }
    if probes.iter().any(Probe::is_timer) && flags.exists(EXACT_LINES) {
        wanted.push((EXACT_LINES, true));
    }
    let (mut changed, mut added_flags) = (String::new(), Vec::new());
    for (flag, value) in wanted.into_iter().filter(|(flag, value)| flags.get(vm, flag) != Some(*value)) {
        flags.set(vm, flag, value)?;
        // The VM tests this flag at each probe. The others are built into its code.
        if flag == "DTraceMonitorProbes" && !is_translated {
            added_flags.push(flag);
        }
        changed += &format!(" -XX:{}{flag}", if value { '+' } else { '-' });
    }
    if !changed.is_empty() {
        line += &format!(", adding{changed}");
    }
    if is_translated {
        line += &format!(", in place of -XX:+{}", hotspot::EXTENDED_FLAG);
    }
    notice::say(line);
    probes::warn_of_known_faults(pid, probes, vm, flags, has_usdt);
    jvm.gc = GcTracker::of(vm, flags);
    (jvm.stage, jvm.added_flags) = (Stage::Traced, added_flags);
    Ok(())
}

/// The VM's structures are now complete, so this sets up stack walking and attaches the probes that depend on them.
pub fn before_java_code(jvm: &mut Jvm, capture: &mut Capture, probes: &[Probe]) -> Result<()> {
    if !jvm.has_usdt {
        on_vm_init(jvm, probes)?;
    }
    jvm.set_up_stack_walking(capture, probes)?;
    // Dropping the provisional links detaches them.
    let had_provisional = jvm.probes.provisional.take().is_some();
    let mut sites = Sites::default();
    if had_provisional || !jvm.probes.deferred.is_empty() {
        // With both the marks and their replacements in place, each event would come twice.
        capture::wait_until_detached();
        let libjvm = mapped_libjvm(jvm)?;
        sites = place_deferred(jvm, probes, &libjvm, true)?;
        let VmReader { vm, flags, .. } = jvm.open_reader()?;
        if had_provisional
            && let Some(probe @ Probe { mark: Some(mark), .. }) =
                probes.iter().find(|probe| probe.corrects_allocation_sizes())
        {
            sites.add_sized_allocations(probe, mark, &libjvm, Some((vm, flags)))?;
        }
        jvm.attach_sites(&sites, &libjvm, capture)?;
    }
    jvm.follow_native_memory(capture)?;
    jvm.choose_allocation_sizes(&sites, probes)
}

fn mapped_libjvm(jvm: &Jvm) -> Result<Library> {
    Library::mapped(&jvm.process, LIBJVM)?.context("it has unmapped its libjvm.so")
}

/// Those that still cannot be placed are deferred again. One whose function has changed is turned off.
fn place_deferred(jvm: &mut Jvm, probes: &[Probe], library: &Library, is_initialised: bool) -> Result<Sites> {
    let (pid, deferred, mut sites) =
        (jvm.process.pid, std::mem::take(&mut jvm.probes.deferred), Sites::default());
    let VmReader { vm, flags, .. } = jvm.open_reader()?;
    let context = substitutes::Context { library, vm: Some(vm), flags: is_initialised.then_some(flags) };
    for (id, substitute) in deferred {
        let probe = &probes[id.index()];
        if let Err(error) = sites.add_substitute(probe, substitute, context) {
            notice::warn(format_args!("{} is disabled for pid {pid}: {error:#}", probe.name));
            sites.silent.extend(probe.requirement.map(|_| probe.name.clone()));
        }
    }
    Ok(sites)
}
