//! Turns a thread's registers and a copy of its stack into a named stack, through Java, native code and the kernel.
//!
//! It comes a few milliseconds after the sample, and the JVM runs on. So what is cached is checked again before use,
//! and a step that cannot be sure is taken only if the frames beyond it make sense too.

mod dwarf;
mod dwarf_cost;
mod generated;
mod kernel;
mod kotlin;
mod native;
mod role;
mod source_map;
mod walk;

use std::rc::Rc;
use std::sync::Arc;

use observer_ebpf::walk::Layout;
use observer_events::event::sample::Frame;
use observer_events::event::stack::StackEnd;

use self::generated::Generated;
pub use self::kernel::KernelNames;
pub use self::kotlin::KotlinLines;
use self::native::{NativeCode, Natives};
pub use self::role::role_of;
use self::walk::Unwinder;
use crate::arch::x86_64::frame::UnwindRule;
use crate::arch::x86_64::{InterpreterRegisters, PtRegs, unwinding_registers};
use crate::hotspot::Vm;
use crate::target::Process;

/// What is known of a thread at one moment. A register that is not known is 0.
#[derive(Clone, Copy, Default)]
pub struct Snapshot<'a> {
    pub time_ns: u64,
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub interpreter: InterpreterRegisters,
    pub anchor: [u64; 3],
    pub stack_start: u64,
    pub stack: &'a [u8],
    pub is_cut: bool,
}

impl Snapshot<'_> {
    /// The result has only the registers, and no stack yet.
    pub fn of_registers(registers: &PtRegs) -> Self {
        let ([pc, sp, fp], interpreter) = unwinding_registers(registers);
        Self { pc, sp, fp, interpreter, ..Self::default() }
    }
}

/// What one pc stands for, and how to get past it.
#[derive(Default)]
struct Site {
    /// Innermost first.
    spots: Vec<Rc<Frame>>,
    /// The likeliest first.
    rules: Vec<UnwindRule>,
    /// The first rule is the compiler's own.
    is_sure: bool,
    /// A guess for when its rule needs the frame pointer, and that is not known.
    without_frame_pointer: Option<UnwindRule>,
    /// A compiler recorded it, or it follows a call.
    is_return_address: bool,
    is_java: bool,
    /// No caller is to be looked for.
    end: Option<StackEnd>,
    /// For native code, where its function starts. And where the call before it goes, if that is direct.
    function: u64,
    callee: Option<u64>,
}

/// For one JVM.
pub struct Sampler {
    natives: Box<dyn NativeCode>,
    /// `None` until a launched JVM has generated its interpreter, or if its version is not known.
    generated: Option<Generated>,
    depth: usize,
}

impl Sampler {
    pub fn new(process: Arc<Process>, depth: u16) -> Self {
        Self::with_native_code(Box::new(Natives::new(process)), depth)
    }

    fn with_native_code(natives: Box<dyn NativeCode>, depth: u16) -> Self {
        Self { natives, generated: None, depth: depth.into() }
    }

    pub fn lay_out(&mut self, layout: Layout) {
        self.generated = Some(Generated::new(layout));
    }

    /// Adds to `spots`, innermost first.
    pub fn unwind(
        &mut self,
        java: Option<(&Vm, &mut KotlinLines)>,
        snapshot: &Snapshot<'_>,
        spots: &mut Vec<Rc<Frame>>,
    ) -> StackEnd {
        self.natives.set_time(snapshot.time_ns);
        let generated = self.generated.as_mut().zip(java);
        let generated = generated.map(|(generated, (vm, kotlin))| generated.at(kotlin, vm, snapshot.time_ns));
        Unwinder::new(&mut *self.natives, generated, snapshot).run(self.depth, spots)
    }
}
