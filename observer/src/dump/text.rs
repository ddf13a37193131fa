//! A dump in the layout of `jstack -l`. Deadlocks and a stalled safepoint come before the heading that analyzers look for.

use std::io::Write;
use std::rc::Rc;

use anyhow::Result;
use observer_events::event::escape_controls;
use observer_events::event::stack::{Stack, StackElement};
use observer_events::recording::ReplayOutput;
use rustc_hash::FxHashMap;

use super::model::{BlockerKind, Dump, Lock, StalledSafepoint, Status, ThreadDump};

const PART_BYTES: usize = 1 << 16;
/// A group of virtual threads names this many of them.
const NAMED_IN_GROUP: usize = 5;

pub fn write_text(
    dump: &Dump,
    is_shown: impl Fn(&ThreadDump) -> bool,
    writer: &mut impl ReplayOutput,
) -> Result<()> {
    let mut out = Vec::new();
    push_deadlocks(dump, &mut out);
    if let Some(safepoint) = &dump.safepoint {
        push_safepoint(dump, safepoint, &mut out);
    }
    let time = jiff::Timestamp::from_nanosecond(dump.unix_ns.into())?
        .to_zoned_datetime(jiff::tz::TimeZone::system());
    let version = escape_controls(dump.version.as_deref().unwrap_or("unknown version"));
    writeln!(
        out,
        "{}\nFull thread dump OpenJDK 64-Bit Server VM ({version}, pid {}):\n",
        time.strftime("%F %T"),
        dump.pid
    )?;
    for group in groups(dump.threads.iter().filter(|thread| is_shown(thread))) {
        push_thread(&group, &mut out);
        if out.len() >= PART_BYTES {
            writer.write_lines(&mut out)?;
        }
    }
    writer.write_lines(&mut out)
}

/// Puts the unmounted virtual threads that would read the same in one group. The largest groups come first.
fn groups<'a>(threads: impl Iterator<Item = &'a ThreadDump>) -> Vec<Vec<&'a ThreadDump>> {
    let (mut groups, mut of_virtual) = (Vec::new(), Vec::<Vec<&ThreadDump>>::new());
    let (mut by_text, mut by_address, mut places) =
        (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
    for thread in threads {
        // A thread that holds a lock stands alone, so that it can be found as the owner.
        if thread.platform.is_some() || !thread.holds.is_empty() {
            groups.push(vec![thread]);
            continue;
        }
        // Stacks that differ only in what has been compiled read the same.
        let stack = *by_address.entry(Rc::as_ptr(&thread.stack)).or_insert_with(|| {
            let (mut text, next) = (Vec::new(), by_text.len());
            thread.stack.push_text(usize::MAX, &mut text);
            *by_text.entry(text).or_insert(next)
        });
        let blocker = thread
            .waiting_on
            .as_ref()
            .map(|blocker| (&blocker.lock.class, blocker.owner.as_ref().map(|owner| owner.java_id)));
        let place =
            *places.entry((stack, thread.status, blocker, thread.unmoved_ns)).or_insert(of_virtual.len());
        of_virtual.resize_with(of_virtual.len().max(place + 1), Vec::new);
        of_virtual[place].push(thread);
    }
    of_virtual.sort_by_key(|group| !group.len());
    groups.append(&mut of_virtual);
    groups
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", escape_controls(name))
}

fn class_name(lock: &Lock) -> String {
    let mirrored = lock.mirrored.as_ref().map(|class| format!(" for {class}")).unwrap_or_default();
    escape_controls(&format!("{}{mirrored}", lock.class)).replace('/', ".")
}

fn lock_text(lock: &Lock) -> String {
    format!("<{:#018x}> (a {})", lock.address.0, class_name(lock))
}

fn push_deadlocks(dump: &Dump, out: &mut Vec<u8>) {
    for (deadlock, places) in &dump.deadlocks {
        let members = || places.iter().map(|place| &dump.threads[*place]);
        _ = writeln!(out, "Found one Java-level deadlock:\n=============================");
        for (thread, blocker) in members().filter_map(|thread| Some((thread, thread.waiting_on.as_ref()?))) {
            let (address, class) = (blocker.lock.address.0, class_name(&blocker.lock));
            let what = match blocker.kind {
                BlockerKind::Park => format!("waiting for ownable synchronizer {address:#018x}, (a {class})"),
                _ => format!("waiting to lock monitor {address:#018x} (object {address:#018x}, a {class})"),
            };
            let owner = quoted(blocker.owner.as_ref().map_or("", |owner| &owner.name));
            _ = writeln!(out, "{}:\n  {what},\n  which is held by {owner}\n", quoted(&thread.title()));
        }
        if deadlock.is_timed {
            _ = writeln!(out, "One of these waits has a timeout, which may yet end the deadlock.\n");
        }
        push_stacks(members(), out);
    }
    match dump.deadlocks.len() {
        0 => {}
        1 => _ = writeln!(out, "Found 1 deadlock.\n"),
        count => _ = writeln!(out, "Found {count} deadlocks.\n"),
    }
}

fn push_stacks<'a>(threads: impl Iterator<Item = &'a ThreadDump>, out: &mut Vec<u8>) {
    _ = writeln!(out, "Java stack information for the threads listed above:\n{}", "=".repeat(51));
    for thread in threads {
        _ = writeln!(out, "{}:", quoted(&thread.title()));
        push_frames(thread, true, out);
    }
    out.push(b'\n');
}

fn push_safepoint(
    dump: &Dump,
    StalledSafepoint { operation, elapsed_ns, waiting_for }: &StalledSafepoint,
    out: &mut Vec<u8>,
) {
    let operation =
        operation.as_ref().map(|name| format!(" for {}", escape_controls(name))).unwrap_or_default();
    let (seconds, awaited) =
        (*elapsed_ns as f64 / 1e9, waiting_for.iter().map(|place| &dump.threads[*place]));
    if waiting_for.is_empty() {
        _ = writeln!(out, "The JVM has been stopped at a safepoint{operation} for {seconds:.1} s or more.\n");
        return;
    }
    let names = Vec::from_iter(awaited.clone().map(|thread| quoted(&thread.title()))).join(", ");
    _ = writeln!(
        out,
        "The JVM has been reaching a safepoint{operation} for {seconds:.1} s or more, held up by {names}.\n"
    );
    push_stacks(awaited, out);
}

fn push_thread(group: &[&ThreadDump], out: &mut Vec<u8>) {
    let Some(thread) = group.first() else { return };
    let (doing, detail) = match thread.status {
        _ if thread.carries.is_some() => ("waiting on condition", ""),
        Status::Blocked => ("waiting for monitor entry", " (on object monitor)"),
        Status::Sleeping => ("waiting on condition", " (sleeping)"),
        Status::InObjectWait { .. } => ("in Object.wait()", " (on object monitor)"),
        Status::Parked { .. } => ("waiting on condition", " (parking)"),
        Status::Unknown => ("unknown", ""),
        Status::New | Status::Runnable | Status::Terminated => ("runnable", ""),
    };
    let words = [(thread.is_virtual, " virtual"), (thread.is_daemon, " daemon")]
        .map(|(is, word)| if is { word } else { "" });
    _ = write!(
        out,
        "{} #{}{} prio={} os_prio=0",
        quoted(&thread.title()),
        thread.java_id,
        words.concat(),
        thread.priority
    );
    if let Some(cpu_ns) = thread.cpu_ns {
        _ = write!(out, " cpu={:.2}ms", cpu_ns as f64 / 1e6);
    }
    // Analyzers tell threads apart by `tid`, which is an address.
    let address = thread
        .platform
        .as_ref()
        .filter(|_| !thread.is_virtual)
        .map_or(thread.object, |platform| platform.address);
    let nid = thread.platform.as_ref().and_then(|platform| platform.tid).map_or(0, |tid| tid.0);
    _ = writeln!(out, " tid={:#018x} nid={nid:#x} {doing}", address.0);
    _ = writeln!(out, "   java.lang.Thread.State: {}{detail}", thread.status.state().unwrap_or("UNKNOWN"));
    if let Some(java_id) = thread.carries {
        _ = writeln!(out, "   Carrying virtual thread #{java_id}");
    }
    if group.len() > 1 {
        let names = Vec::from_iter(group.iter().take(NAMED_IN_GROUP).map(|thread| quoted(&thread.title())))
            .join(", ");
        let more = if group.len() > NAMED_IN_GROUP { ", ..." } else { "" };
        _ = writeln!(out, "   {} virtual threads have this stack: {names}{more}", group.len());
    }
    if let Some(unmoved_ns) = thread.unmoved_ns {
        _ = writeln!(out, "   Has not moved for {:.1} s", unmoved_ns as f64 / 1e9);
    }
    let address_of = |thread: &ThreadDump| thread.waiting_on.as_ref().map(|blocker| blocker.lock.address);
    push_frames(thread, group.iter().all(|other| address_of(other) == address_of(thread)), out);
    // The heap is not searched, so a synchronizer is known only if another thread waits for it. "None" would claim more.
    let mut synchronizers = thread.holds.iter().filter(|held| held.frame.is_none()).peekable();
    if synchronizers.peek().is_some() {
        _ = writeln!(out, "\n   Locked ownable synchronizers:");
        synchronizers.for_each(|held| _ = writeln!(out, "\t- {}", lock_text(&held.lock)));
    }
    out.push(b'\n');
}

/// Without `has_one_blocker`, the threads of the group wait on several objects of one class.
fn push_frames(thread: &ThreadDump, has_one_blocker: bool, out: &mut Vec<u8>) {
    let Stack { frames, end } = &*thread.stack;
    let push = |frames: &[StackElement], end, out: &mut Vec<u8>| {
        Stack { frames: frames.to_vec(), end }.push_text(usize::MAX, out)
    };
    for position in 0..frames.len().max(1) {
        push(frames.get(position..=position).unwrap_or_default(), Default::default(), out);
        if let Some(blocker) = thread.waiting_on.as_ref().filter(|_| position == 0) {
            let verb = match blocker.kind {
                BlockerKind::MonitorEnter => "waiting to lock",
                BlockerKind::MonitorReenter => "waiting to re-lock in wait()",
                BlockerKind::ObjectWait => "waiting on",
                BlockerKind::Park => "parking to wait for ",
            };
            let lock = if has_one_blocker {
                lock_text(&blocker.lock)
            } else {
                format!("<several> (a {})", class_name(&blocker.lock))
            };
            _ = writeln!(out, "\t- {verb} {lock}");
            if let Some(owner) = &blocker.owner {
                _ = writeln!(out, "\t- which is held by {}", quoted(&owner.name));
            }
        }
        // A hidden frame's lock goes with the next frame that is shown.
        let is_here = |frame: usize| frame.min(frames.len().saturating_sub(1)) == position;
        for held in thread.holds.iter().filter(|held| held.frame.is_some_and(is_here)) {
            _ = writeln!(out, "\t- locked {}", lock_text(&held.lock));
        }
    }
    push(&[], end.clone(), out);
}
