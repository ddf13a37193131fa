//! Sends the flight recorder's stream to an OpenTelemetry collector, as OTLP profiles over HTTP.
//!
//! The [`Exporter`] encodes each interval's profiles on the stream's thread, and leaves them in a bounded [queue]. A
//! [thread of its own](sender) sends them, so that no collector holds up the stream.

mod client;
mod endpoint;
mod queue;
mod resource;
mod sender;
mod settings;
mod status;
mod tls;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use observer_events::event::sample::SampleType;
use observer_events::event::{Event, Flow, Pid, Sink, Time, Update};
use observer_events::notice;
use observer_events::probe::Sampling;
use observer_report::export::otlp::{Request, Value};
use observer_report::model::Intervals;
use observer_report::range::Interval;
use rustc_hash::FxHashMap;

use self::queue::Queue;
use self::resource::Resources;
pub use self::settings::Settings;
use self::status::Status;
use crate::fleet::SharedFleet;

const INTERVAL_NS: u64 = 10_000_000_000;
/// A request of this size takes no further JVM. Collectors refuse those of more than 20 MB, and gateways often less.
const FULL_REQUEST_BYTES: usize = 1 << 20;
/// The daemon waits this long for the collector as it ends.
const LAST_WAIT: Duration = Duration::from_secs(5);

pub struct Exporter {
    sampling: Sampling,
    resources: Resources,
    jvms: FxHashMap<Pid, ExportedJvm>,
    queue: Arc<Queue>,
    /// The time of the last tick. It is `None` until the stream begins.
    now: Option<Time>,
    /// The running time at which the interval ends.
    due_ns: u64,
}

struct ExportedJvm {
    resource: BTreeMap<String, Value>,
    intervals: Intervals,
    began: Option<Time>,
}

impl Exporter {
    pub fn start(settings: Settings, sampling: Sampling, fleet: SharedFleet) -> Result<Self> {
        let status = Arc::new(Status::new(fleet, settings.client.origin()));
        let queue = Arc::new(Queue::new(status.clone()));
        sender::start(settings.client, queue.clone(), status)?;
        Ok(Self {
            sampling,
            resources: settings.resources,
            jvms: FxHashMap::default(),
            queue,
            now: None,
            due_ns: 0,
        })
    }

    /// Ends the interval of the chosen JVMs.
    fn send(&mut self, now: Time, is_chosen: impl Fn(Pid) -> bool) {
        let enqueue = |request: Request| self.queue.push(request.profile_count(), request.encode());
        let mut request = Request::default();
        for (_, jvm) in self.jvms.iter_mut().filter(|(pid, _)| is_chosen(**pid)) {
            // The system's clock may have been set meanwhile.
            let length_ns = now.running_ns.saturating_sub(jvm.began.replace(now).unwrap_or(now).running_ns);
            request.add(&jvm.resource, &jvm.intervals.cut(), Interval::ending(now.unix_ns, length_ns));
            if request.estimated_bytes() >= FULL_REQUEST_BYTES {
                enqueue(std::mem::take(&mut request));
            }
        }
        if request.profile_count() > 0 {
            enqueue(request);
        }
    }

    fn intervals(&mut self, pid: Pid) -> Option<&mut Intervals> {
        self.jvms.get_mut(&pid).map(|jvm| &mut jvm.intervals)
    }
}

impl Sink for Exporter {
    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        if let (Some(sample), Some(intervals)) = (event.sample, self.intervals(event.thread.pid)) {
            intervals.add(event.time, event.thread, sample);
        }
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Begin(start) => {
                (self.now, self.due_ns) = (Some(start.time), start.time.running_ns + INTERVAL_NS);
                self.jvms.values_mut().for_each(|jvm| jvm.began = self.now);
            }
            Update::Tick(now) => {
                self.now = Some(now);
                if now.running_ns >= self.due_ns {
                    self.due_ns = now.running_ns + INTERVAL_NS;
                    self.send(now, |_| true);
                }
            }
            Update::JvmBegan(info) => {
                let intervals = Intervals::new(self.sampling, &[SampleType::Alloc, SampleType::Lock]);
                self.jvms.insert(
                    info.pid,
                    ExportedJvm { resource: self.resources.of(info), intervals, began: self.now },
                );
            }
            Update::JvmEnded(now, ended) => {
                self.send(now, |pid| pid == ended);
                self.jvms.remove(&ended);
            }
            Update::Loss(loss) if let Some(intervals) = self.intervals(loss.pid) => {
                intervals.count_lost(loss.count)
            }
            Update::Coverage(coverage) if let Some(intervals) = self.intervals(coverage.pid) => {
                intervals.follow(coverage)
            }
            _ => {}
        }
        Flow::Continue
    }

    fn end(&mut self, now: Time, _: &mut Vec<u8>) -> Result<()> {
        self.send(now, |_| true);
        if let unsent @ 1.. = self.queue.drain(LAST_WAIT) {
            notice::warn(format_args!(
                "the collector has not taken the last {unsent} profiles, which are lost"
            ));
        }
        Ok(())
    }
}
