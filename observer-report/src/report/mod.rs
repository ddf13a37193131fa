//! `jvmscope report`: views and exports of a whole recording.

mod figures;
pub mod folded;
mod functions;
mod overview;
pub mod perfetto;
pub mod pprof;
#[cfg(test)]
mod tests;
mod threads;

use anyhow::Result;
use observer_events::event::coverage::{Change, Coverage};
use observer_events::event::facts::JvmInfo;
use observer_events::event::{
    Event, Flow, Loss, Pid, Rewriting, Sink, Start, Thread, ThreadCounters, Time, Unhooking, Update,
};
use observer_events::notice;

use self::figures::Figures;
pub use self::overview::{describe_jvm, push_jvms};
pub use self::perfetto::Perfetto;
use crate::calltree::{Builder, Marks, Measure, Options, Parts, Style};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// The JVMs, where the time went, and the heaviest methods
    Overview,
    /// Each thread's time and waits
    Threads,
    /// Each method's own and total time
    Functions,
    /// All calls or stacks, merged into one tree
    Tree,
    /// A lane for each thread, with pauses, compiles and lock waits
    Timeline,
    /// A function's time, line by line
    Source,
    /// A function's bytecode and machine code, with time for each instruction
    Disassembly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    View(View),
    Folded,
    Pprof,
}

#[derive(Clone)]
pub struct Layout {
    pub product: Product,
    pub style: Style,
    /// What rows are ordered by, and folded stacks weighed by.
    pub measure: Measure,
    pub max_nodes: usize,
}

pub struct Reporter {
    builder: Builder,
    figures: Figures,
    layout: Layout,
}

impl Reporter {
    /// `probes` are the plan's, by name.
    pub fn new(parts: Parts, probes: Vec<String>, layout: Layout) -> Self {
        let has_tree = matches!(layout.product, Product::View(View::Tree) | Product::Folded | Product::Pprof);
        let options =
            Options { finds_recursion: !has_tree, max_nodes: layout.max_nodes, ..Options::default() };
        let figures = Figures::new(probes, has_tree.then_some(layout.max_nodes));
        Self { builder: Builder::new(parts, options), figures, layout }
    }
}

/// Only a tree has marks, so the other products need these said.
fn warn_of_gaps(figures: &Figures, layout: &Layout) {
    let marks = figures.marks.relevant(layout.style.start.has_cpu);
    if figures.lost > 0 {
        notice::warn(format_args!(
            "{} events were lost, so counts are short, and some time is put down to the wrong call",
            figures.lost
        ));
    }
    if marks.contains(Marks::BEGAN_EARLIER) {
        notice::warn(
            "some calls began in a part of the recording that is gone, and the calls that they made there count as their own time; --view tree marks them",
        );
    }
    if !figures.shed.is_empty() {
        notice::warn(
            "some probes were shed for the overhead budget, so their counts and times are too low; the tools give estimates",
        );
    }
    if layout.style.unhooked.count() > 0 {
        notice::warn(
            "some methods were unhooked for the overhead budget, and their later calls count as their callers' own time; --view functions marks them",
        );
    }
    if marks.contains(Marks::CPU_UNKNOWN) {
        notice::warn(
            "the CPU time of some calls still open is known only up to their last event; --view tree marks them",
        );
    }
    if !figures.has_calls && !matches!(layout.product, Product::View(View::Overview | View::Threads)) {
        notice::say("the report is empty, as the recording has no selected call");
    }
}

impl Reporter {
    fn on_begin(&mut self, start: Start) -> Flow {
        (self.layout.style.start, self.figures.began) = (start, start.time);
        Flow::Continue
    }

    fn on_loss(&mut self, loss: &Loss<'_>) {
        self.figures.lose(loss);
        self.builder.loss(loss);
    }

    fn on_coverage(&mut self, coverage: &Coverage) {
        if coverage.change == Change::GapBegins {
            self.figures.shed.insert(coverage.family.name());
        }
        self.builder.coverage(coverage);
    }

    fn on_unhooking(&mut self, unhooking: Unhooking<'_>) {
        self.layout.style.unhooked.add(unhooking.method);
    }

    fn on_rewriting(&mut self, rewriting: Rewriting) {
        self.builder.rewriting(rewriting);
    }

    fn on_thread_leaving(&mut self, now: Time, thread: &Thread, counters: ThreadCounters, _: bool) {
        self.builder.leave(now, thread, counters, |call| self.figures.add(call));
    }

    fn on_thread_ended(&mut self, thread: &Thread) {
        self.figures.threads.end(thread);
    }

    fn on_jvm_began(&mut self, info: &JvmInfo) {
        self.figures.add_jvm(info);
    }

    fn on_jvm_ended(&mut self, now: Time, pid: Pid) {
        self.builder.leave_all(now, Some(pid), |call| self.figures.add(call));
    }
}

impl Sink for Reporter {
    fn reads_method_values(&self) -> bool {
        false
    }

    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        self.figures.count(event);
        self.builder.event(event, |call| self.figures.add(call));
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => return self.on_begin(start),
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(coverage) => self.on_coverage(coverage),
            Update::Unhooking(unhooking) => self.on_unhooking(unhooking),
            Update::Rewriting(rewriting) => self.on_rewriting(rewriting),
            Update::ThreadLeaving { now, thread, counters, exiting } => {
                self.on_thread_leaving(now, thread, counters, exiting)
            }
            Update::ThreadEnded(thread) => self.on_thread_ended(thread),
            Update::JvmBegan(info) => self.on_jvm_began(info),
            Update::JvmEnded(now, pid) => self.on_jvm_ended(now, pid),
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> Result<()> {
        self.builder.leave_all(now, None, |call| self.figures.add(call));
        let Self { figures, layout, .. } = self;
        figures.length_ns = now.unix_ns.saturating_sub(figures.began.unix_ns);
        warn_of_gaps(figures, layout);
        if !figures.shed.is_empty() && !layout.style.json && matches!(layout.product, Product::View(_)) {
            let families = Vec::from_iter(figures.shed.iter().copied()).join(", ");
            out.extend(
                format!(
                    "Counts and times of {families} are too low: the overhead budget left gaps in them.\n"
                )
                .bytes(),
            );
        }
        match (layout.product, &figures.aggregate) {
            (Product::View(View::Overview), _) => overview::push(figures, layout, out),
            (Product::View(View::Threads), _) => figures.threads.push(layout, out),
            (Product::View(View::Functions), _) => figures.functions.push(layout, usize::MAX, out),
            (Product::View(View::Tree), Some(all)) if all.trees() == 0 && layout.style.json => {
                all.print_top(&layout.style, out)
            }
            (Product::View(View::Tree), Some(all)) => all.print(&layout.style, out),
            (Product::Folded, Some(all)) => folded::push(&all.tree, layout.measure, out),
            (Product::Pprof, Some(all)) => {
                let has_cpu = layout.style.start.has_cpu;
                let values = pprof::Values { calls: true, cpu: has_cpu, elapsed: true };
                pprof::push(&all.tree, values, [figures.began.unix_ns, figures.length_ns], out)?
            }
            _ => {}
        }
        let pruned =
            figures.aggregate.iter().flat_map(|all| &all.tree.nodes).filter_map(|node| node.pruned());
        if let calls @ 1.. = pruned.fold(0, |calls, pruned| pruned.calls.saturating_add(calls)) {
            notice::warn(format_args!(
                "{calls} light or very deep calls were pruned, and count as their callers' own time; --max-nodes keeps more"
            ));
        }
        Ok(())
    }
}
