//! What a report is to show, and in which form.

use std::path::PathBuf;

use observer_events::probe::Sampling;

use crate::cost::Measure;
use crate::model::Mode;
use crate::range::Bounds;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum View {
    /// The JVMs, where the time went, and the heaviest functions
    Overview,
    /// Each thread's time and waits
    Threads,
    /// Each function's self time and total time
    Functions,
    /// All calls or stacks, merged into one tree
    Tree,
    /// A lane for each thread, with pauses, compilations and lock waits
    Timeline,
    /// A function's time, line by line
    Source,
    /// A function's bytecode and machine code, with time for each instruction
    Disassembly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    View(View),
    Page,
    Folded,
    Pprof,
    Perfetto,
    Jfr,
}

pub struct Request {
    pub output: Output,
    pub json: bool,
    pub mode: Mode,
    pub measure: Measure,
    /// How a profile was taken, which older recordings do not say.
    pub sampling: Option<Sampling>,
    pub bounds: Bounds,
    /// With none, the report covers every JVM.
    pub pids: Vec<u32>,
    /// The options, such as `--thread`, that have left out a part of the run, each with its pattern.
    pub patterns: Vec<(String, String)>,
    /// `--function`.
    pub function: Option<String>,
    pub source_path: Vec<PathBuf>,
    pub path: Option<Measure>,
    pub fold_cycles: bool,
    /// See [`Style::min_ns`](crate::calltree::Style::min_ns).
    pub min_ns: Option<u64>,
    pub max_nodes: Option<usize>,
}

impl Request {
    /// The greatest `--max-nodes`, and the default for samples.
    pub const MOST_NODES: usize = 1 << 24;

    pub fn new(output: Output) -> Self {
        Self {
            output,
            json: false,
            mode: Mode::User,
            measure: Measure::Elapsed,
            sampling: None,
            bounds: Bounds::default(),
            pids: Vec::new(),
            patterns: Vec::new(),
            function: None,
            source_path: Vec::new(),
            path: None,
            fold_cycles: false,
            min_ns: None,
            max_nodes: None,
        }
    }
}

impl Output {
    /// Whether it tells of all that a profile has measured, and not only of `--by`.
    pub fn has_every_measure(self) -> bool {
        matches!(self, Self::View(View::Overview) | Self::Page | Self::Jfr)
    }

    /// Whether it is made of merged stacks, which `--max-nodes` limits.
    pub fn shows_stacks(self) -> bool {
        matches!(self, Self::View(View::Tree) | Self::Page | Self::Folded | Self::Pprof)
    }
}
