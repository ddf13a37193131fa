//! Findings about CPU time: where it went, and how far to trust its samples.

use super::{Evidence, Finding};
use crate::model::{Category, Profile, Projection, Source};
use crate::views::context::percent;

/// With fewer samples, shares are mostly chance.
const FEW_SAMPLES: u64 = 100;

/// Gives the categories that used any CPU time, heaviest first.
pub fn cpu_by_category(profile: &Profile) -> Vec<(Category, u64)> {
    let mut all = Category::ALL.map(|category| (category, 0u64));
    for total in &profile.totals {
        all[total.category as usize].1 = all[total.category as usize].1.saturating_add(total.cost.cpu_ns);
    }
    all.sort_by_key(|(_, cpu_ns)| !cpu_ns);
    all.into_iter().filter(|(_, cpu_ns)| *cpu_ns > 0).collect()
}

pub fn findings(projection: &Projection<'_>) -> Vec<Finding> {
    let profile = projection.profile;
    let mut found = Vec::new();
    let mut add = |evidence, effect_ns, sentence| found.push(Finding { effect_ns, sentence, evidence });
    let (cpu_ns, is_sampled) = (profile.total().cpu_ns, profile.source == Source::Samples);
    let [java_samples, cut_samples, _] = profile.java_samples();
    let own =
        projection.entries.iter().zip(projection.totals()).filter(|(entry, _)| entry.function.is_some());
    let own = own.map(|(entry, totals)| (entry, totals.own));
    if let Some((entry, cost)) = own.max_by_key(|(_, cost)| cost.cpu_ns).filter(|(_, cost)| cost.cpu_ns > 0) {
        add(
            Evidence::Function(entry.title.clone()),
            cost.cpu_ns,
            format!(
                "{} is the busiest function, with {} of the CPU time.",
                entry.title,
                percent(cost.cpu_ns, cpu_ns)
            ),
        );
    }
    for (category, part_ns) in cpu_by_category(profile) {
        let (least_percent, meaning) = match category {
            Category::Collector => (10, "the program allocates heavily, or its heap is too small"),
            Category::Compiler => (20, "the JVM is still warming up"),
            Category::Interpreted => (20, "the JIT has not compiled the busy code, or cannot"),
            Category::Kernel => (20, "--mode expert shows which system calls"),
            Category::Vm => (20, "--mode expert shows what it does"),
            _ => continue,
        };
        if part_ns / least_percent >= cpu_ns / 100 {
            add(
                Evidence::Category(category),
                part_ns,
                format!(
                    "{} of the CPU time went to {}: {meaning}.",
                    percent(part_ns, cpu_ns),
                    category.describe().1
                ),
            );
        }
    }
    if is_sampled && java_samples < FEW_SAMPLES {
        let wall = if profile.has_elapsed() { "" } else { "; --wall shows where they wait" };
        add(
            Evidence::Threads,
            Finding::CAVEAT,
            match java_samples {
                0 => format!("None of the chosen Java threads and stacks was seen on a CPU{wall}."),
                1 => format!("Java threads were seen on a CPU only once, so shares are rough{wall}."),
                times => {
                    format!("Java threads were seen on a CPU only {times} times, so shares are rough{wall}.")
                }
            },
        );
    }
    if cut_samples > 0 {
        let share = percent(cut_samples, java_samples);
        add(
            Evidence::CutStacks,
            Finding::CAVEAT,
            format!(
                "{share} of Java threads' stacks lack their outermost frames, and gather under a root that says why."
            ),
        );
    }
    if is_sampled
        && profile.jvms.iter().any(|jvm| !jvm.flags.iter().any(|flag| flag == "-XX:+DebugNonSafepoints"))
    {
        add(Evidence::Lines, Finding::CAVEAT, "Within compiled code, lines and inlined methods are approximate; -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints makes them exact.".into());
    }
    found
}
