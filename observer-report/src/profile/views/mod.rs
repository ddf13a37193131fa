//! Each view as text, or as one line of JSON. Field names are a released interface: add, but never rename.

mod code;
mod functions;
mod overview;
mod threads;
mod timeline;
mod tree;

use anyhow::Result;
use observer_events::output::json::{push_integer, push_string};

pub use self::overview::findings;
use super::Request;
use super::mode::{Entry, Projection};
use super::sources::Sources;
use crate::calltree::Cost;
use crate::report::View;

/// What every view has at hand.
struct Scene<'a> {
    projection: &'a Projection<'a>,
    request: &'a Request,
    total: Cost,
}

pub fn push(
    view: View,
    projection: &Projection<'_>,
    request: &Request,
    sources: &mut Sources,
    out: &mut Vec<u8>,
) -> Result<()> {
    let scene = Scene { projection, request, total: projection.profile.total() };
    match view {
        View::Overview => overview::push(&scene, out),
        View::Threads => threads::push(&scene, out),
        View::Functions => functions::push(&scene, out)?,
        View::Tree => tree::push(&scene, out),
        View::Timeline => timeline::push(&scene, out),
        View::Source => code::push_source(&scene, sources, out)?,
        View::Disassembly => code::push_disassembly(&scene, sources, out)?,
    }
    Ok(())
}

/// Samples are too coarse for more digits.
fn millis(nanoseconds: u64) -> String {
    format!("{:.1}", nanoseconds as f64 / 1e6)
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

impl Scene<'_> {
    fn weight(&self, cost: Cost) -> u64 {
        self.request.measure.of(cost)
    }

    fn titles(&self) -> Vec<&'static str> {
        let cpu = ["own cpu", "total cpu"].into_iter().filter(|_| self.projection.profile.has_blocked);
        ["own ms", "own", "total ms", "total"].into_iter().chain(cpu).collect()
    }

    /// Under [`Scene::titles`]. Time that is nothing is left blank.
    fn cells(&self, own: Cost, total: Cost) -> Vec<String> {
        let blank_or = |ns: u64, text: String| if ns == 0 { String::new() } else { text };
        let share = |cost: Cost| {
            [millis(self.weight(cost)), percent(self.weight(cost), self.weight(self.total))]
                .map(|text| blank_or(self.weight(cost), text))
        };
        let cpu = [own, total].map(|cost| blank_or(cost.cpu_ns, millis(cost.cpu_ns)));
        [share(own), share(total), cpu].concat().into_iter().take(self.titles().len()).collect()
    }
}

fn cost_fields(out: &mut Vec<u8>, total: Cost, own: Option<Cost>) {
    push_integer(out, "samples", total.calls);
    push_integer(out, "elapsed_ns", total.elapsed_ns);
    push_integer(out, "cpu_ns", total.cpu_ns);
    if let Some(own) = own {
        push_integer(out, "own_elapsed_ns", own.elapsed_ns);
        push_integer(out, "own_cpu_ns", own.cpu_ns);
    }
}

fn name_fields(out: &mut Vec<u8>, title: &str, names: &observer_events::event::sample::FunctionName) {
    push_string(out, "name", title);
    push_string(out, "kind", names.kind.name());
    let keys: &[_] = if names.kind.is_java() { &["class", "method", "sig"] } else { &["library", "symbol"] };
    keys.iter()
        .zip([&names.owner, &names.name, &names.signature])
        .for_each(|(key, text)| push_string(out, key, text));
}

fn entry_fields(out: &mut Vec<u8>, entry: &Entry) {
    name_fields(out, &entry.title, &entry.names);
    entry.version.iter().for_each(|version| push_string(out, "version", version));
}
