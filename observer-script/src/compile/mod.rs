//! From a script's text to a [`Program`]. Whatever can be found wrong before attaching is found here.
//!
//! Each probe point becomes a handler of its own, since its variables and arguments are its own. The stages are
//! [`units`], [`link`], [`infer`] and [`lower`]; each sees the whole script before the next begins.

mod builtin;
mod captures;
mod entry;
mod forward;
mod fuse;
pub mod glob;
mod globals;
mod infer;
mod iteration;
mod link;
mod lint;
mod lower;
mod names;
mod pattern;
mod points;
mod prune;
mod settings;
mod specialise;
mod timers;
mod types;
mod units;
mod warnings;

use observer_events::event::ProbeId;
use observer_events::probe::{Catalog, Mark, Plan, Read, Requirement};
use observer_report::calltree::Probes;
use rustc_hash::FxHashMap;

use self::globals::Globals;
use self::link::{DeadCode, Linked};
use self::points::{Binding, Trigger};
use self::units::{SCRIPT, Units};
use self::warnings::Warnings;
use super::Options;
use super::diagnostic::{Diagnostic, Result, ScriptError};
use super::java_points::Process;
use super::program::{CallQuery, EntryRole, Handler, LibraryFunction, Nesting, Op, Program};
use super::source::{SourceId, Span};

/// Compiles `source`, and adds what it needs to `plan`. After an error the plan is as it was.
///
/// `origin_name` is what diagnostics call the source.
pub fn compile(
    origin_name: &str,
    source: &str,
    options: &Options,
    plan: &mut Plan,
) -> std::result::Result<Program, ScriptError> {
    let (mut program, mut extended, mut warnings) = (Program::default(), plan.clone(), Warnings::default());
    program.host = options.host.clone();
    let script = program.sources.add_file(origin_name, source);
    if let Err(error) = build(&mut program, script, options, &mut extended, &mut warnings) {
        // A skipped library may be why a name is unknown.
        return Err(error.into_error(&program.sources).followed_by(&warnings.render(&program.sources)));
    }
    program.warnings = warnings.render(&program.sources);
    *plan = extended;
    Ok(program)
}

fn build(
    program: &mut Program,
    script: SourceId,
    options: &Options,
    plan: &mut Plan,
    warnings: &mut Warnings,
) -> Result<()> {
    let defines = settings::locate("-D", &options.defines, &mut program.sources);
    let initial_values = settings::locate("-G", &options.globals, &mut program.sources);
    program.limits = settings::run_limits(&defines, |span, warning| warnings.add(span, || warning))?;
    let units = units::load(script, options, &mut program.sources, warnings)?;
    program.standard_library = Some(units.standard_library);

    let mut linked = link::link(&units, DeadCode::Drop)?;
    let idle = linked.routines.iter().all(|routine| prune::is_empty(&routine.body));
    if idle {
        // Any mistake in the code is a better explanation than that it does nothing.
        linked = link::link(&units, DeadCode::Keep)?;
    }
    let types = infer::infer(&linked)?;
    let mut globals = Globals::lay_out(&types, &initial_values, &program.limits)?;
    let probes =
        linked.bindings.iter().map(|binding| subscribe(plan, binding)).collect::<Result<Vec<_>>>()?;
    program.code = lower::lower(&linked, &types, &probes, &mut globals, plan)?;
    if program.limits.string_bytes.is_none() {
        forward::forward_captures(&mut program.code);
    }
    fuse::fuse(&mut program.code.ops);
    if idle {
        return Err(no_effect_error(&units, &linked, script));
    }
    program.globals = globals.finish(&types, units.files[SCRIPT].globals.len());
    add_handlers(program, &linked, &probes, plan);
    plan_methods(&linked, plan);
    program.calls = follow_calls(&program.code.ops, &units.catalog, plan);
    lint::inspect(warnings, &linked, &types);
    Ok(())
}

/// Lists the methods of the `java` points, and gives each of them the values that functions read.
fn plan_methods(linked: &Linked<'_>, plan: &mut Plan) {
    for java in linked.bindings.iter().filter_map(|binding| binding.java.as_ref()) {
        plan.methods.push(java.pattern.clone());
        plan.pids.extend(if let Process::Pid(pid) = java.process { Some(pid) } else { None });
    }
    plan.methods.sort();
    plan.methods.dedup();
    let in_functions = Vec::from_iter(plan.values.extract_if(.., |request| request.starts_with('=')));
    for path in in_functions {
        plan.values.extend(plan.methods.iter().map(|pattern| format!("{pattern}{path}")));
    }
    plan.values.sort();
    plan.values.dedup();
}

/// Plans only the call tracking that the script uses.
fn follow_calls(ops: &[Op], catalog: &Catalog, plan: &mut Plan) -> Option<(Probes, bool)> {
    let query =
        |op: &Op| if let Op::Library(LibraryFunction::Call(query)) = op { Some(*query) } else { None };
    let queries: Vec<_> = ops.iter().filter_map(query).collect();
    let (with_trees, needs_cpu) = (queries.contains(&CallQuery::Tree), queries.contains(&CallQuery::CpuNs));
    if with_trees || needs_cpu {
        plan.time_calls(true, needs_cpu);
    }
    let requirement = |group: &str| {
        (group == "method" || with_trees && group != "safepoint").then_some(Requirement::Default)
    };
    (!queries.is_empty()).then(|| (Probes::plan(plan, catalog, requirement), with_trees))
}

fn no_effect_error(units: &Units, linked: &Linked<'_>, script: SourceId) -> Diagnostic {
    match units.files[SCRIPT].probes.first().map(|probe| probe.points[0].span) {
        Some(span) if linked.bindings.is_empty() => {
            Diagnostic::new(span, "none of the script's probe points exists")
        }
        Some(span) => Diagnostic::new(span, "none of the script's probes has any effect")
            .help("print something or set a global; to only attach a probe, write `{ next }`"),
        None => Diagnostic::new(Span::new(script, 0..0), "the script has no probes")
            .help("try `probe hotspot.gc_begin { log(probestr) }`"),
    }
}

fn subscribe(plan: &mut Plan, binding: &Binding<'_>) -> Result<Option<ProbeId>> {
    let Some(site) = binding.site() else { return Ok(None) };
    plan.subscribe(&site.mark, site.requirement).map(Some).ok_or_else(|| {
        Diagnostic::new(
            binding.span,
            format!("the script uses more than the limit of {} marks", Plan::MAX_PROBES),
        )
    })
}

/// Returns each routine's role in an `@entry` pair, and plans the values that match a return to its entry.
fn entry_roles(
    linked: &Linked<'_>,
    probes: &[Option<ProbeId>],
    plan: &mut Plan,
) -> FxHashMap<usize, EntryRole> {
    let mut entry_roles = FxHashMap::default();
    for (position, pair) in linked.pairs.iter().enumerate() {
        for (routine, is_return) in [(pair.at_entry, false), (pair.at_return, true)] {
            let probe = linked.routines[routine].binding.and_then(|binding| probes[binding]);
            let stack_pointer = probe
                .filter(|_| pair.nesting == Nesting::ByStackPointer)
                .map(|probe| plan.capture(probe, Read::Int { arg: Mark::STACK_POINTER }));
            let entry_role = EntryRole {
                pair: position,
                is_return,
                values: pair.values,
                nesting: pair.nesting,
                stack_pointer,
            };
            entry_roles.insert(routine, entry_role);
        }
    }
    entry_roles
}

fn add_handlers(program: &mut Program, linked: &Linked<'_>, probes: &[Option<ProbeId>], plan: &mut Plan) {
    let entry_roles = entry_roles(linked, probes, plan);
    let handlers = linked.routines.iter().enumerate().filter(|(_, routine)| routine.function.is_none());
    let mut handlers: Vec<_> = handlers.filter_map(|(routine, it)| Some((routine, it.binding?))).collect();
    handlers.sort_by_key(|(_, binding)| match linked.bindings[*binding].trigger {
        Trigger::Begin(order) | Trigger::End(order) | Trigger::Error(order) => order,
        _ => 0,
    });
    for (routine, index) in handlers {
        let binding = &linked.bindings[index];
        plan.wants_unended_waits |= matches!(binding.trigger, Trigger::UnendedWait | Trigger::PolledWaits);
        plan.wants_unmounted_waits |= matches!(binding.trigger, Trigger::PolledWaits);
        let handler = Handler {
            routine,
            name: binding.name_in_script.clone(),
            point: binding.resolved.clone(),
            entry_role: entry_roles.get(&routine).copied(),
            unless: binding.unless.iter().map(Mark::to_string).collect(),
            java: binding.java.clone(),
        };
        match (&binding.trigger, probes[index]) {
            (Trigger::Begin(_), _) => program.begin.push(handler),
            (Trigger::End(_), _) => program.end.push(handler),
            (Trigger::Error(_), _) => program.error.push(handler),
            (Trigger::Coverage, _) => program.coverage.push(handler),
            (Trigger::UnendedWait, _) => program.unended_wait.push(handler),
            (Trigger::PolledWaits, _) => program.polled_waits.push(handler),
            (Trigger::Timer(period), _) => program.timers.push((*period, handler)),
            (Trigger::Mark(site), Some(probe)) => {
                program.on_probe.resize_with(program.on_probe.len().max(probe.index() + 1), Vec::new);
                program.on_probe[probe.index()].push((site.view, handler));
            }
            (Trigger::Never | Trigger::Mark(_), _) => {}
        }
    }
}
