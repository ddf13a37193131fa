//! Symbolizes the Java stacks that come with events.

use std::rc::Rc;
use std::sync::Arc;

use observer_agent::rewrite::dormant;
use observer_agent::rewrite::hooks::CLASS_PREFIX;
use observer_ebpf::record::Header;
use observer_ebpf::walk::{Layout, RawFrame};
use observer_events::event::Method;
use observer_events::event::stack::{JavaFrame, Stack, StackElement, StackEnd};

use crate::clock::monotonic_ns;
use crate::hotspot::Vm;
use crate::target::Process;
use crate::unwind::{self, KotlinLines, ProbeSymbolizer, SymbolCache, TopFrame};

/// The stack that the kernel has sent ahead of a thread's next event.
#[derive(Default)]
pub struct RawStack {
    frames: Vec<RawFrame>,
    walk_outcome: u16,
}

impl RawStack {
    pub fn add_record(&mut self, header: &Header, frames: &[u8]) {
        if header.flags & Header::CONTINUES == 0 {
            self.frames.clear();
        }
        self.frames
            .extend(frames.chunks_exact(size_of::<RawFrame>()).map(bytemuck::pod_read_unaligned::<RawFrame>));
        self.walk_outcome = header.slot;
    }
}

/// The symbolizer for one JVM.
#[derive(Default)]
pub struct Stacks {
    /// `None` if no stack is wanted, or none can be walked.
    frames: Option<ProbeSymbolizer>,
    /// Only a profile maps Kotlin's inlined lines. Other stacks have the lines that a `Throwable` would.
    kotlin: Option<KotlinLines>,
}

impl Stacks {
    pub fn enable(&mut self, frames: ProbeSymbolizer) {
        self.frames = Some(frames);
    }

    pub fn map_kotlin_lines(&mut self, process: &Arc<Process>) {
        self.kotlin.get_or_insert_with(|| KotlinLines::new(process.clone()));
    }

    /// `None` if stacks are off.
    pub fn layout(&self) -> Option<Layout> {
        self.frames.as_ref().map(|frames| frames.symbols.layout)
    }

    /// What the sampler's unwinder needs for Java frames. `None` if stacks are off.
    pub fn for_unwinder<'a>(
        &'a mut self,
        vm: &'a Vm,
    ) -> Option<(&'a Vm, &'a mut SymbolCache, &'a mut KotlinLines)> {
        Some((vm, &mut self.frames.as_mut()?.symbols, self.kotlin.as_mut()?))
    }

    /// When samples last showed that the JVM had unloaded classes.
    pub fn unloaded_ns(&self) -> Option<u64> {
        self.frames.as_ref()?.symbols.unloading.seen_ns
    }

    /// Cached frames may be wrong after classes have been redefined.
    pub fn clear_cache(&mut self) {
        if let Some(frames) = &mut self.frames {
            frames.note_redefinition();
        }
    }

    /// `method` is the method of a method event.
    pub fn symbolize(
        &mut self,
        vm: Option<&Vm>,
        raw: &RawStack,
        depth: u16,
        method: Option<&Method>,
    ) -> Rc<Stack> {
        let (Some(frames), Some(vm)) = (&mut self.frames, vm) else {
            return Rc::new(Stack { frames: Vec::new(), end: unwind::stack_end(raw.walk_outcome) });
        };
        let entered = method.map(|method| (&*method.class, &*method.name));
        let stack = frames.symbolize(vm, &raw.frames, raw.walk_outcome, depth.into(), entered);
        self.finish(vm, stack)
    }

    /// See [`ProbeSymbolizer::top_frames`].
    pub fn top_frames(&mut self, vm: &Vm, raw: &RawStack) -> (Vec<RawFrame>, Option<Rc<TopFrame>>) {
        self.frames.as_mut().map(|frames| frames.top_frames(vm, &raw.frames)).unwrap_or_default()
    }

    /// Reads the stack of a blocked `JavaThread` from outside. `None` if stacks are off.
    pub fn of_blocked_thread(&mut self, vm: &Vm, java_thread: u64) -> Option<Rc<Stack>> {
        let stack = self.frames.as_mut()?.of_blocked(vm, java_thread);
        Some(self.finish(vm, stack))
    }

    /// In a profile, an event's stack must have the same lines as the samples.
    fn finish(&mut self, vm: &Vm, mut stack: Stack) -> Rc<Stack> {
        if let Some(kotlin) = &mut self.kotlin {
            kotlin.map_stack(&mut stack, vm, monotonic_ns());
        }
        Rc::new(stack)
    }
}

/// Removes the agent's own frames from the stack of an instrumented call, and keeps at most `depth` of the others.
pub fn without_agent_frames(mut stack: Rc<Stack>, depth: u16) -> Rc<Stack> {
    let Stack { frames, end } = Rc::make_mut(&mut stack);
    let is_hook = |JavaFrame { class, method, .. }: &JavaFrame| {
        class.starts_with(CLASS_PREFIX)
            || dormant::is_switch(class.as_bytes())
            || method.as_bytes() == dormant::RELAY_NAME
    };
    frames.retain(|frame| !matches!(frame, StackElement::Java { frame, .. } if is_hook(frame)));
    if frames.len() > depth.into() {
        frames.truncate(depth.into());
        *end = StackEnd::Cut;
    }
    stack
}
