//! Compares what the HotSpot readers find with what the JVM said of itself.

use super::replay::Jvm;
use super::snapshot::SAVED;

pub fn the_release_and_flags_match_the_jvms_own(Jvm { snapshot, vm, flags, .. }: &Jvm<'_>) {
    assert_eq!(vm.release().unwrap().to_string(), snapshot.facts("RELEASE")[0][0].trim_start_matches("1."));
    for fact in snapshot.facts("FLAG") {
        let (name, value) = (fact[0], fact[1]);
        match value.parse::<bool>() {
            Ok(is_on) => assert_eq!(flags.get(vm, name), Some(is_on), "{name}"),
            Err(_) => assert_eq!(flags.size(vm, name), Some(value.parse().unwrap()), "{name}"),
        }
    }
    assert_eq!(flags.get(vm, "NoSuchFlag"), None);
    assert!(vm.is_initialised() && vm.is_alive());
}

pub fn threads_have_their_names_and_ids(jvm: &Jvm<'_>) {
    let (threads, vm) = (jvm.threads().unwrap(), &jvm.vm);
    for truth in jvm.snapshot.blocked_threads() {
        assert_eq!(threads.name(vm, truth.tid).as_deref(), Some(truth.name));
        assert_eq!(threads.java_id(vm, truth.tid), Some(truth.java_id));
    }
    assert_eq!(threads.name(vm, jvm.snapshot.number("SPINNER") as u32).as_deref(), Some("spinner"));
    assert_eq!(threads.name(vm, u32::MAX), None);
}

/// The `JavaThread` stays as it was, as freed memory often does. Its object has exited, or is another thread's.
#[test]
fn nothing_is_read_through_the_stale_reference_of_an_exited_thread() {
    for snapshot in SAVED.iter() {
        let [exited, other] = [0, 1].map(|index| snapshot.blocked_threads()[index].tid);
        for is_anothers in [false, true] {
            let jvm = Jvm::replay(snapshot);
            let (threads, vm) = (jvm.threads().unwrap(), &jvm.vm);
            assert!(threads.name(vm, exited).is_some());
            let owner = if is_anothers { threads.address(other).unwrap() } else { 0 };
            jvm.memory.replace(&threads.address(exited).unwrap().to_ne_bytes(), &owner.to_ne_bytes());
            let found = (threads.name(vm, exited), threads.java_id(vm, exited));
            assert_eq!(found, (None, None), "{}", snapshot.name);
            assert!(threads.name(vm, other).is_some());
        }
    }
}

pub fn blocked_threads_have_their_locks(jvm: &Jvm<'_>) {
    let (threads, vm) = (jvm.threads().unwrap(), &jvm.vm);
    for truth in jvm.snapshot.blocked_threads() {
        let thread = threads.address(truth.tid).unwrap();
        let monitor =
            vm.pending_monitor(thread).map(|(monitor, _)| threads.lock_class(vm, monitor, None).unwrap());
        let (blocker, lock) = (threads.blocker_class(vm, truth.tid), Some(truth.lock_class));
        let expected = if truth.name == "contended" { (lock, None) } else { (None, lock) };
        assert_eq!((monitor.as_deref(), blocker.as_deref()), expected, "{}", truth.name);
        assert!(vm.is_blocked(thread) && !vm.is_running(thread), "{}", truth.name);
    }
}

pub fn heap_usage_and_counters_match_the_mxbeans(Jvm { snapshot, vm, flags, .. }: &Jvm<'_>) {
    /// The fixture allocates as it prints, and ZGC counts whole pages of this size.
    const TOLERANCE_BYTES: u64 = 2 << 20;
    let (usage, _) = vm.heap_and_pools(flags).unwrap();
    assert_eq!(usage.committed, snapshot.number("HEAP_COMMITTED"));
    assert!(
        usage.used > 0 && usage.used.abs_diff(snapshot.number("HEAP_USED")) <= TOLERANCE_BYTES,
        "{usage:?}"
    );

    let counters = vm.counters().unwrap();
    assert_eq!(
        [counters.threads, counters.threads_started, counters.classes_loaded],
        ["THREADS", "THREADS_STARTED", "CLASSES"].map(|key| Some(snapshot.number(key)))
    );
    // Before JDK 20, G1 has no MXBean for the pauses of its concurrent cycle.
    let collected = Vec::from_iter(counters.collectors.iter().filter(|collector| collector.pauses > 0));
    assert!(!collected.is_empty());
    for collector in collected {
        let pauses = collector.pauses.to_string();
        assert!(snapshot.facts("COLLECTOR").contains(&vec![&collector.name, &pauses]), "{collector:?}");
    }
    assert_eq!(vm.perf_data_property("java.vm.name").unwrap(), snapshot.facts("VM_NAME")[0][0].as_bytes());
}
