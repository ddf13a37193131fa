//! Makes samples of the virtual threads that wait unmounted.

use std::rc::Rc;

use observer_events::event::sample::{Frame, Function, FunctionKind, FunctionName, Memo, Sample, ThreadRole};
use observer_events::event::stack::{JavaFrame, StackElement, StackEnd};
use observer_events::event::wait::{PolledWaits, WaitKind};

use crate::clock::monotonic_ns;
use crate::expiring_cache::ExpiringCache;

/// A recording declares each frame once, so equal frames must be shared.
pub struct UnmountedFrames(ExpiringCache<Rc<JavaFrame>, Rc<Frame>>);

impl UnmountedFrames {
    pub fn new() -> Self {
        Self(ExpiringCache::new())
    }

    pub fn sample(
        &mut self,
        PolledWaits { longest, total_ns, .. }: &PolledWaits,
        depth: usize,
    ) -> Option<Sample> {
        let stack = longest.stack.as_ref()?;
        let frames = Vec::from_iter(stack.frames.iter().take(depth).map(|element| match element {
            StackElement::Java { frame, .. } => self.frame(frame),
            StackElement::Unknown { reason, .. } => {
                Frame::named(FunctionKind::Unknown, &format!("<{reason}>"))
            }
        }));
        let end = match &stack.end {
            _ if frames.len() < stack.frames.len() => StackEnd::Cut,
            StackEnd::Complete => StackEnd::Continuation,
            end => end.clone(),
        };
        let wait = Some((WaitKind::Unmounted, longest.class.clone()));
        Some(Sample { role: ThreadRole::Java, weight_ns: *total_ns, is_blocked: true, wait, frames, end })
    }

    fn frame(&mut self, java: &Rc<JavaFrame>) -> Rc<Frame> {
        self.0.get(java).cloned().unwrap_or_else(|| {
            let JavaFrame { class: owner, method: name, signature, file, line, kind } =
                JavaFrame::clone(java);
            let names = FunctionName { kind: FunctionKind::Java, owner, name, signature };
            let function = Rc::new(Function { names, file, bytecode: None, memo: Memo::default() });
            let frame = Rc::new(Frame { kind, line, ..Frame::of(function) });
            self.0.insert(java.clone(), frame.clone(), 0, monotonic_ns());
            frame
        })
    }
}
