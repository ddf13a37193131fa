//! What every view has at hand, and the columns in which a profile's costs are shown.

use observer_events::output::numeric_table;

use crate::calltree;
use crate::cost::{Cost, Unit};
use crate::model::{Entry, Profile, Projection, Source, Totals};
use crate::request::Request;

pub struct Context<'a> {
    pub profile: &'a Profile,
    pub projection: &'a Projection<'a>,
    pub request: &'a Request,
    pub total: Cost,
    pub has_elapsed: bool,
}

/// Shows nanoseconds as milliseconds.
pub fn millions(amount: u64) -> String {
    Unit::Nanoseconds.show(amount)
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

impl<'a> Context<'a> {
    pub fn new(projection: &'a Projection<'a>, request: &'a Request) -> Self {
        let profile = projection.profile;
        Self { profile, projection, request, total: profile.total(), has_elapsed: profile.has_elapsed() }
    }

    pub fn weight(&self, cost: Cost) -> u64 {
        self.request.measure.of(cost)
    }

    pub fn show(&self, cost: Cost) -> String {
        self.request.measure.unit().show(self.weight(cost))
    }

    pub fn entry(&self, entry: u32) -> &'a Entry {
        &self.projection.entries[entry as usize]
    }

    /// A traced method is named as in the trace.
    pub fn label(&self, entry: u32) -> String {
        if self.profile.source != Source::Calls {
            return self.entry(entry).title.clone();
        }
        let method = self.entry(entry).method();
        let flags = self.profile.calls.unhooked.flags_of(&method).describe();
        flags.fold(calltree::signed_name(&method), |label, (_, phrase)| format!("{label} ({phrase})"))
    }

    /// Each row has its costs, and then its cells under `titles`.
    pub fn table(&self, titles: &[&str], rows: impl Iterator<Item = (Totals, Vec<String>)>) -> String {
        let [own, total] =
            ["self", "total"].map(|part| format!("{part} {}", self.request.measure.unit().label()));
        let costs: &[&str] = match self.profile.source {
            Source::Calls => &["self ms", "total ms", "self cpu", "total cpu", "count"],
            Source::Events => {
                &[&own, "self", &total, "total", if self.profile.is_sampled { "samples" } else { "events" }]
            }
            _ if self.has_elapsed => &["self ms", "self", "total ms", "total", "self cpu", "total cpu"],
            _ => &["self ms", "self", "total ms", "total"],
        };
        let row = |(totals, rest)| self.cells(totals).into_iter().take(costs.len()).chain(rest).collect();
        numeric_table(&[costs, titles].concat(), rows.map(row))
    }

    fn cells(&self, Totals { own, total }: Totals) -> Vec<String> {
        let unless_zero = |amount: u64, text: String| if amount == 0 { String::new() } else { text };
        let shares = [own, total].map(|cost| self.weight(cost)).into_iter().flat_map(|weight| {
            [self.request.measure.unit().show(weight), percent(weight, self.weight(self.total))]
                .map(|text| unless_zero(weight, text))
        });
        let (cpu_ns, count) = ([own.cpu_ns, total.cpu_ns], [total.count.to_string()]);
        match self.profile.source {
            Source::Samples => shares.chain(cpu_ns.map(|ns| unless_zero(ns, millions(ns)))).collect(),
            Source::Events => shares.chain(count).collect(),
            Source::Calls => {
                let cpu =
                    cpu_ns.map(|ns| if self.profile.has_cpu() { calltree::millis(ns) } else { "-".into() });
                [own.elapsed_ns, total.elapsed_ns]
                    .map(calltree::millis)
                    .into_iter()
                    .chain(cpu)
                    .chain(count)
                    .collect()
            }
        }
    }
}
