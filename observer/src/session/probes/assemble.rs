//! Lists every probe of a run: those of the plan, and the internal ones.

use observer_ebpf::spec::Spec;
use observer_events::event::ProbeId;
use observer_events::event::sample::SampleType;
use observer_events::probe::{Catalog, MarkKind, Meaning, Plan, Timing};
use observer_events::stream::{EventPipeline, Role};

use super::internal::{FunctionProbe, InternalProbes, InternalUse};
use super::probe::{Probe, Sampled};
use super::{corrections, providers, waits};
use crate::capture::SpecTemplate;

/// The result is indexed by [`ProbeId`]. The plan's probes keep their ids, and their reads keep their positions.
pub fn assemble(
    mut plan: Plan,
    catalog: &Catalog,
    pipeline: &EventPipeline,
    launches: bool,
    instruments: bool,
) -> Vec<Probe> {
    let shown_frames: Vec<_> = plan.iter().map(|(_, probe)| probe.stack_depth).collect();
    let sampled = plan_samples(&mut plan, catalog);
    providers::add_needs(&mut plan);
    let internal = InternalProbes::needed_by(&plan, pipeline, launches, instruments);
    let internal_uses = internal.add_marks(&mut plan);
    let wait_edges = waits::plan_edges(&mut plan, catalog);
    let corrections = corrections::plan(&mut plan);

    // Passes over the threads read what they are parked on, even with no probe on parks.
    let samples_locks = plan.sampling.types.contains(SampleType::Lock);
    let mut probes = Vec::new();
    for (id, probe) in plan.iter() {
        let internal_use = lookup(&internal_uses, id);
        let begins_call = pipeline.role(id) == Role::MethodEntry && plan.timing == Timing::WithCpu;
        let (alias, sampled) = (catalog.on_mark(&probe.mark), lookup(&sampled, id));
        let begins_wait = alias.is_some_and(|alias| matches!(alias.meaning, Meaning::Begins(_)));
        let own_flags = [
            (
                Spec::COPIES_STACK,
                sampled.is_some_and(|sampled| begins_wait || sampled.sample_type == SampleType::Alloc),
            ),
            (Spec::FOLLOW_SWITCHES, begins_call),
            (Spec::SENDS_BLOCKER, probe.reads_blocker()),
            (Spec::EMIT, id.index() < shown_frames.len()),
            (Spec::COUNTED, pipeline.wants(id)),
            (Spec::METHOD_ENTRY, pipeline.role(id) == Role::MethodEntry),
            (Spec::METHOD_RETURN, pipeline.role(id) == Role::MethodReturn),
            (Spec::CACHE_NAMES, pipeline.needs_only_names(id)),
        ];
        let flags = own_flags
            .iter()
            .filter(|(_, on)| *on)
            .fold(internal_use.map_or(0, InternalUse::spec_flags), |all, (flag, _)| all | flag);
        let is_instrumented = instruments && pipeline.role(id) != Role::Other;
        probes.push(Probe {
            id,
            mark: Some(probe.mark.clone()),
            providers: providers::of_mark(&probe.mark, is_instrumented),
            template: SpecTemplate::new(id, &probe.reads, flags, probe.stack_depth),
            internal_use,
            requirement: pipeline.wants(id).then_some(probe.requirement),
            name: alias.map_or_else(|| probe.mark.to_string(), |alias| alias.name.clone()),
            group: alias.map(|alias| alias.group.clone()),
            declared_family: alias.and_then(|alias| alias.family),
            family: None,
            flag: alias.and_then(|alias| alias.flag.clone()).filter(|_| !is_instrumented),
            since: alias.and_then(|alias| alias.since),
            reads: probe.reads.clone(),
            reads_blockers: begins_call
                || probe.reads_blocker()
                || samples_locks && probe.mark.kind == MarkKind::Timer,
            correction: lookup(&corrections, id),
            wait_edge: lookup(&wait_edges, id),
            shown_frames: shown_frames.get(id.index()).copied().unwrap_or(0),
            captured_frames: probe.stack_depth,
            sampled,
        });
    }
    for FunctionProbe { symbol, provider, reads, internal_use, frames } in internal.functions() {
        let id = ProbeId(probes.len() as u16);
        probes.push(Probe {
            id,
            mark: None,
            providers: vec![provider],
            template: SpecTemplate::new(id, &reads, internal_use.spec_flags(), frames),
            internal_use: Some(internal_use),
            requirement: None,
            name: symbol.into(),
            group: None,
            declared_family: None,
            family: None,
            flag: None,
            since: None,
            reads,
            reads_blockers: false,
            correction: None,
            wait_edge: None,
            shown_frames: 0,
            captured_frames: frames,
            sampled: None,
        });
    }
    probes
}

/// Finds the probes at which a profile takes samples, and adds what those need.
fn plan_samples(plan: &mut Plan, catalog: &Catalog) -> Vec<(ProbeId, Sampled)> {
    let mut probes = Vec::new();
    for alias in &catalog.aliases {
        if let Some(sample_type) =
            SampleType::taken_at(alias).filter(|each| plan.sampling.types.contains(*each))
            && let Some(id) = plan.find(&alias.mark)
        {
            let [class_at, weight_at] =
                ["class", "weight"].map(|name| Some(plan.capture(id, alias.field(name)?.read)));
            // The frame that threw may be gone, so an exception has the stack that was walked where it was made.
            if sample_type == SampleType::Exceptions {
                plan.capture_stack(id, plan.sampling.depth);
            }
            probes.push((
                id,
                Sampled {
                    sample_type,
                    class_at,
                    weight_at,
                    ends_wait: matches!(alias.meaning, Meaning::Ends(_)),
                },
            ));
        }
    }
    probes
}

fn lookup<T: Copy>(list: &[(ProbeId, T)], probe: ProbeId) -> Option<T> {
    list.iter().find(|(known, _)| *known == probe).map(|(_, value)| *value)
}
