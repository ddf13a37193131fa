//! The table's columns. Their keys are a released interface: they name JSON fields and `--sort`'s values.

use std::cmp::Ordering;

use observer_events::event::coverage::Family;
use serde_json::Value;

use crate::fleet::{Fleet, WatchedJvm};
use crate::user;

#[derive(Clone, PartialEq, PartialOrd)]
pub enum Cell {
    Unknown,
    Text(String),
    Count(u64),
    Bytes(u64),
    Percent(f64),
    Rate(f64),
    Nanoseconds(u64),
}

impl Cell {
    /// Converts nanoseconds per second to a percentage.
    pub fn share(ns_per_second: Option<f64>) -> Self {
        ns_per_second.map_or(Self::Unknown, |ns| Self::Percent(ns / 1e7))
    }

    pub fn text(&self) -> String {
        match self {
            Self::Unknown => "-".into(),
            Self::Text(text) => text.clone(),
            Self::Count(count @ ..10_000_000) => count.to_string(),
            Self::Count(count) => format!("{}M", count / 1_000_000),
            Self::Bytes(bytes) if *bytes < 10 << 30 => format!("{}M", bytes.div_ceil(1 << 20)),
            Self::Bytes(bytes) => format!("{}G", bytes >> 30),
            Self::Percent(percent @ ..1000.0) => format!("{percent:.1}"),
            Self::Percent(number) | Self::Rate(number) => format!("{number:.0}"),
            Self::Nanoseconds(ns @ ..1_000_000) => format!("{}us", ns / 1000),
            Self::Nanoseconds(ns @ ..100_000_000) => format!("{:.1}ms", *ns as f64 / 1e6),
            Self::Nanoseconds(ns @ ..1_000_000_000) => format!("{}ms", ns / 1_000_000),
            Self::Nanoseconds(ns) => format!("{:.1}s", *ns as f64 / 1e9),
        }
    }

    pub fn json(self) -> Value {
        match self {
            Self::Unknown => Value::Null,
            Self::Text(text) => text.into(),
            Self::Count(number) | Self::Bytes(number) | Self::Nanoseconds(number) => number.into(),
            Self::Percent(number) | Self::Rate(number) => ((number * 100.0).round() / 100.0).into(),
        }
    }
}

pub struct Column {
    pub key: &'static str,
    pub title: &'static str,
    pub width: u16,
    /// The column is shown on a terminal at least this wide.
    pub min_terminal_width: u16,
    pub is_text: bool,
    /// The probe family without which the value may be too low.
    family: Option<Family>,
    pub cell: fn(&WatchedJvm) -> Cell,
}

impl Column {
    const fn new(
        key: &'static str,
        title: &'static str,
        width: u16,
        min_terminal_width: u16,
        cell: fn(&WatchedJvm) -> Cell,
    ) -> Self {
        Self { key, title, width, min_terminal_width, is_text: false, family: None, cell }
    }

    const fn of_text(self) -> Self {
        Self { is_text: true, ..self }
    }

    const fn needing(self, family: Family) -> Self {
        Self { family: Some(family), ..self }
    }

    /// An estimate has a `~`, and a figure that may be too low has a `+`.
    pub fn text(&self, jvm: &WatchedJvm) -> String {
        let may_be_low =
            |family| jvm.lost > 0 || !jvm.has(family) || jvm.shed_families().any(|shed| shed == family);
        let is_estimate =
            self.family == Some(Family::Locks) && jvm.shed_families().any(|shed| shed == Family::Locks);
        match (self.cell)(jvm) {
            cell if cell != Cell::Unknown && is_estimate => format!("~{}", cell.text()),
            cell if cell != Cell::Unknown && self.family.is_some_and(may_be_low) => cell.text() + "+",
            cell => cell.text(),
        }
    }
}

fn or_unknown<T>(value: Option<T>, cell: fn(T) -> Cell) -> Cell {
    value.map_or(Cell::Unknown, cell)
}

fn longest_pause(jvm: &WatchedJvm) -> Option<u64> {
    let ended =
        if jvm.has(Family::Pauses) { Some(jvm.safepoints.longest_ns) } else { jvm.longest_polled_pause_ns };
    ended.max(jvm.safepoint().map(|safepoint| safepoint.elapsed_ns).filter(|ns| *ns > 0))
}

/// Returns an unescaped line for each JVM that is stuck in a safepoint, and for each deadlock.
pub fn stalls(fleet: &Fleet) -> impl Iterator<Item = String> {
    let running = fleet.jvms.values().filter(|jvm| jvm.ended.is_none());
    running.flat_map(|jvm| jvm.stalls().map(|stall| format!("pid {} {stall}", jvm.info.pid)))
}

fn collections(jvm: &WatchedJvm) -> Option<u64> {
    let counted = jvm
        .counters()
        .and_then(|counters| counters.collectors.iter().map(|one| one.pauses).reduce(u64::saturating_add));
    let pauses = jvm.collections.iter().filter(|(name, _)| !name.ends_with("Cycles"));
    counted.or(jvm.has(Family::Pauses).then(|| pauses.map(|(_, durations)| durations.count).sum()))
}

pub const COLUMNS: [Column; 21] = [
    Column::new("pid", "PID", 7, 0, |jvm| Cell::Count(jvm.info.pid.0.into())),
    Column::new("user", "USER", 9, 120, |jvm| Cell::Text(user::name(jvm.info.uid))).of_text(),
    Column::new("container_id", "CONTAINER", 12, 150, |jvm| {
        or_unknown(jvm.info.container.id.clone(), Cell::Text)
    })
    .of_text(),
    Column::new("jdk", "JDK", 9, 130, |jvm| or_unknown(jvm.info.version.clone(), Cell::Text)).of_text(),
    Column::new("collector", "GC", 10, 170, |jvm| Cell::Text(jvm.info.collector.clone())).of_text(),
    Column::new("cpu_percent", "CPU%", 5, 0, |jvm| Cell::share(jvm.rates.per_second.cpu_ns)),
    Column::new("resident_bytes", "RES", 6, 110, |jvm| {
        or_unknown(jvm.stats.as_ref().map(|stats| stats.resident_bytes), Cell::Bytes)
    }),
    Column::new("heap_bytes", "HEAP", 6, 0, |jvm| or_unknown(jvm.heap().map(|heap| heap.used), Cell::Bytes)),
    Column::new("max_heap_bytes", "MAX", 6, 100, |jvm| {
        or_unknown(jvm.heap().and_then(|heap| heap.max), Cell::Bytes)
    }),
    Column::new("pause_percent", "PAUSE%", 6, 0, |jvm| {
        Cell::share(jvm.rates.per_second.paused_ns.filter(|ns| *ns > 0.0 || !jvm.may_be_frozen()))
    }),
    Column::new("longest_pause_ns", "LONGEST", 7, 60, |jvm| {
        or_unknown(longest_pause(jvm).filter(|ns| *ns > 0 || !jvm.may_be_frozen()), Cell::Nanoseconds)
    })
    .needing(Family::Pauses),
    Column::new("collections", "GCS", 7, 180, |jvm| or_unknown(collections(jvm), Cell::Count)),
    Column::new("lock_waits_per_second", "LOCKS/s", 7, 70, |jvm| {
        or_unknown(jvm.rates.per_second.lock_waits, Cell::Rate)
    })
    .needing(Family::Locks),
    Column::new("lock_waits", "LOCKS", 8, 180, |jvm| {
        or_unknown(jvm.has(Family::Locks).then_some(jvm.lock_waits.count), Cell::Count)
    })
    .needing(Family::Locks),
    Column::new("lock_wait_ns", "WAITED", 8, 190, |jvm| {
        or_unknown(jvm.has(Family::Locks).then_some(jvm.lock_waits.total_ns), Cell::Nanoseconds)
    })
    .needing(Family::Locks),
    Column::new("threads", "THREADS", 7, 50, |jvm| {
        or_unknown(jvm.counters().and_then(|counters| counters.threads), Cell::Count)
    }),
    Column::new("class_loads_per_second", "LOADS/s", 7, 80, |jvm| {
        or_unknown(jvm.rates.per_second.classes_loaded, Cell::Rate)
    }),
    Column::new("class_loads", "LOADS", 7, 200, |jvm| or_unknown(jvm.classes_loaded(), Cell::Count)),
    Column::new("compiles_per_second", "JIT/s", 5, 80, |jvm| {
        or_unknown(jvm.rates.per_second.compiles, Cell::Rate)
    }),
    Column::new("compiles", "JIT", 7, 200, |jvm| or_unknown(jvm.compiles(), Cell::Count)),
    Column::new("main_class", "MAIN CLASS", 0, 0, |jvm| Cell::Text(jvm.info.main_class.clone())).of_text(),
];

pub fn column_keys() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|column| column.key)
}

/// Numbers sort in descending order, and names and pids in ascending order, unless `reversed` is set.
#[derive(Clone, Copy)]
pub struct Order {
    pub column: usize,
    pub reversed: bool,
}

impl Order {
    pub fn by(key: &str) -> Self {
        Self { column: column_keys().position(|known| known == key).unwrap_or(0), reversed: false }
    }

    /// Returns the running JVMs in this order.
    pub fn sort(self, fleet: &Fleet) -> Vec<&WatchedJvm> {
        let column = &COLUMNS[self.column];
        let descends = (column.is_text || self.column == 0) == self.reversed;
        let running = fleet.jvms.values().filter(|jvm| jvm.ended.is_none());
        let mut rows: Vec<_> = running.map(|jvm| ((column.cell)(jvm), jvm)).collect();
        rows.sort_by(|(first, _), (second, _)| {
            let ascending = first.partial_cmp(second).unwrap_or(Ordering::Equal);
            if descends { ascending.reverse() } else { ascending }
        });
        rows.into_iter().map(|(_, jvm)| jvm).collect()
    }
}
