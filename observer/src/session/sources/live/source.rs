//! Starts the agent in each JVM, and hands over each JVM's survivors when it leaves the run.

use std::sync::Arc;

use anyhow::{Context, Result};
use observer_agent::live::protocol::{Config, MAX_PACKET_BYTES, Refusal};
use observer_events::event::ProbeId;
use observer_events::event::sample::SampleType;
use observer_events::probe::Sampling;
use observer_events::stream::EventPipeline;

use super::heap_watch::HeapWatch;
use crate::agent::{self, HookMeter, Mode, PacketBuffer, refusal_error};
use crate::session::jvm::{Jvm, Registry};
use crate::session::sources::LaunchedAgents;

const SAMPLING_SINCE: u32 = 11;
/// The agent's part of the overhead budget. The rest is for the timers and the probes, which other measures add to.
const PART_ALONE: f64 = 0.75;
const PART_BESIDE_OTHERS: f64 = 0.5;

pub struct LiveSource {
    probe: ProbeId,
    config: Config,
    pub launched: LaunchedAgents,
    watches: Vec<HeapWatch>,
    buffer: Box<PacketBuffer>,
}

impl LiveSource {
    /// `None` without `--live`. `share` is the overhead budget.
    pub fn new(probe: ProbeId, sampling: Sampling, share: Option<f64>) -> Option<Self> {
        let part = if sampling.types.iter().count() > 1 { PART_BESIDE_OTHERS } else { PART_ALONE };
        let share = share.map_or(1.0, |share| share * part);
        sampling.types.contains(SampleType::Live).then(|| Self {
            probe,
            config: Config {
                depth: sampling.depth,
                share,
                region_bytes: 0,
                thread_offsets: Default::default(),
            },
            launched: LaunchedAgents::new(Mode::Live),
            watches: Vec::new(),
            buffer: Box::new([0; MAX_PACKET_BYTES]),
        })
    }

    /// What measures the cost of a JVM's agent, for the overhead budget.
    pub fn meter(&self, instance: u32) -> Option<Arc<HookMeter>> {
        self.watches.iter().find(|watch| watch.instance == instance).map(|watch| watch.meter.clone())
    }

    /// Loads the agent into a running JVM, unless that is too old to gain by it.
    pub fn load_into(&mut self, jvm: &Jvm) -> Result<()> {
        let reader = jvm.reader.as_ref().context("its VM structures have not been read")?;
        if reader.vm.release()? < SAMPLING_SINCE {
            return Err(refusal_error(jvm.process.pid, Refusal::OldJdk));
        }
        let connection = agent::load_into(&jvm.process, &reader.vm, &reader.flags, Mode::Live)?;
        let mut watch = HeapWatch::new(connection, jvm, self.config)?;
        watch.await_start(jvm)?;
        self.watches.push(watch);
        Ok(())
    }

    /// Greets the agents that have connected, and reads the reports of those that are running.
    pub fn poll(&mut self, registry: &mut Registry) -> Result<()> {
        for jvm in registry.jvms.values_mut() {
            let connection = self.launched.accept(jvm).transpose();
            match connection.map(|connection| HeapWatch::new(connection?, jvm, self.config)) {
                Some(Ok(watch)) => self.watches.push(watch),
                Some(Err(error)) if !jvm.process.is_exiting() => {
                    return Err(error.context(format!("cannot start the agent in pid {}", jvm.process.pid)));
                }
                _ => {}
            }
        }
        self.watches.iter_mut().try_for_each(|watch| watch.poll(&mut self.buffer, registry))
    }

    /// The JVM must still be in the registry.
    pub fn remove_jvm(&mut self, instance: u32, registry: &mut Registry, pipeline: &mut EventPipeline) {
        self.launched.remove(instance);
        for watch in self.watches.extract_if(.., |watch| watch.instance == instance) {
            watch.finish(self.probe, &mut self.buffer, registry, pipeline);
        }
    }
}
