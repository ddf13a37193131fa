//! The profiler's unwinder for one JVM, which keeps what it learns from one sample for the next.

use std::rc::Rc;
use std::sync::Arc;

use observer_events::event::sample::Frame;
use observer_events::event::stack::StackEnd;

use super::generated::{Codelets, GeneratedCode};
use super::kotlin::KotlinLines;
use super::native::{Libraries, NativeCode};
use super::raw_sample::RawSample;
use super::stack_walker::StackWalker;
use super::symbol_cache::SymbolCache;
use crate::hotspot::Vm;
use crate::target::Process;

pub struct Unwinder {
    native: Box<dyn NativeCode>,
    codelets: Codelets,
    depth: usize,
}

impl Unwinder {
    pub fn new(process: Arc<Process>, depth: u16) -> Self {
        Self::with_native_code(Box::new(Libraries::new(process)), depth)
    }

    pub(super) fn with_native_code(native: Box<dyn NativeCode>, depth: u16) -> Self {
        Self { native, codelets: Codelets::default(), depth: depth.into() }
    }

    /// Appends the sample's frames, innermost first.
    ///
    /// `java` is `None` until a launched JVM has generated its interpreter, or if its version is not known.
    pub fn unwind(
        &mut self,
        java: Option<(&Vm, &mut SymbolCache, &mut KotlinLines)>,
        sample: &RawSample<'_>,
        frames: &mut Vec<Rc<Frame>>,
    ) -> StackEnd {
        self.native.set_time(sample.time_ns);
        let generated = java.map(|(vm, symbols, kotlin)| {
            GeneratedCode::new(vm, symbols, &mut self.codelets, kotlin, sample.time_ns)
        });
        StackWalker::new(&mut *self.native, generated, sample).run(self.depth, frames)
    }
}
