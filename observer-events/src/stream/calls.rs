//! Method events: each moves its thread's shadow stack, and may first close frames that ended unseen.

use std::rc::Rc;

use super::shadow::{Frame, Return};
use super::{EventPipeline, ProbeHit, Role, Shown, ThreadState};
use crate::event::{Method, Origin, ProbeId, Time, UNREADABLE, Value};

impl EventPipeline {
    /// The Java thread id and the method in a method event's values.
    pub fn method_of(&self, probe: ProbeId, values: &[Value]) -> Option<(i64, Rc<Method>)> {
        let [java_id, names @ ..] =
            self.rules.get(probe.index())?.method_fields.map(|position| &values[position]);
        let java_id = if let Value::Int(id) = java_id { *id } else { 0 };
        Some((
            java_id,
            self.method(names.map(|name| name.text().cloned().unwrap_or_else(|| UNREADABLE.into()))),
        ))
    }

    /// From its class, name and signature.
    pub fn method(&self, names: [Rc<str>; 3]) -> Rc<Method> {
        let shown = self.filter.shows(&names[0], Some(&names[1]));
        Method::new(names, shown)
    }

    /// `values` may be empty for a probe that [needs only names](Self::needs_only_names).
    pub fn method_event(
        &mut self,
        track: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        values: &[Value],
    ) {
        track.cpu = hit.cpu;
        if !method.shown {
            return;
        }
        if self.role(hit.probe) == Role::MethodEntry {
            let ended = track.java_thread.shadow.ended_before_entry(method, hit.stack_pointer);
            self.unwind(track, ended, hit.time);
            return self.enter(track, hit, method, None, values);
        }
        self.method_return(track, hit, method, Origin::Fired, values);
    }

    /// Finds the frame that a return closes. `origin` is the return's if there is one.
    #[inline]
    pub fn method_return(
        &mut self,
        track: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        origin: Origin,
        values: &[Value],
    ) {
        let origin = match track.java_thread.shadow.match_return(method, hit.stack_pointer) {
            Return::Unmatched => Origin::Unmatched,
            Return::Closes { above } => {
                self.unwind(track, above, hit.time);
                origin
            }
        };
        self.leave(track, hit, method, origin, values);
    }

    /// Opens a frame. One that began `earlier_ns` before `hit` is a resumed one.
    #[inline]
    pub fn enter(
        &mut self,
        track: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        earlier_ns: Option<u64>,
        values: &[Value],
    ) {
        let (ProbeHit { probe, time, cpu, stack_pointer }, depth) = (hit, track.java_thread.shadow.depth());
        track.cpu = cpu;
        track.java_thread.shadow.push(Frame::new(
            method,
            stack_pointer,
            time.running_ns.saturating_sub(earlier_ns.unwrap_or(0)),
        ));
        let origin = if earlier_ns.is_some() { Origin::Resumed } else { Origin::Fired };
        self.emit_method(
            track,
            Shown { probe, time, origin, depth, duration_ns: earlier_ns },
            method,
            values,
        );
        if self.method_return.is_none() {
            self.forget_frame(track);
        }
    }

    /// Closes the top frame, unless the return is unmatched.
    #[inline]
    pub fn leave(
        &mut self,
        track: &mut ThreadState,
        hit: ProbeHit,
        method: &Rc<Method>,
        origin: Origin,
        values: &[Value],
    ) {
        let ProbeHit { probe, time, cpu, .. } = hit;
        track.cpu = cpu;
        let (origin, duration_ns) =
            match (origin != Origin::Unmatched).then(|| track.java_thread.shadow.pop()) {
                None => (origin, None),
                Some(None) => (Origin::EntryLost, None),
                Some(Some(frame)) => (origin, Some(time.running_ns.saturating_sub(frame.began_ns))),
            };
        self.emit_method(
            track,
            Shown { probe, time, origin, depth: track.java_thread.shadow.depth(), duration_ns },
            method,
            values,
        );
        track.java_thread.shadow.forget_finished_call();
    }

    /// Closes the top frame with no event.
    pub fn forget_frame(&mut self, track: &mut ThreadState) {
        track.java_thread.shadow.pop();
        track.java_thread.shadow.forget_finished_call();
    }

    /// Opens frames whose entries were not seen.
    pub fn open_unseen(&mut self, track: &mut ThreadState, frames: u32, time: Time) {
        if self.method_return.is_some() {
            track.java_thread.shadow.push_unseen(frames, time.running_ns);
        }
    }

    /// Supplies returns for the top `frames`.
    pub(super) fn unwind(&mut self, track: &mut ThreadState, frames: usize, time: Time) {
        for _ in 0..frames.min(track.java_thread.shadow.depth() as usize) {
            if let (Some(frame), Some(probe)) = (track.java_thread.shadow.pop(), self.method_return) {
                let duration_ns = Some(time.running_ns.saturating_sub(frame.began_ns));
                let shown = Shown {
                    probe,
                    time,
                    origin: Origin::Unwound,
                    depth: track.java_thread.shadow.depth(),
                    duration_ns,
                };
                self.emit_method(track, shown, &frame.method, &[]);
            }
            track.java_thread.shadow.forget_finished_call();
        }
    }

    #[inline(always)]
    fn emit_method(&mut self, track: &ThreadState, shown: Shown, method: &Rc<Method>, values: &[Value]) {
        match values {
            [] if self.builds_values => self.emit_with_names(track, shown, method),
            _ => self.emit(track, shown, Some(method), values),
        }
    }

    fn emit_with_names(&mut self, track: &ThreadState, shown: Shown, method: &Rc<Method>) {
        let rule = &self.rules[shown.probe.index()];
        let mut values = std::mem::take(&mut self.values);
        values.resize(rule.reads, Value::Int(0));
        let [java_id, class, name, signature] = rule.method_fields;
        values[java_id] = Value::Int(track.java_id);
        values[class] = Value::Text(method.class.clone());
        values[name] = Value::Text(method.name.clone());
        values[signature] = Value::Text(method.signature.clone());
        self.emit(track, shown, Some(method), &values);
        values.clear();
        self.values = values;
    }
}
