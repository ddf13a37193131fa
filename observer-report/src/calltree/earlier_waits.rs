//! A lock wait in a call that began before tracing has no tree. It gets one of a single call, named from its stack.

use std::rc::Rc;

use observer_events::event::idle::is_in_jdk;
use observer_events::event::stack::{JavaFrame, StackElement};
use observer_events::event::wait::UnendedWait;
use observer_events::event::{Method, Thread};
use observer_events::stream::Patterns;

use super::call_stack::{Call, Listener};
use super::tree::{Flags, Tree, Wait};
use crate::cost::Cost;

/// With root patterns, the call is the outermost root on the stack. Otherwise it is the innermost outside the JDK.
fn caller<'a>(wait: &'a UnendedWait, roots: &Patterns) -> Option<&'a Rc<JavaFrame>> {
    let mut frames = wait.stack.as_ref()?.frames.iter().filter_map(|element| match element {
        StackElement::Java { frame, .. } => Some(frame),
        StackElement::Unknown { .. } => None,
    });
    if !roots.is_empty() {
        return frames.rfind(|frame| roots.matches(frame.class.as_bytes(), Some(frame.method.as_bytes())));
    }
    frames.clone().find(|frame| !is_in_jdk(&frame.class)).or(frames.next())
}

pub fn report(
    thread: &Thread,
    wait: &UnendedWait,
    has_ended: bool,
    roots: &Patterns,
    listener: &mut impl Listener,
) {
    let Some(frame) = caller(wait, roots).filter(|_| wait.is_for_lock()) else { return };
    let method = Method::new([&frame.class, &frame.method, &frame.signature].map(Rc::clone), true);
    let cost = Cost { count: 1, elapsed_ns: wait.elapsed_ns, ..Cost::default() };
    let flags = Flags::ONLY_WAIT | if has_ended { Flags::empty() } else { Flags::OPEN };
    let mut tree = Tree::new(1);
    let node = tree.push(Tree::TOP, &method);
    (tree.nodes[node].cost, tree.nodes[node].flags) = (cost, flags);
    tree.nodes[node]
        .details_mut()
        .waits
        .push(Wait { elapsed_ns: wait.elapsed_ns, ..Wait::new(wait.kind, wait.class.clone()) });
    listener.call(&Call {
        thread,
        method: &method,
        began: wait.time.earlier_by(wait.elapsed_ns),
        ended: wait.time,
        level: 0,
        cost,
        callees: Cost::default(),
        flags,
        hits: 0,
        lost: 0,
        recursive: false,
        tree: &tree,
        node: Some(node),
        stack: wait.stack.as_deref().filter(|_| has_ended),
        unended_wait: (!has_ended).then_some(wait),
    });
}
