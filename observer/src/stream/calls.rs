//! Method events: each moves its thread's shadow stack, and may first close frames that ended unseen.

use std::rc::Rc;

use super::shadow::{Frame, Return};
use super::{Firing, Method, Role, Shaper, Shown, Track};
use crate::event::{Origin, ProbeId, Time, UNREADABLE, Value};

impl Shaper {
    /// The Java thread id and the method in a method event's values.
    pub fn method_of(&self, probe: ProbeId, values: &[Value]) -> Option<(i64, Method)> {
        let [java_id, names @ ..] =
            self.rules.get(probe.index())?.method_fields.map(|position| &values[position]);
        let java_id = if let Value::Int(id) = java_id { *id } else { 0 };
        let [class, name, signature] =
            names.map(|name| name.text().cloned().unwrap_or_else(|| UNREADABLE.into()));
        let shown = self.filter.shows(&class, Some(&name));
        Some((java_id, Method { class, name, signature, shown }))
    }

    /// `values` may be empty for a probe that [needs only names](Self::needs_only_names).
    pub fn method_event(&mut self, track: &mut Track, firing: Firing, method: &Rc<Method>, values: &[Value]) {
        let Firing { probe, time, cpu, stack_pointer } = firing;
        track.cpu = cpu;
        if !method.shown {
            return;
        }
        if self.role(probe) == Role::MethodEntry {
            let ended = track.strand.shadow.ended_before_entry(method, stack_pointer);
            self.unwind(track, ended, time);
            let depth = track.strand.shadow.depth();
            track.strand.shadow.push(Frame::new(method, stack_pointer, time.running_ns));
            self.emit_method(
                track,
                Shown { probe, time, origin: Origin::Fired, depth, duration_ns: None },
                method,
                values,
            );
            if self.method_return.is_none() {
                track.strand.shadow.pop();
                track.strand.shadow.forget_finished_call();
            }
        } else {
            let (origin, began_ns) = match track.strand.shadow.match_return(method, stack_pointer) {
                Return::Unmatched => (Origin::Unmatched, None),
                Return::Closes { above } => {
                    self.unwind(track, above, time);
                    match track.strand.shadow.pop() {
                        Some(frame) => (Origin::Fired, Some(frame.began_ns)),
                        None => (Origin::EntryLost, None),
                    }
                }
            };
            let duration_ns = began_ns.map(|began| time.running_ns.saturating_sub(began));
            self.emit_method(
                track,
                Shown { probe, time, origin, depth: track.strand.shadow.depth(), duration_ns },
                method,
                values,
            );
            track.strand.shadow.forget_finished_call();
        }
    }

    /// Supplies returns for the top `frames`.
    pub(super) fn unwind(&mut self, track: &mut Track, frames: usize, time: Time) {
        for _ in 0..frames.min(track.strand.shadow.depth() as usize) {
            if let (Some(frame), Some(probe)) = (track.strand.shadow.pop(), self.method_return) {
                let duration_ns = Some(time.running_ns.saturating_sub(frame.began_ns));
                let shown = Shown {
                    probe,
                    time,
                    origin: Origin::Unwound,
                    depth: track.strand.shadow.depth(),
                    duration_ns,
                };
                self.emit_method(track, shown, &frame.method, &[]);
            }
            track.strand.shadow.forget_finished_call();
        }
    }

    fn emit_method(&mut self, track: &Track, shown: Shown, method: &Method, values: &[Value]) {
        if !values.is_empty() {
            return self.emit(track, shown, values);
        }
        let rule = &self.rules[shown.probe.index()];
        let mut values = std::mem::take(&mut self.values);
        values.resize(rule.reads, Value::Int(0));
        let [java_id, class, name, signature] = rule.method_fields;
        values[java_id] = Value::Int(track.java_id);
        values[class] = Value::Text(method.class.clone());
        values[name] = Value::Text(method.name.clone());
        values[signature] = Value::Text(method.signature.clone());
        self.emit(track, shown, &values);
        values.clear();
        self.values = values;
    }
}
