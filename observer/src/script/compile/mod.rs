//! From a script's text to a [`Program`]. Whatever can be found wrong before attaching is found here.
//!
//! Each probe point becomes a handler of its own, since its variables and arguments are its own. Types are
//! inferred over all handlers before any is lowered, since a global may get its type in a later one.

mod builtin;
mod calls;
mod captures;
pub mod glob;
mod lower;
mod points;
mod prune;
mod slots;
mod types;
mod warnings;

use self::captures::Captures;
use self::lower::Lowering;
use self::points::{Binding, Trigger};
use self::slots::Globals;
use self::types::{Scope, Types};
use self::warnings::Warnings;
use super::diagnostic::{Diagnostic, Result, ScriptError};
use super::program::Program;
use super::source::{SourceId, Span};
use super::{Options, catalog, syntax, tapset};
use crate::event::ProbeId;
use crate::probe::Plan;

/// Compiles `source`, and adds what it needs to `plan`. After an error the plan is as it was.
///
/// `origin_name` is what diagnostics call the source.
pub fn compile(
    origin_name: &str,
    source: &str,
    options: &Options,
    plan: &mut Plan,
) -> std::result::Result<Program, ScriptError> {
    let mut program = Program::default();
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let script = program.sources.add(origin_name, source.to_owned().into());
    let mut extended = plan.clone();
    build(&mut program, script, &options.arguments, &mut extended)
        .map_err(|error| error.into_error(&program.sources))?;
    *plan = extended;
    Ok(program)
}

fn build(program: &mut Program, script: SourceId, args: &[String], plan: &mut Plan) -> Result<()> {
    let file = syntax::parse(&program.sources, script, args)?;
    let mut library = tapset::load(&mut program.sources)?;
    let catalog = catalog::derive(&library)?;
    library.extend(tapset::load_jni_for(&file, &mut program.sources)?);
    let bindings = points::expand(&file, &library, &catalog)?;
    if bindings.is_empty() {
        return Err(match file.probes.first() {
            Some(probe) => Diagnostic::new(probe.points[0].span, "none of the script's probe points exists"),
            None => Diagnostic::new(Span::new(script, 0..0), "the script has no probes")
                .help("try `probe hotspot.gc_begin { log(probestr) }`"),
        });
    }

    let mut types = Types::new(&file.globals)?;
    let bodies: Vec<_> = bindings.iter().map(|binding| prune::needed_statements(binding, &types)).collect();
    let mut warnings = Warnings::default();
    for (index, body) in bodies.iter().enumerate() {
        types.infer(Scope::Handler(index), body)?;
        warnings.inspect(&bindings[index], body, &types, &file.globals);
    }

    let mut globals = Globals::new(&file.globals, &types)?;
    for (index, (binding, body)) in bindings.iter().zip(&bodies).enumerate() {
        let mut lower = |captures| {
            Lowering::new(binding, Scope::Handler(index), &types, &mut globals, captures).handler(body)
        };
        match &binding.trigger {
            Trigger::Begin => program.begin.push(lower(Captures::none())?),
            Trigger::End => program.end.push(lower(Captures::none())?),
            Trigger::Mark(site) => {
                let probe = subscribe(plan, site, binding)?;
                let handler = lower(Captures::on_mark(plan, probe, site.arguments))?;
                program.on_probe.resize_with(program.on_probe.len().max(probe.index() + 1), Vec::new);
                program.on_probe[probe.index()].push((site.view, handler));
            }
        }
    }
    program.end.push(globals.report_of_unread());
    program.globals = globals.into_initial_values();
    program.warnings = warnings.render(&program.sources);
    Ok(())
}

fn subscribe(plan: &mut Plan, site: &points::Site, binding: &Binding<'_>) -> Result<ProbeId> {
    plan.subscribe(&site.mark, site.demand).ok_or_else(|| {
        Diagnostic::new(
            binding.span,
            format!("the script uses more than the limit of {} marks", Plan::MAX_PROBES),
        )
    })
}
