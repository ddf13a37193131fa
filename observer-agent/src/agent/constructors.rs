//! Notices the end of a constructor whose `super(...)` or `this(...)` threw, since no handler may cover that call.

use alloc::vec::Vec;

use super::java::Java;
use super::jvmti::Frame;
use crate::record::Step;
use crate::rewrite::hooks::point;

/// How far above a constructor a method that its parent calls back is looked for.
const FRAMES_SEARCHED: usize = 128;
const MAX_WAITING: usize = 1 << 12;

struct Waiting {
    method: u32,
    depth: u32,
    /// Of the call, if the other constructor is not hooked.
    place: Option<u16>,
}

/// Those of one thread that are in that call, outermost first.
#[derive(Default)]
pub struct Constructors {
    waiting: Vec<Waiting>,
    /// Of hooked frames, while any is waiting.
    depth: u32,
    mounted: u64,
}

impl Constructors {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Follows one hook, and has `emit` record whatever comes of it.
    pub fn follow(&mut self, point: u16, method: u32, mounted: u64, mut emit: impl FnMut(Step, u32)) {
        if core::mem::replace(&mut self.mounted, mounted) != mounted {
            self.waiting.clear();
        }
        let kind = point & ((1 << point::BITS) - 1);
        // A hook of any other method, at a waiting one's own depth, is in a caller that has outlived it.
        while let Some(ended) = self.pop_if(|top| match kind {
            point::ENTRY => top.place.is_some_and(|place| !is_waiting_at(place)),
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
                while let Some(ended) = self.pop_if(|top| kind == point::THROW && top.place.is_none()) {
                    emit(Step::Return, ended);
                }
            }
            point::RESUMES => drop(self.waiting.pop_if(|top| top.depth == self.depth)),
            _ if self.waiting.len() == MAX_WAITING => self.waiting.clear(),
            _ => {
                let place = (kind == point::DELEGATES_UNSEEN).then_some(point >> point::BITS);
                self.waiting.push(Waiting { method, depth: self.depth, place });
            }
        }
    }

    /// Ends the innermost hooked frame, if that is a waiting one and `has_ended`.
    fn pop_if(&mut self, has_ended: impl FnOnce(&Waiting) -> bool) -> Option<u32> {
        let ended = self.waiting.pop_if(|top| top.depth == self.depth && has_ended(top))?;
        self.depth = self.depth.wrapping_sub(1);
        Some(ended.method)
    }
}

fn is_waiting_at(place: u16) -> bool {
    let Some(jvmti) = Java::get().map(|java| java.jvmti) else { return true };
    let waits = |Frame(method, index): &Frame| {
        *index as u16 & point::PLACE == place
            && method.and_then(|method| jvmti.method_name(method)).is_none_or(|name| name == b"<init>")
    };
    jvmti.frames(None, FRAMES_SEARCHED).is_none_or(|frames| frames.iter().any(waits))
}
