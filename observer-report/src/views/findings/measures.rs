//! Findings about memory, locks and exceptions.

use observer_events::event::coverage::Family;
use observer_events::event::lock_site::LockSite;
use observer_events::event::sample::UNSAMPLED;

use super::cpu::cpu_by_category;
use super::{Evidence, Finding};
use crate::cost::Measure;
use crate::model::{Category, Profile, Projection, SpanKind};
use crate::views::context::percent;
use crate::views::sites::{Site, sites, sites_where};

/// Rough costs, which only rank the findings.
const ALLOCATED_BYTES_PER_NS: u64 = 10;
const THROW_NS: u64 = 5000;
/// Memory that grows this fast, which is a gigabyte an hour, matters as much as all of the threads' time.
const SERIOUS_LEAK_BYTES_PER_SECOND: f64 = 1e9 / 3600.0;

/// `time` is the run's profile of time, if it has one.
pub fn findings(time: &Profile, all: &[&Projection<'_>], shown: Measure) -> Vec<Finding> {
    let (length_ns, cpu_ns) = (time.recorded_ns().max(1), time.total().cpu_ns);
    let seconds = length_ns as f64 / 1e9;
    let of = |measure| all.iter().find(|each| each.profile.measure == measure);
    let waited_ns = of(Measure::Lock).map_or(0, |lock| lock.profile.total().elapsed_ns);
    let in_collector =
        cpu_by_category(time).into_iter().find(|(category, _)| *category == Category::Collector);
    let paused_ns = time.spans.total(SpanKind::Pause).map_or(0, |pauses| pauses.duration_ns);
    let finding = |projection: &&Projection<'_>| {
        let (measure, sites) = (projection.profile.measure, sites(projection));
        let total = measure.of(projection.profile.total());
        let about = if projection.profile.is_estimate { "an estimated " } else { "" };
        let amount = format!("{about}{} {}", measure.unit().show(total), measure.unit().label());
        let Some(top) = sites.first() else {
            return nothing(measure).map(|sentence| Finding {
                effect_ns: Finding::CAVEAT,
                sentence: sentence.into(),
                evidence: Evidence::Stacks(measure, None),
            });
        };
        let (share, place) = (percent(top.amount, total), top.describe());
        let leak_ns = || {
            let gravity = (top.amount as f64 / seconds / SERIOUS_LEAK_BYTES_PER_SECOND).min(1.0);
            (gravity * cpu_ns.saturating_add(waited_ns).max(length_ns) as f64) as u64
        };
        let (effect_ns, sentence) = match measure {
            Measure::Elapsed | Measure::Cpu => return None,
            Measure::Holder => (
                total,
                format!(
                    "Locks' holders kept other threads waiting for {amount}; for {share} of that they were in {}.",
                    top.place()
                ),
            ),
            Measure::Alloc => (
                (total / ALLOCATED_BYTES_PER_NS)
                    .saturating_add(in_collector.map_or(0, |(_, ns)| ns).max(paused_ns)),
                format!(
                    "The program allocated {amount}, or {:.1} MB a second; {share} of that was {place}.{}",
                    total as f64 / 1e6 / seconds,
                    unsampled_part(&sites, total).unwrap_or_default()
                ),
            ),
            Measure::Live => (
                leak_ns(),
                format!(
                    "Of what was allocated in the run, {amount} has survived a collection and is still on the heap; {share} of that is {place}."
                ),
            ),
            Measure::Nativemem => (
                leak_ns(),
                format!(
                    "Of the native memory allocated in the run, {amount} was not freed; {share} of that is {place}."
                ),
            ),
            Measure::Lock => (
                total,
                format!(
                    "Threads waited {amount} for locks; {share} of that was for {place}.{}",
                    of(Measure::Holder)
                        .and_then(|holders| holder_of(top, projection, holders))
                        .unwrap_or_default()
                ),
            ),
            Measure::Exceptions => (
                total.saturating_mul(THROW_NS),
                format!(
                    "The program threw {about}{total} exceptions, or {:.1} a second; {share} of them were {place}.",
                    total as f64 / seconds
                ),
            ),
        };
        Some(Finding {
            effect_ns: effect_ns.max(Finding::CAVEAT + 1),
            sentence,
            evidence: Evidence::Stacks(measure, top.function.clone()),
        })
    };
    let has_missed_frees =
        [Family::Free, Family::Mmap].iter().any(|family| time.shed.contains(family.name()));
    // What is missing may be the very leak that the user is after.
    let doubt = of(Measure::Nativemem).filter(|_| has_missed_frees).map(|_| Finding {
        effect_ns: Finding::HANG - 1,
        evidence: Evidence::Stacks(Measure::Nativemem, None),
        sentence: "This profile cannot rule out a native leak: the overhead budget left frees unseen, so only steady leaks can show, and their sizes are rough. A higher --max-overhead follows more.".into(),
    });
    // The finding about locks also names their holders.
    let has_finding =
        |measure: Measure| !measure.is_time() && (measure != Measure::Holder || measure == shown);
    all.iter().filter(|each| has_finding(each.profile.measure)).filter_map(finding).chain(doubt).collect()
}

fn nothing(measure: Measure) -> Option<&'static str> {
    match measure {
        Measure::Alloc => {
            Some("No allocation was sampled: a thread gives a sample only when it has filled its buffer.")
        }
        Measure::Lock => Some("No thread was seen to wait for a lock."),
        Measure::Exceptions => Some("No exception was seen."),
        Measure::Live => Some(
            "No sampled object was seen to survive. If there was no collection in the run, that says nothing about a leak.",
        ),
        Measure::Nativemem => Some("Of the native memory that was followed, none was left unfreed."),
        Measure::Holder => {
            Some("No lock's holder was sampled. The waits of unmounted virtual threads have no known holder.")
        }
        Measure::Elapsed | Measure::Cpu => None,
    }
}

fn unsampled_part(sites: &[Site], total: u64) -> Option<String> {
    let is_unsampled =
        |site: &&Site| [&site.class, &site.function].iter().any(|name| name.as_deref() == Some(UNSAMPLED));
    let unsampled = sites.iter().filter(is_unsampled).fold(0, |sum, site| site.amount.saturating_add(sum));
    (unsampled > total / 10).then(|| {
        format!(
            " No stack was sampled for {}, as when threads exit after allocating little or a loop repeats exactly, so any stack may have allocated more than it shows.",
            percent(unsampled, total)
        )
    })
}

fn of_class<'a>(sites: &'a [Site], class: Option<&str>) -> impl Iterator<Item = &'a Site> {
    sites.iter().filter(move |site| site.class.as_deref() == class)
}

/// Says where the holders were of just those locks that threads waited for at the site.
fn holder_of(site: &Site, waits: &Projection<'_>, holders: &Projection<'_>) -> Option<String> {
    let function = waits.titles.iter().position(|title| Some(title) == site.function.as_ref())?;
    let awaited = LockSite::new(waits.profile.symbols.names(function as u32), site.line).frame_name();
    let symbols = &holders.profile.symbols;
    let is_awaited =
        |(frame, _): &(u32, bool)| *symbols.names(symbols.frames[*frame as usize].function).name == *awaited;
    // Only a root that says how the stack ends can come before that frame.
    let held = sites_where(holders, |_, frames| frames.iter().take(2).any(is_awaited));
    let top = of_class(&held, site.class.as_deref()).next().filter(|top| top.amount > site.amount / 20)?;
    let place = match top.function.as_deref() {
        Some("<run_queue>") => "waiting for a CPU".into(),
        _ => format!("in {}", top.place()),
    };
    Some(if top.amount > site.amount / 2 {
        format!(" Meanwhile its holder was mostly {place}; --by holder has its stacks.")
    } else {
        format!(
            " For {} of that time its holder was seen {place}; --by holder has its stacks.",
            percent(top.amount, site.amount)
        )
    })
}
