//! The sink that keeps a [`Fleet`](super::Fleet) up to date, and the probes that it needs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use observer_events::event::coverage::{Change, Coverage, Family};
use observer_events::event::jvm::{JvmStats, MemoryUsage};
use observer_events::event::wait::WaitKind;
use observer_events::event::{Event, Flow, Loss, Pid, Sink, Time, UNREADABLE, Update, Value};
use observer_events::probe::{Activity, Catalog, Meaning, Plan, Requirement};

use super::{DurationHistogram, RecentEvent, SharedFleet, WatchedJvm};

/// A JVM has at most four collectors and nine pools. Names come from its memory, so both are bounded.
const MAX_NAMES: usize = 16;
const MAX_NAME_BYTES: usize = 64;
const MAX_RECENT: usize = 200;
const MAX_RECENT_CHARACTERS: usize = 200;
/// Past this many, the JVM that exited first expires early.
const MAX_EXITED: usize = 256;

#[derive(Clone, Copy)]
pub struct Options {
    /// Keep each JVM's latest events.
    pub describes_events: bool,
    /// Also count exceptions, and read the figures that only the metrics show.
    pub is_for_metrics: bool,
    /// How long a JVM's statistics are kept after it exits.
    pub expire_after: Duration,
}

const GC: Activity = Activity::Wait(WaitKind::Gc);
const SAFEPOINT: Activity = Activity::Wait(WaitKind::Safepoint);
const LOCK_WAIT: Activity = Activity::Wait(WaitKind::Lock);

/// The probes to attach, each with its title in `top`'s list of latest events, if it is listed there.
const PROBES: [(Meaning, Option<&str>); 12] = [
    (Meaning::Begins(GC), None),
    (Meaning::Ends(GC), Some("collection")),
    (Meaning::Begins(Activity::PoolGc), None),
    (Meaning::Ends(Activity::PoolGc), None),
    (Meaning::Begins(SAFEPOINT), None),
    (Meaning::Ends(SAFEPOINT), None),
    (Meaning::Begins(LOCK_WAIT), None),
    (Meaning::Ends(LOCK_WAIT), Some("lock wait")),
    (Meaning::ClassLoad, Some("class load")),
    (Meaning::ClassUnload, Some("class unload")),
    (Meaning::Ends(Activity::Compile), Some("compile")),
    (Meaning::ThreadStart, Some("thread start")),
];
const POOL_FIELDS: [&str; 5] = ["manager", "pool", "used", "committed", "max"];

struct Subscription {
    meaning: Meaning,
    title: Option<&'static str>,
    /// The number of the event's leading values that describe it.
    fields: usize,
}

pub struct Watcher {
    fleet: SharedFleet,
    /// Indexed by probe id.
    subscriptions: Vec<Subscription>,
    expire_after_ns: u64,
    /// A collection reports every pool, so one pool is chosen to count collections for each JVM and collector.
    counting_pools: BTreeMap<(Pid, String), String>,
    /// The lock waits in each JVM's latest window.
    lock_windows: BTreeMap<Pid, DurationHistogram>,
    /// The exceptions in each JVM's latest window.
    exception_windows: BTreeMap<Pid, u64>,
}

impl Watcher {
    /// `plan` must be empty.
    pub fn new(fleet: SharedFleet, options: Options, catalog: &Catalog, plan: &mut Plan) -> Result<Self> {
        let mut subscriptions = Vec::new();
        plan.wants_resources = options.is_for_metrics;
        let exceptions = options.is_for_metrics.then_some((Meaning::Exception, None));
        for (meaning, title) in PROBES.into_iter().chain(exceptions) {
            let alias = catalog.meaning(meaning).with_context(|| format!("no probe means {meaning:?}"))?;
            let probe = plan.subscribe(&alias.mark, Requirement::Default).context("too many probes")?;
            let title = title.filter(|_| options.describes_events);
            let fields: Vec<_> = match meaning {
                Meaning::Ends(Activity::PoolGc) => {
                    POOL_FIELDS.iter().filter_map(|name| alias.field(name)).collect()
                }
                _ if title.is_some() => alias.subject_fields().collect(),
                _ => Vec::new(),
            };
            for field in &fields {
                plan.capture(probe, field.read);
            }
            subscriptions.push(Subscription { meaning, title, fields: fields.len() });
        }
        let expire_after_ns = options.expire_after.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(Self {
            fleet,
            subscriptions,
            expire_after_ns,
            counting_pools: BTreeMap::new(),
            lock_windows: BTreeMap::new(),
            exception_windows: BTreeMap::new(),
        })
    }

    fn on_loss(&mut self, loss: &Loss<'_>) {
        let mut fleet = self.fleet.lock();
        fleet.lost += loss.count;
        if let Some(jvm) = fleet.jvms.get_mut(&loss.pid) {
            jvm.lost += loss.count;
            jvm.safepoint_began = None;
        }
    }

    /// The JVM's own counters give the totals of the other families.
    fn on_coverage(&mut self, &Coverage { pid, family, change, .. }: &Coverage) {
        if family == Family::Pauses
            && let Some(jvm) = self.fleet.lock().jvms.get_mut(&pid)
        {
            jvm.safepoint_began = None;
        }
        if family == Family::Locks
            && change != Change::GapBegins
            && let Some(window) = self.lock_windows.insert(pid, DurationHistogram::default())
            && let Change::GapEnds(estimate) = change
            && let Some(jvm) = self.fleet.lock().jvms.get_mut(&pid)
        {
            jvm.lock_waits.add_estimate(&window, estimate);
        }
        if family == Family::Exceptions
            && change != Change::GapBegins
            && let Some(window) = self.exception_windows.insert(pid, 0)
            && let Change::GapEnds(estimate) = change
            && let Some(jvm) = self.fleet.lock().jvms.get_mut(&pid)
        {
            jvm.exceptions = jvm.exceptions.saturating_add(estimate.count(window));
        }
    }

    fn on_tick(&mut self, now: Time) -> Flow {
        let mut fleet = self.fleet.lock();
        fleet.counted_until = Some(now);
        let has_expired = |ended: Time| now.unix_ns.saturating_sub(ended.unix_ns) >= self.expire_after_ns;
        let expired = fleet.jvms.extract_if(.., |_, jvm| jvm.ended.is_some_and(has_expired)).count();
        let flow = if fleet.stop { Flow::Stop } else { Flow::Continue };
        drop(fleet);
        if expired > 0 {
            crate::allocator::release_free_pages();
        }
        flow
    }

    fn on_jvm_ended(&mut self, now: Time, pid: Pid) {
        self.lock_windows.remove(&pid);
        self.exception_windows.remove(&pid);
        self.counting_pools.retain(|(owner, _), _| *owner != pid);
        let jvms = &mut self.fleet.lock().jvms;
        if let Some(jvm) = jvms.get_mut(&pid) {
            jvm.ended.get_or_insert(now);
        }
        let exited = || jvms.iter().filter_map(|(pid, jvm)| Some((jvm.ended?.unix_ns, *pid)));
        if let Some((_, first)) = exited().min().filter(|_| exited().count() > MAX_EXITED) {
            jvms.remove(&first);
        }
    }

    fn on_stats(&mut self, mut stats: JvmStats) {
        if let Some(jvm) = self.fleet.lock().jvms.get_mut(&stats.pid) {
            // The probe reveals a safepoint in a stripped libjvm, and its start time on JDK 8 and 11.
            if let Some(began) = jvm.safepoint_began
                && stats.safepoint.as_ref().is_none_or(|safepoint| safepoint.elapsed_ns > 0)
            {
                stats.safepoint.get_or_insert_default().elapsed_ns =
                    stats.time.unix_ns.saturating_sub(began.unix_ns);
            }
            let collectors = stats.counters.iter().flat_map(|counters| &counters.collectors);
            jvm.longest_polled_pause_ns =
                collectors.filter_map(|collector| collector.last_ns).chain(jvm.longest_polled_pause_ns).max();
            jvm.stats = Some(stats);
            jvm.update_rates();
        }
    }
}

/// Finds or adds `name`, unless the map or the name is over its limit.
fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, name: &str) -> Option<&'a mut T> {
    if !map.contains_key(name) && map.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES {
        map.insert(name.into(), T::default());
    }
    map.get_mut(name)
}

fn on_pool(jvm: &mut WatchedJvm, counting_pools: &mut BTreeMap<(Pid, String), String>, event: &Event<'_>) {
    use Value::{Int, Text};
    let [Text(manager), Text(pool), Int(used), Int(committed), Int(max), ..] = event.values else { return };
    let [Some(used), Some(committed), max] = [used, committed, max].map(|bytes| u64::try_from(*bytes).ok())
    else {
        return;
    };
    let Some(usage) = entry(&mut jvm.pools, pool) else { return };
    *usage = MemoryUsage { used, committed, max };
    if let Some(duration_ns) = event.duration_ns
        && let Some(collections) = entry(&mut jvm.collections, manager)
    {
        let counting =
            counting_pools.entry((jvm.info.pid, manager.to_string())).or_insert_with(|| pool.to_string());
        if **counting == **pool {
            collections.add(duration_ns);
        }
    }
}

fn add_recent_event(jvm: &mut WatchedJvm, kind: &'static str, event: &Event<'_>, values: &[Value]) {
    let short = |text: &str| text.chars().take(MAX_RECENT_CHARACTERS).collect::<String>();
    let words: Vec<&str> = values.iter().map(|value| value.text().map_or(UNREADABLE, |text| text)).collect();
    // Class loads and compiles come in floods, which would push out every pause and wait.
    let untimed = jvm.latest.iter().enumerate().rev().take_while(|(_, recent)| recent.duration_ns.is_none());
    let same_kind = untimed
        .filter(|(_, recent)| recent.kind == kind && event.duration_ns.is_none())
        .map(|(at, _)| at)
        .next();
    let earlier = same_kind.and_then(|at| jvm.latest.remove(at)).map_or(0, |recent| recent.earlier + 1);
    if jvm.latest.len() == MAX_RECENT {
        jvm.latest.pop_front();
    }
    jvm.latest.push_back(RecentEvent {
        time: event.time,
        thread: short(event.thread.name()),
        kind,
        earlier,
        subject: short(words.join(" ").trim_end()),
        duration_ns: event.duration_ns,
    });
}

impl Sink for Watcher {
    fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
        let mut fleet = self.fleet.lock();
        fleet.events += 1;
        let (Some(jvm), Some(subscription)) =
            (fleet.jvms.get_mut(&event.thread.pid), self.subscriptions.get(event.probe.index()))
        else {
            return Flow::Continue;
        };
        let timed = match subscription.meaning {
            // The pauses of these two collectors report no pools.
            Meaning::Ends(GC) if matches!(&*jvm.info.collector, "ZGC" | "Shenandoah") => {
                entry(&mut jvm.collections, &format!("{} Pauses", jvm.info.collector))
            }
            Meaning::Ends(SAFEPOINT) => Some(&mut jvm.safepoints),
            Meaning::Ends(LOCK_WAIT) => Some(&mut jvm.lock_waits),
            _ => None,
        };
        if let (Some(durations), Some(duration_ns)) = (timed, event.duration_ns) {
            durations.add(duration_ns);
            if subscription.meaning == Meaning::Ends(LOCK_WAIT)
                && let Some(window) = self.lock_windows.get_mut(&event.thread.pid)
            {
                window.add(duration_ns);
            }
        }
        match subscription.meaning {
            Meaning::Ends(Activity::PoolGc) => on_pool(jvm, &mut self.counting_pools, event),
            Meaning::Begins(SAFEPOINT) => jvm.safepoint_began = Some(event.time),
            Meaning::Ends(SAFEPOINT) => jvm.safepoint_began = None,
            Meaning::Exception => {
                jvm.exceptions = jvm.exceptions.saturating_add(1);
                self.exception_windows.entry(event.thread.pid).and_modify(|window| *window += 1);
            }
            Meaning::ClassLoad => jvm.event_counts.classes_loaded += 1,
            Meaning::ClassUnload => jvm.event_counts.classes_unloaded += 1,
            Meaning::Ends(Activity::Compile) => jvm.event_counts.compiles += 1,
            Meaning::ThreadStart => jvm.event_counts.threads_started += 1,
            _ => {}
        }
        if let (Some(kind), Some(values)) = (subscription.title, event.values.get(..subscription.fields)) {
            add_recent_event(jvm, kind, event, values);
        }
        Flow::Continue
    }

    fn update(&mut self, update: Update<'_>, _: &mut Vec<u8>) -> Flow {
        match update {
            Update::Loss(loss) => self.on_loss(loss),
            Update::Coverage(coverage) => self.on_coverage(coverage),
            Update::Tick(now) => return self.on_tick(now),
            Update::JvmBegan(info) => {
                _ = self.fleet.lock().jvms.insert(info.pid, WatchedJvm::new(info.clone()))
            }
            Update::JvmEnded(now, pid) => self.on_jvm_ended(now, pid),
            Update::Stats(stats) => self.on_stats(stats.clone()),
            Update::Untraceable(jvms) => self.fleet.lock().untraceable = jvms,
            _ => {}
        }
        Flow::Continue
    }

    fn wants_threads(&self, pid: Pid) -> bool {
        self.fleet.lock().opened == Some(pid)
    }
}
