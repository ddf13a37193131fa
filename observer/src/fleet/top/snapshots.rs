//! Prints the table at intervals, for a pipe or a file.

use std::time::Duration;

use observer_events::event::{Time, escape_controls};
use observer_events::output::table;
use observer_events::stream::Consumer;
use serde_json::{Map, Value};

use super::columns::{COLUMNS, Order, stalls};
use crate::fleet::{SharedFleet, WatchedJvm};

/// Rates need two polls, a second apart.
const FIRST_AFTER_NS: u64 = 1_200_000_000;

pub fn snapshots(fleet: SharedFleet, order: Order, interval: Duration, as_json: bool) -> Consumer {
    let mut due_ns = None;
    Consumer::on_tick(move |now, out| {
        let due_ns = due_ns.get_or_insert(now.unix_ns + FIRST_AFTER_NS);
        if now.unix_ns < *due_ns {
            return;
        }
        *due_ns = now.unix_ns.saturating_add(interval.as_nanos().try_into().unwrap_or(u64::MAX));
        let fleet = &*fleet.lock();
        let jvms = order.sort(fleet).into_iter();
        if as_json {
            jvms.for_each(|jvm| out.extend(format!("{}\n", object(jvm, now)).bytes()));
        } else {
            let rows = jvms.map(|jvm| COLUMNS.iter().map(|column| column.text(jvm)).collect());
            let stalls =
                String::from_iter(stalls(fleet).map(|stall| format!("{}\n", escape_controls(&stall))));
            out.extend((table(&COLUMNS.map(|column| column.title), rows) + &stalls + "\n").bytes());
        }
    })
}

fn object(jvm: &WatchedJvm, now: Time) -> Value {
    let mut object = Map::from_iter([("time_ns".into(), now.unix_ns.into())]);
    object.extend(COLUMNS.iter().map(|column| (column.key.into(), (column.cell)(jvm).json())));
    object.insert("usdt".into(), jvm.info.has_probes.into());
    object.insert("safepoint_ns".into(), jvm.safepoint().map(|safepoint| safepoint.elapsed_ns).into());
    object.insert(
        "safepoint_waiting_for".into(),
        jvm.safepoint().map(|safepoint| safepoint.awaited.clone()).into(),
    );
    object.insert("deadlocked_threads".into(), jvm.deadlocked_threads().into());
    object.insert("lost".into(), jvm.lost.into());
    object.insert("shed".into(), jvm.shed_families().map(|family| family.name()).collect());
    object.into()
}
