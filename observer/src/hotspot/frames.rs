//! Names the kernel's raw frames.
//!
//! Naming comes a little after the walk, and code can be freed meanwhile. So each frame is checked against
//! its cookie after it has been read, and one that fails is shown as unknown.

use std::rc::Rc;

use anyhow::Result;
use bytemuck::Zeroable;
use observer_ebpf::walk::{self, Layout, RawFrame, Registers, SiteFrame, Walker, outcome};
use observer_events::event::stack::{FrameKind, JavaFrame, Stack, StackElement, StackEnd};

use super::compiled::Code;
use super::memory::{Address, Memory};
use super::methods::Method;
use super::{Flags, Vm};
use crate::clock::monotonic_ns;
use crate::recent::Recent;

/// A frame that could not be named is tried again only this rarely, since the same class may be loaded in its place.
const SIGHTINGS_PER_RETRY: u8 = u8::MAX;
const REPLACED: &str = "its code was freed, or paged out, before it could be named";
const GONE: &str = "the JVM exited before it could be named";
const INLINING_UNKNOWN: &str = "any calls inlined into the next frame are not recorded at this probe";

/// What one raw frame stands for.
enum Named {
    /// Innermost first, without hidden methods. `exact` is false if inlined frames may be missing.
    Java {
        frames: Vec<Rc<JavaFrame>>,
        exact: bool,
    },
    Stub {
        of_continuations: bool,
    },
    /// What is beyond it belongs to a virtual thread's carrier.
    ContinuationBase,
}

impl Named {
    fn bytes(&self) -> usize {
        let Self::Java { frames, .. } = self else { return 0 };
        let bytes = |frame: &Rc<JavaFrame>| {
            let names = [&frame.class, &frame.method, &frame.signature].into_iter().chain(&frame.file);
            size_of::<JavaFrame>() + names.map(|name| name.len()).sum::<usize>()
        };
        frames.iter().map(bytes).sum()
    }
}

pub struct FrameNames {
    pub layout: Layout,
    inlines: bool,
    cache: Recent<RawFrame, Rc<Named>>,
    /// Why not, and the sightings left until a retry. Without this, a reader that fell behind would never catch up.
    unnamed: Recent<RawFrame, (&'static str, u8)>,
}

impl walk::Memory for Vm {
    fn read(&self, into: &mut [u8], address: u64) -> bool {
        self.memory.read_into(Address(address), into).is_ok()
    }

    fn fingerprint(&self, layout: &Layout, _: u64, const_method: u64) -> u32 {
        walk::fingerprint(self, layout, const_method)
    }
}

impl FrameNames {
    pub fn new(vm: &Vm, flags: &Flags, threads: Layout) -> Result<Self> {
        vm.check_code_tables()?;
        vm.check_method_tables()?;
        Ok(Self {
            layout: vm.stack_layout(threads)?,
            inlines: flags.is_on(vm, "Inline"),
            cache: Recent::new(),
            unnamed: Recent::new(),
        })
    }

    /// `ending` is the walk's outcome. `entered` is the class and method of a method probe, which are the top frame's.
    pub fn name(
        &mut self,
        vm: &Vm,
        raw: &[RawFrame],
        ending: u16,
        depth: usize,
        entered: Option<(&str, &str)>,
    ) -> Stack {
        let mut stack = Stack { frames: Vec::with_capacity(raw.len()), end: end_of(ending) };
        for frame in raw {
            let (named, pc, interpreted) =
                (self.lookup(vm, frame), frame.pc, self.layout.is_interpreter(frame.pc));
            match named.as_deref() {
                Ok(Named::Java { frames, exact }) => {
                    let is_top = |frame: &Rc<JavaFrame>| {
                        stack.frames.is_empty() && entered == Some((&frame.class, &frame.method))
                    };
                    if !exact && !frames.first().is_some_and(is_top) {
                        stack.frames.push(StackElement::Unknown { reason: INLINING_UNKNOWN.into(), pc });
                    }
                    stack.frames.extend(frames.iter().map(|frame| StackElement::Java {
                        frame: frame.clone(),
                        pc,
                        interpreted,
                    }));
                }
                Ok(Named::Stub { of_continuations: true }) if ending == outcome::UNSIZED_STUB => {
                    stack.end = StackEnd::Frozen
                }
                Ok(Named::Stub { .. }) => {}
                Ok(Named::ContinuationBase) => {
                    stack.end = StackEnd::Continuation;
                    break;
                }
                Err(reason) => stack.frames.push(StackElement::Unknown { reason: (*reason).into(), pc }),
            }
            if stack.frames.len() > depth {
                stack.frames.truncate(depth);
                stack.end = StackEnd::Cut;
                break;
            }
        }
        stack
    }

    /// The stack of a `JavaThread` that is blocked, and so holds still.
    pub fn of_blocked(&mut self, vm: &Vm, thread: u64) -> Stack {
        let (mut walker, mut raw, depth) = (Walker::zeroed(), Vec::new(), usize::from(Stack::DEFAULT_DEPTH));
        let registers = Registers { sp: 0, fp: 0, bytecode: 0 };
        let mut ending = walker.start(vm, &self.layout, thread, &SiteFrame::default(), registers);
        // Stubs and hidden frames take steps too.
        for _ in 0..2 * depth {
            if ending > outcome::NO_FRAME {
                break;
            }
            ending = walker.step(vm, &self.layout);
            raw.extend((ending == outcome::FRAME).then_some(walker.frame));
        }
        self.name(vm, &raw, if ending > outcome::NO_FRAME { ending } else { outcome::TOO_DEEP }, depth, None)
    }

    /// A redefined class may put other code, with the same names, at the same addresses.
    pub fn forget(&mut self) {
        self.cache.clear();
    }

    fn lookup(&mut self, vm: &Vm, frame: &RawFrame) -> Result<Rc<Named>, &'static str> {
        let interpreted = self.layout.is_interpreter(frame.pc);
        // Where in the interpreter a frame is says nothing about it.
        let key = RawFrame { pc: if interpreted { 0 } else { frame.pc }, ..*frame };
        if let Some(known) = self.cache.get(&key) {
            return Ok(known.clone());
        }
        if let Some((reason, sightings @ 1..)) = self.unnamed.get(&key) {
            *sightings -= 1;
            return Err(reason);
        }
        let named = if interpreted { self.interpreted(vm, frame) } else { self.compiled(vm, frame) };
        let Ok(Some(named)) = named else {
            let reason = if vm.has_heap() { REPLACED } else { GONE };
            self.unnamed.insert(key, (reason, SIGHTINGS_PER_RETRY), 0, monotonic_ns());
            return Err(reason);
        };
        let named = Rc::new(named);
        self.cache.insert(key, named.clone(), named.bytes(), monotonic_ns());
        Ok(named)
    }

    fn interpreted(&self, vm: &Vm, frame: &RawFrame) -> Result<Option<Named>> {
        let method = Method::read(vm, Address(frame.address))?;
        let unchanged = walk::fingerprint(vm, &self.layout, method.const_method.0) == frame.identity;
        let shown =
            (!method.is_hidden).then(|| method.frame(method.index_at(frame.detail), FrameKind::Interpreted));
        Ok(unchanged.then(|| Named::Java { frames: shown.into_iter().map(Rc::new).collect(), exact: true }))
    }

    fn compiled(&self, vm: &Vm, frame: &RawFrame) -> Result<Option<Named>> {
        let code = vm.code_at(frame)?;
        let (scopes, recorded) = match &code {
            Code::Java(scopes) => (scopes.clone(), true),
            Code::Unrecorded(method) => (vec![(*method, None)], false),
            Code::Stub(name) => {
                let named = Named::Stub { of_continuations: name.to_lowercase().contains("continuation") };
                return Ok(vm.still_holds(frame, &code)?.then_some(named));
            }
        };
        let (mut frames, mut exact) = (Vec::new(), recorded || !self.inlines);
        for (position, (method, index)) in scopes.iter().enumerate() {
            let method = Method::read(vm, *method)?;
            if (&*method.class, &*method.name) == ("jdk/internal/vm/Continuation", "enterSpecial") {
                return Ok(Some(Named::ContinuationBase));
            }
            exact |= method.is_native;
            let kind = if position + 1 == scopes.len() { FrameKind::Compiled } else { FrameKind::Inlined };
            frames.extend((!method.is_hidden).then(|| Rc::new(method.frame(*index, kind))));
        }
        Ok(vm.still_holds(frame, &code)?.then_some(Named::Java { frames, exact }))
    }
}

pub fn end_of(outcome: u16) -> StackEnd {
    let reason = match outcome {
        outcome::COMPLETE | outcome::NOT_A_JAVA_THREAD => return StackEnd::Complete,
        outcome::TOO_DEEP => return StackEnd::Cut,
        outcome::NO_ANCHOR => "the thread is in Java code, and has not recorded where",
        outcome::OUTSIDE_CODE => "the next frame is not in the JVM's code",
        outcome::UNSIZED_STUB => "the next frame is a stub of the VM's, whose size is not recorded",
        outcome::UNSUPPORTED => "stacks are off for this JVM",
        _ => "the next frame could not be read",
    };
    StackEnd::Broken(reason.into())
}
