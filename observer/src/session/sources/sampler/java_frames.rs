//! Makes samples of stacks that were walked, and so have only the names and lines of Java frames.

use std::rc::Rc;

use observer_events::event::sample::{Frame, Function, FunctionKind, FunctionName, Memo, Sample, ThreadRole};
use observer_events::event::stack::{JavaFrame, Stack, StackElement, StackEnd};

use crate::clock::monotonic_ns;
use crate::expiring_cache::ExpiringCache;

/// A recording declares each frame once, so equal frames must be shared.
pub struct JavaFrames(ExpiringCache<Rc<JavaFrame>, Rc<Frame>>);

impl JavaFrames {
    pub fn new() -> Self {
        Self(ExpiringCache::new())
    }

    /// The sample has no weight yet.
    pub fn sample(&mut self, stack: &Stack, depth: usize) -> Sample {
        let frames = Vec::from_iter(stack.frames.iter().take(depth).map(|element| match element {
            StackElement::Java { frame, .. } => self.frame(frame),
            StackElement::Unknown { reason, .. } => {
                Frame::named(FunctionKind::Unknown, &format!("<{reason}>"))
            }
        }));
        let end = if frames.len() < stack.frames.len() { StackEnd::Cut } else { stack.end.clone() };
        Sample::new(ThreadRole::Java, frames, end)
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
