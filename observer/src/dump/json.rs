//! A dump as one line of JSON. Field names are a released interface: add, but never rename.

use std::rc::Rc;

use anyhow::Result;
use observer_events::output::json::{
    push_integer, push_key, push_list, push_null, push_object, push_string, push_strings, push_text,
    push_texts,
};
use observer_events::output::stack;
use serde_json::json;

use super::model::{BlockerKind, Dump, Lock, ThreadDump};
use crate::writer::Writer;

/// The line of 100,000 threads is hundreds of megabytes, so it is written in parts of this size.
const PART_BYTES: usize = 1 << 16;

pub fn write_json(dump: &Dump, is_shown: impl Fn(&ThreadDump) -> bool, writer: &mut Writer) -> Result<()> {
    let mut out = format!("{{\"pid\":{},\"time_ns\":{},\"threads\":[", dump.pid, dump.unix_ns).into_bytes();
    let mut last_stack = (None, Vec::new());
    for (position, thread) in dump.threads.iter().filter(|thread| is_shown(thread)).enumerate() {
        if last_stack.0.replace(Rc::as_ptr(&thread.stack)) != Some(Rc::as_ptr(&thread.stack)) {
            last_stack.1.clear();
            stack::push_json(&mut last_stack.1, &thread.stack);
        }
        out.extend((position > 0).then_some(b','));
        push_object(&mut out, |out| thread_fields(thread, &last_stack.1, out));
        if out.len() >= PART_BYTES {
            writer.write_all(&out)?;
            out.clear();
        }
    }
    let names = |places: &[usize]| {
        Vec::from_iter(places.iter().map(|place| dump.threads[*place].title().to_string()))
    };
    out.extend(b"],\"deadlocks\":[");
    for (position, (_, places)) in dump.deadlocks.iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        push_texts(&mut out, &names(places));
    }
    out.push(b']');
    optional(&mut out, "safepoint", dump.safepoint.as_ref(), |out, safepoint| {
        push_object(out, |out| {
            optional(out, "operation", safepoint.operation.as_deref(), push_text);
            push_strings(out, "waiting_for", &names(&safepoint.waiting_for));
            push_integer(out, "elapsed_ns", safepoint.elapsed_ns);
        })
    });
    push_strings(&mut out, "incomplete", &dump.incomplete);
    out.extend(b"}\n");
    writer.write_all(&out)
}

fn optional<T>(out: &mut Vec<u8>, key: &str, value: Option<T>, push: impl FnOnce(&mut Vec<u8>, T)) {
    let Some(value) = value else { return push_null(out, key) };
    push_key(out, key);
    push(out, value);
}

fn plain(out: &mut Vec<u8>, key: &str, value: serde_json::Value) {
    push_key(out, key);
    _ = serde_json::to_writer(out, &value);
}

fn lock_fields(lock: &Lock, out: &mut Vec<u8>) {
    push_string(out, "class", &lock.class);
    push_integer(out, "address", lock.address.0);
}

fn thread_fields(thread: &ThreadDump, stack: &[u8], out: &mut Vec<u8>) {
    push_string(out, "thread", &thread.title());
    plain(out, "tid", json!(thread.platform.as_ref().and_then(|platform| Some(platform.tid?.0))));
    plain(out, "java_id", json!((thread.java_id != 0).then_some(thread.java_id)));
    plain(out, "virtual", json!(thread.is_virtual));
    plain(out, "daemon", json!(thread.is_daemon));
    plain(out, "state", json!(thread.status.state()));
    plain(out, "cpu_ns", json!(thread.cpu_ns));
    if let Some(java_id) = thread.carries {
        push_integer(out, "carries", java_id);
    }
    if let Some(unmoved_ns) = thread.unmoved_ns {
        push_integer(out, "unmoved_ns", unmoved_ns);
    }
    out.extend_from_slice(stack);
    optional(out, "waiting_on", thread.waiting_on.as_ref(), |out, blocker| {
        push_object(out, |out| {
            lock_fields(&blocker.lock, out);
            let kind = match blocker.kind {
                BlockerKind::MonitorEnter | BlockerKind::MonitorReenter => "lock",
                BlockerKind::ObjectWait => "wait",
                BlockerKind::Park => "park",
            };
            push_string(out, "kind", kind);
            optional(out, "owner", blocker.owner.as_ref().map(|owner| &*owner.name), push_text);
        })
    });
    push_list(out, "holds", &thread.holds, |out, held| {
        lock_fields(&held.lock, out);
        plain(out, "frame", json!(held.frame));
    });
}
