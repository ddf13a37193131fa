//! Notices the end of a constructor whose `super(...)` or `this(...)` threw, since no handler may cover that call.

use alloc::vec::Vec;

use super::jvm::Jvm;
use super::jvmti::Frame;
use crate::record::Step;
use crate::rewrite::hooks::point;

/// How many frames above a constructor are searched for a method that its superclass calls back.
const FRAMES_SEARCHED: usize = 128;
const MAX_WAITING: usize = 1 << 12;

struct Waiting {
    method: u32,
    depth: u32,
    /// The call's bytecode offset, if the callee is not hooked.
    call_offset: Option<u16>,
}

/// One thread's constructors that are inside `super(...)` or `this(...)`, outermost first.
#[derive(Default)]
pub struct Constructors {
    waiting: Vec<Waiting>,
    /// The depth of hooked frames, which is counted only while a constructor is waiting.
    depth: u32,
    mounted: u64,
}

impl Constructors {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Processes one hook, and calls `emit` for each entry or return that results.
    pub fn on_hook(&mut self, point: u16, method: u32, mounted: u64, mut emit: impl FnMut(Step, u32)) {
        if core::mem::replace(&mut self.mounted, mounted) != mounted {
            self.waiting.clear();
        }
        let kind = point & ((1 << point::BITS) - 1);
        // Another method's hook at a waiting constructor's depth is in a caller, so the constructor has ended.
        while let Some(ended) = self.pop_if(|top| match kind {
            point::ENTRY => top.call_offset.is_some_and(|call_offset| !is_waiting_at(call_offset)),
            point::RESUMES | point::THROW => top.method != method,
            _ => true,
        }) {
            emit(Step::Unwound, ended);
        }
        match kind {
            point::ENTRY => {
                self.depth = self.depth.wrapping_add(1);
                emit(Step::Entry, method);
            }
            point::RETURN | point::THROW => {
                self.waiting.pop_if(|top| top.depth == self.depth);
                self.depth = self.depth.wrapping_sub(1);
                emit(Step::Return, method);
                while let Some(ended) = self.pop_if(|top| kind == point::THROW && top.call_offset.is_none()) {
                    emit(Step::Return, ended);
                }
            }
            point::RESUMES => drop(self.waiting.pop_if(|top| top.depth == self.depth)),
            _ if self.waiting.len() == MAX_WAITING => self.waiting.clear(),
            _ => {
                let call_offset = (kind == point::DELEGATES_TO_UNHOOKED).then_some(point >> point::BITS);
                self.waiting.push(Waiting { method, depth: self.depth, call_offset });
            }
        }
    }

    /// Ends the innermost hooked frame, if it is a waiting constructor and `has_ended` holds.
    fn pop_if(&mut self, has_ended: impl FnOnce(&Waiting) -> bool) -> Option<u32> {
        let ended = self.waiting.pop_if(|top| top.depth == self.depth && has_ended(top))?;
        self.depth = self.depth.wrapping_sub(1);
        Some(ended.method)
    }
}

fn is_waiting_at(call_offset: u16) -> bool {
    let Some(jvmti) = Jvm::get().map(|jvm| jvm.jvmti) else { return true };
    let waits = |Frame(method, index): &Frame| {
        *index as u16 & point::OFFSET_MASK == call_offset
            && method.and_then(|method| jvmti.method_name(method)).is_none_or(|name| name == b"<init>")
    };
    jvmti.frames(None, FRAMES_SEARCHED).is_none_or(|frames| frames.iter().any(waits))
}
