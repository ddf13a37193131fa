//! Method events. Each updates its thread's shadow stack, and may first close frames whose returns never fired.

use std::rc::Rc;

use super::shadow_stack::{ReturnMatch, ShadowFrame};
use super::{EventParts, EventPipeline, ProbeHit, Role, ThreadState};
use crate::event::{Method, Origin, ProbeId, Time, UNREADABLE, Value};

impl EventPipeline {
    /// Extracts the Java thread id and the method from a method event's values.
    pub fn method_of(&self, probe: ProbeId, values: &[Value]) -> Option<(i64, Rc<Method>)> {
        let [java_id, names @ ..] =
            self.rules.get(probe.index())?.method_fields.map(|position| &values[position]);
        let java_id = if let Value::Int(id) = java_id { *id } else { 0 };
        Some((
            java_id,
            self.method(names.map(|name| name.text().cloned().unwrap_or_else(|| UNREADABLE.into()))),
        ))
    }

    /// Makes a method from its class, name and signature, and applies the filter to it.
    pub fn method(&self, names: [Rc<str>; 3]) -> Rc<Method> {
        self.method_with_details(names, None, Vec::new())
    }

    pub fn method_with_details(
        &self,
        names: [Rc<str>; 3],
        loader: Option<Rc<str>>,
        aliases: Vec<String>,
    ) -> Rc<Method> {
        let shown = self.filter.shows_as(&names[0], &aliases, &names[1]);
        Method::with_details(names, loader, aliases, shown)
    }

    /// `values` may be empty for a probe that [needs only names](Self::needs_only_names).
    pub fn method_event(
        &mut self,
        state: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        values: &[Value],
    ) {
        state.cpu = hit.cpu;
        if !method.shown {
            return;
        }
        if self.role(hit.probe) == Role::MethodEntry {
            let ended = state.java_thread.shadow.ended_before_entry(method, hit.stack_pointer);
            self.unwind(state, ended, hit.time);
            return self.enter(state, hit, method, None, values);
        }
        self.method_return(state, hit, method, Origin::Fired, values);
    }

    /// Closes the frame that a return matches. `origin` is reported only if a frame matches.
    #[inline]
    pub fn method_return(
        &mut self,
        state: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        origin: Origin,
        values: &[Value],
    ) {
        let origin = match state.java_thread.shadow.match_return(method, hit.stack_pointer) {
            ReturnMatch::Unmatched => Origin::Unmatched,
            ReturnMatch::Closes { above } => {
                self.unwind(state, above, hit.time);
                origin
            }
        };
        self.leave(state, hit, method, origin, values);
    }

    /// Opens a frame. With `earlier_ns`, the call began that long before `hit`, and is reported as resumed.
    #[inline]
    pub fn enter(
        &mut self,
        state: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        earlier_ns: Option<u64>,
        values: &[Value],
    ) {
        let (ProbeHit { probe, time, cpu, stack_pointer }, depth) = (hit, state.java_thread.shadow.depth());
        state.cpu = cpu;
        let began_ns = time.running_ns.saturating_sub(earlier_ns.unwrap_or(0));
        let (mut frame, captured) =
            (ShadowFrame::new(method, stack_pointer, began_ns), state.captured.take());
        frame.captured.clone_from(&captured);
        state.java_thread.shadow.push(frame);
        let origin = if earlier_ns.is_some() { Origin::Resumed } else { Origin::Fired };
        self.emit_method(
            state,
            EventParts {
                probe,
                time,
                origin,
                depth,
                duration_ns: earlier_ns,
                captured: [captured.as_ref(), None],
            },
            method,
            values,
        );
        if self.method_return.is_none() {
            self.forget_frame(state);
        }
    }

    /// Closes the top frame, unless the return is unmatched.
    #[inline]
    pub fn leave(
        &mut self,
        state: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        origin: Origin,
        values: &[Value],
    ) {
        let ProbeHit { probe, time, cpu, .. } = hit;
        state.cpu = cpu;
        let (origin, duration_ns, at_entry) = if origin == Origin::Unmatched {
            (origin, None, None)
        } else if let Some(frame) = state.java_thread.shadow.pop() {
            (origin, Some(time.running_ns.saturating_sub(frame.began_ns)), frame.captured)
        } else {
            (Origin::EntryLost, None, None)
        };
        let at_return = state.captured.take();
        self.emit_method(
            state,
            EventParts {
                probe,
                time,
                origin,
                depth: state.java_thread.shadow.depth(),
                duration_ns,
                captured: [at_return.as_ref(), at_entry.as_ref()],
            },
            method,
            values,
        );
        state.java_thread.shadow.end_outermost_call();
    }

    /// Closes the top frame with no event.
    pub(crate) fn forget_frame(&mut self, state: &mut ThreadState) {
        state.java_thread.shadow.pop();
        state.java_thread.shadow.end_outermost_call();
    }

    /// Opens frames whose entries were not seen.
    pub(crate) fn open_unseen(&mut self, state: &mut ThreadState, frames: u32, time: Time) {
        if self.method_return.is_some() {
            state.java_thread.shadow.push_unseen(frames, time.running_ns);
        }
    }

    /// Synthesises returns for the top `frames`.
    pub(super) fn unwind(&mut self, state: &mut ThreadState, frames: usize, time: Time) {
        for _ in 0..frames.min(state.java_thread.shadow.depth() as usize) {
            if let (Some(frame), Some(probe)) = (state.java_thread.shadow.pop(), self.method_return) {
                let duration_ns = Some(time.running_ns.saturating_sub(frame.began_ns));
                let parts = EventParts {
                    probe,
                    time,
                    origin: Origin::Unwound,
                    depth: state.java_thread.shadow.depth(),
                    duration_ns,
                    captured: [None, frame.captured.as_ref()],
                };
                self.emit_method(state, parts, &frame.method, &[]);
            }
            state.java_thread.shadow.end_outermost_call();
        }
    }

    #[inline(always)]
    fn emit_method(
        &mut self,
        state: &ThreadState,
        parts: EventParts<'_>,
        method: &Rc<Method>,
        values: &[Value],
    ) {
        match values {
            [] if self.builds_values => self.emit_with_names(state, parts, method),
            _ => self.emit(state, parts, Some(method), values),
        }
    }

    fn emit_with_names(&mut self, state: &ThreadState, parts: EventParts<'_>, method: &Rc<Method>) {
        let rule = &self.rules[parts.probe.index()];
        let mut values = std::mem::take(&mut self.values);
        values.resize(rule.reads, Value::Int(0));
        let [java_id, class, name, signature] = rule.method_fields;
        values[java_id] = Value::Int(state.java_id);
        values[class] = Value::Text(method.class.clone());
        values[name] = Value::Text(method.name.clone());
        values[signature] = Value::Text(method.signature.clone());
        self.emit(state, parts, Some(method), &values);
        values.clear();
        self.values = values;
    }
}
