//! Merges the sources into one stream, in time order.
//!
//! The ring buffer sets the pace. The agents' calls and the governor's reports are put between its records.

use anyhow::Result;
use observer_ebpf::record::{Header, HoldRecord};
use observer_ebpf::state::MethodSlot;
use observer_events::event::Pid;

use super::batching::Batching;
use super::budget::{self, Governor};
use super::jvm::Registry;
use super::output::Output;
use super::sources::{AgentSource, LaunchedAgents, LiveSource, Lookahead, Polling, RingSource, SampleSource};
use crate::capture::{Ring, read_pod, time_of};

pub struct Sources {
    pub ring: Ring,
    pub records: RingSource,
    /// This is present with `--instrument`.
    pub agent: Option<AgentSource>,
    /// This is present with `--live`.
    pub live: Option<LiveSource>,
    /// This is present if the run has a sampling timer.
    pub sampler: Option<SampleSource>,
    /// This is present with an overhead budget.
    pub governor: Option<Governor>,
    pub polling: Polling,
    /// This is present if the ring is read in batches.
    pub batching: Option<Batching>,
}

/// Why [`Sources::read_ring`] has returned.
pub enum Interruption {
    /// No complete record is left, or the output wants no more.
    Drained,
    /// The kernel has stopped a launched process, which the caller must continue.
    Hold(HoldRecord),
    /// This process may have become a JVM.
    PossibleJvm(Pid),
    /// The next record needs later records of the JVM with this instance.
    WaitFor(u32),
}

impl Sources {
    /// `None` if the run loads no agent.
    pub fn launched_agents(&mut self) -> Option<&mut LaunchedAgents> {
        let of_live = self.live.as_mut().map(|live| &mut live.launched);
        self.agent.as_mut().map(|agent| &mut agent.launched).or(of_live)
    }

    /// Begins a round at `now_ns`, and returns the position up to which it reads the ring.
    pub fn begin_round(&mut self, now_ns: u64) -> u64 {
        // The ring comes first, so that none of its records is later than a call or a report that is still unseen.
        let end = self.ring.catch_up();
        if let Some(agent) = &mut self.agent {
            agent.collect(now_ns);
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.begin_round(now_ns);
        }
        if let Some(governor) = &mut self.governor {
            governor.receive();
        }
        end
    }

    /// Reads the ring's records, and what falls between them. Adds the number of the agents' calls to `calls`.
    pub fn read_ring(
        &mut self,
        is_last_round: bool,
        method_slots: &[MethodSlot],
        registry: &mut Registry,
        output: &mut Output,
        calls: &mut usize,
    ) -> Result<Interruption> {
        while output.wants_more() {
            if (self.agent.is_some() || self.next_report_ns().is_some())
                && let Some(time_ns) = self.ring.unread().next().and_then(time_of)
            {
                *calls += self.read_others(time_ns, registry, output)?;
            }
            let mut later = self.ring.unread();
            let Some(record) = later.next() else {
                self.ring.consume(later.position());
                break;
            };
            let (pipeline, mut interruption) = (&mut output.pipeline, None);
            if let Some(header) = read_pod::<Header>(record) {
                match (header.kind, &mut self.sampler) {
                    (Header::HOLD, _) => interruption = read_pod(record).map(Interruption::Hold),
                    (Header::JVM_CANDIDATE, _) => {
                        interruption = read_pod(record)
                            .map(|HoldRecord { pid, .. }| Interruption::PossibleJvm(Pid(pid as u32)))
                    }
                    (Header::STACK_PIECE, Some(sampler)) => sampler.read_stack_piece(&header, record),
                    (Header::SAMPLE, Some(sampler)) => sampler.read_sample(record, registry, pipeline),
                    (Header::AWAITED_LOCKS, Some(sampler)) => sampler.read_awaited_locks(&header, record),
                    (Header::NATIVE, Some(sampler)) => sampler.read_native(record, registry, pipeline),
                    (Header::STACK_PIECE | Header::SAMPLE | Header::AWAITED_LOCKS, None) => {}
                    (_, sampler) => match self.records.look_ahead(&header, &later, is_last_round, registry) {
                        Lookahead::Ready => {
                            self.records.read(&header, record, method_slots, registry, pipeline);
                            if let Some(sampler) = sampler
                                && let Some(event) = self.records.sampled.take()
                            {
                                sampler.read_event(&header, event, registry, pipeline);
                            }
                        }
                        Lookahead::WaitFor(instance) => return Ok(Interruption::WaitFor(instance)),
                    },
                }
            }
            self.ring.consume(later.position());
            if let Some(interruption) = interruption {
                return Ok(interruption);
            }
            output.write_if_full()?;
        }
        Ok(Interruption::Drained)
    }

    /// Reads the agents' calls and the governor's reports up to a time. Returns the number of calls.
    pub fn read_others(
        &mut self,
        until_ns: u64,
        registry: &mut Registry,
        output: &mut Output,
    ) -> Result<usize> {
        let mut calls = 0;
        while let Some(report_ns) = self.next_report_ns().filter(|report_ns| *report_ns <= until_ns) {
            calls += self.read_calls(report_ns, registry, output)?;
            if let Some(report) = self.governor.as_mut().and_then(Governor::take_report) {
                if let Some(sampler) = &mut self.sampler {
                    sampler.read_report(&report, registry, &mut output.pipeline);
                }
                budget::deliver(&report, registry, &mut output.pipeline);
            }
        }
        Ok(calls + self.read_calls(until_ns, registry, output)?)
    }

    fn read_calls(&mut self, until_ns: u64, registry: &mut Registry, output: &mut Output) -> Result<usize> {
        let Some(agent) = &mut self.agent else { return Ok(0) };
        let mut calls = 0;
        while output.wants_more()
            && let count @ 1.. = agent.read(until_ns, registry, &mut output.pipeline)
        {
            calls += count;
            output.write_if_full()?;
        }
        Ok(calls)
    }

    #[inline]
    fn next_report_ns(&self) -> Option<u64> {
        self.governor.as_ref()?.next_time_ns()
    }
}
