//! What a report gathers from the stream. None of it grows with the number of events.

use std::collections::BTreeSet;

use observer_events::event::facts::JvmInfo;
use observer_events::event::{Event, Loss, Origin, Time};

use super::functions::Functions;
use super::threads::Threads;
use crate::calltree::{Aggregate, Call, Marks};

const MAX_JVMS: usize = 10_000;

#[derive(Default)]
pub struct Figures {
    pub began: Time,
    pub length_ns: u64,
    /// The first of them.
    pub jvms: Vec<JvmInfo>,
    pub jvm_count: u64,
    /// By probe, with its name.
    pub events: Vec<(String, u64)>,
    pub lost: u64,
    /// The families of probes that the overhead budget detached for a time.
    pub shed: BTreeSet<&'static str>,
    /// Of probes, inside calls.
    pub hits: u64,
    pub has_calls: bool,
    /// Of any call.
    pub marks: Marks,
    /// Only a tree is gathered, or else only the rest.
    pub aggregate: Option<Aggregate>,
    pub threads: Threads,
    pub functions: Functions,
}

impl Figures {
    pub fn new(probes: Vec<String>, tree_nodes: Option<usize>) -> Self {
        let events = probes.into_iter().map(|name| (name, 0)).collect();
        Self { events, aggregate: tree_nodes.map(Aggregate::new), ..Self::default() }
    }

    pub fn add_jvm(&mut self, info: &JvmInfo) {
        self.jvm_count += 1;
        self.jvms.extend((self.jvms.len() < MAX_JVMS).then(|| info.clone()));
    }

    pub fn count(&mut self, event: &Event<'_>) {
        if self.aggregate.is_none() && !matches!(event.origin, Origin::Unwound | Origin::Unmatched) {
            self.events[event.probe.index()].1 += 1;
            self.threads.row(event.thread).events += 1;
        }
    }

    pub fn lose(&mut self, loss: &Loss<'_>) {
        self.lost = self.lost.saturating_add(loss.count);
        if let Some(row) = loss.thread.map(|thread| self.threads.row(thread)) {
            row.lost = row.lost.saturating_add(loss.count);
        }
    }

    #[inline]
    pub fn add(&mut self, call: &Call<'_>) {
        (self.has_calls, self.marks) = (true, self.marks | call.marks);
        match &mut self.aggregate {
            Some(aggregate) if call.level == 0 => aggregate.add(call),
            Some(_) => {}
            None => {
                self.functions.add(call);
                self.threads.add(call);
                self.hits = self.hits.saturating_add(if call.level == 0 { call.hits } else { 0 });
            }
        }
    }
}
