//! `jvmscope report DIR`: what a flight recorder's folder holds, and the choice of a part of it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use observer_events::event::jvm::JvmInfo;
use observer_events::notice;
use observer_events::output::table;
use observer_events::recording::Recording;
use observer_events::stream::class_glob;
use observer_report::range::{Bounds, Interval, local_time};
use serde_json::json;

use super::time_range::{TimeRange, unix_ns};
use crate::flight::{Archive, Stretch};

/// The newest seconds are not on the disk yet, and a range may lack those without a warning.
const UNWRITTEN_NS: u64 = 15_000_000_000;
/// Times are listed and typed to the second.
const ROUNDING_NS: u64 = 1_000_000_000;
/// A dump takes a moment, and may come after the last chunk of a JVM that was then killed.
const DUMP_DELAY_NS: u64 = 15_000_000_000;
const MOST_NAMED: usize = 10;

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct JvmSelection {
    /// In a folder: only JVMs with this main class or jar; may be repeated
    #[arg(long, value_name = "PATTERN")]
    main_class: Vec<String>,
    /// In a folder: only JVMs in the container whose id begins so
    #[arg(long, value_name = "ID")]
    container: Vec<String>,
    /// In a folder: only JVMs in the pod whose UID begins so
    #[arg(long, value_name = "UID")]
    pod: Vec<String>,
}

/// A class may be named without its package. A jar is known without its folder.
fn is_named(main_class: &str, pattern: &str) -> bool {
    let file = pattern.rsplit('/').next().filter(|last| last.contains('.'));
    let (pattern, name) = (file.unwrap_or(pattern).trim(), main_class.replace('.', "/"));
    [pattern, &format!("*/{pattern}")].iter().any(|each| class_glob(each).matches(&name))
}

impl JvmSelection {
    pub fn is_given(&self) -> bool {
        !(self.main_class.is_empty() && self.container.is_empty() && self.pod.is_empty())
    }

    fn selects(&self, JvmInfo { main_class, container, .. }: &JvmInfo) -> bool {
        // Kubernetes shows a container's id after the name of its runtime, as in `containerd://`.
        let begins = |id: &Option<String>, typed: &[String]| {
            let begins_with = |typed: &String| {
                let prefix = typed.trim().rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
                id.as_ref().is_some_and(|id| id.starts_with(&prefix))
            };
            typed.is_empty() || typed.iter().any(begins_with)
        };
        (self.main_class.is_empty() || self.main_class.iter().any(|pattern| is_named(main_class, pattern)))
            && begins(&container.id, &self.container)
            && begins(&container.pod_uid, &self.pod)
    }

    /// The result has at least one stretch, and only those that are selected.
    pub fn open(&self, path: &Path, pids: &[u32]) -> Result<Archive> {
        let mut archive = Archive::open(path, |pid| pids.is_empty() || pids.contains(&pid))?;
        for error in archive.failures.iter().take(MOST_NAMED) {
            notice::warn(format_args!("{error:#}"));
        }
        archive.stretches.retain(|stretch| self.selects(&stretch.jvm));
        let name = path.display();
        if let Some(pid) =
            pids.iter().find(|pid| !archive.stretches.iter().any(|stretch| stretch.jvm.pid.0 == **pid))
        {
            bail!(
                "{name} has no selected JVM with pid {pid}; `jvmscope report {name}` lists those that it has"
            );
        }
        if archive.stretches.is_empty() {
            ensure!(
                !self.is_given(),
                "{name} has no JVM that matches; `jvmscope report {name}` lists those that it has, and a pod is known only by its UID"
            );
            bail!(
                "{name} is a folder with no flight recording; name a FILE.jvms, or a folder of `jvmscope serve --record`"
            );
        }
        Ok(archive)
    }
}

fn dumps_of(archive: &Archive, stretch: &Stretch, times: Interval) -> Vec<(u64, String)> {
    let dumps =
        archive.dumps_of(stretch, Interval::new(times.start_ns, times.end_ns.saturating_add(DUMP_DELAY_NS)));
    dumps.map(|(unix_ns, path)| (unix_ns, path.display().to_string())).collect()
}

/// Has a row for each stretch of time, so that a JVM with two rows has a gap between them.
pub fn listing(archive: &Archive, json: bool) -> String {
    let mut rows =
        Vec::from_iter(archive.stretches.iter().map(|stretch| (stretch, archive.times_of(stretch))));
    rows.sort_by_key(|(stretch, _)| (&stretch.jvm.main_class, stretch.jvm.pid));
    let gap_before = |at: usize| {
        let ((last, until), (stretch, times)) = (&rows[at.checked_sub(1)?], &rows[at]);
        (last.jvm == stretch.jvm).then(|| times.start_ns.saturating_sub(until.end_ns))
    };
    if json {
        let row = |(at, (stretch, times)): (usize, &(&Stretch, Interval))| {
            let JvmInfo { pid, main_class, version, container, .. } = &stretch.jvm;
            let dumps = dumps_of(archive, stretch, *times)
                .into_iter()
                .map(|(time_ns, path)| json!({ "time_ns": time_ns, "path": path }));
            json!({
                "pid": pid.0, "main_class": main_class, "jdk": version, "container": container.id, "pod": container.pod_uid,
                "time_ns": times.start_ns, "duration_ns": times.length_ns(), "gap_before_ns": gap_before(at),
                "bytes": archive.bytes_of(stretch), "thread_dumps": Vec::from_iter(dumps),
            })
        };
        return format!("{}\n", json!({ "jvms": Vec::from_iter(rows.iter().enumerate().map(row)) }));
    }
    let row = |(at, (stretch, times)): (usize, &(&Stretch, Interval))| {
        let JvmInfo { pid, main_class, container, .. } = &stretch.jvm;
        let gap = gap_before(at).map(|gap_ns| {
            humantime::format_duration(std::time::Duration::from_secs(gap_ns.div_ceil(1_000_000_000)))
                .to_string()
        });
        let [gap, id, pod] = [gap.as_deref(), container.short_id(), container.pod_uid.as_deref()]
            .map(|cell| cell.unwrap_or("-").to_owned());
        let size = indicatif::HumanBytes(archive.bytes_of(stretch)).to_string();
        vec![
            pid.to_string(),
            main_class.clone(),
            local_time(times.start_ns),
            local_time(times.end_ns),
            gap,
            size,
            id,
            pod,
        ]
    };
    let titles = ["pid", "main class", "from", "to", "gap before", "size", "container", "pod"];
    let mut text = table(&titles, rows.iter().enumerate().map(row));
    let dumps = Vec::from_iter(rows.iter().flat_map(|(stretch, times)| {
        dumps_of(archive, stretch, *times)
            .into_iter()
            .map(|(unix_ns, path)| vec![stretch.jvm.pid.to_string(), local_time(unix_ns), path])
    }));
    if !dumps.is_empty() {
        text += &format!("\n{}", table(&["pid", "taken", "thread dump"], dumps));
    }
    text
}

/// Opens the windows that the range needs, as one recording.
pub fn join(archive: &Archive, range: &TimeRange) -> Result<Recording> {
    let (name, stretches) = (archive.path.display(), &archive.stretches);
    let first_ns = stretches.iter().map(|stretch| stretch.at_most().start_ns).min().unwrap_or(0);
    let mut newest_first = Vec::from_iter(stretches);
    newest_first.sort_by_key(|stretch| !stretch.at_most().end_ns);
    let later_end = |end_ns: u64, stretch: &Stretch| match stretch.at_most().end_ns > end_ns {
        true => end_ns.max(archive.times_of(stretch).end_ns),
        false => end_ns,
    };
    let last_ns = newest_first.into_iter().fold(first_ns, later_end);
    let Bounds { from, to } = range.bounds(first_ns..=last_ns, &TimeZone::system());
    let wanted = Interval::new(
        from.map_or(0, |from| from.unix_ns(first_ns)),
        to.map_or(u64::MAX, |to| to.unix_ns(first_ns)),
    );

    let (mut windows, mut held) = (Vec::new(), None::<Interval>);
    for stretch in stretches.iter().filter(|stretch| wanted.overlap(stretch.at_most()).is_some()) {
        let Some(part) = wanted.overlap(archive.times_of(stretch)).filter(|part| part.length_ns() > 0) else {
            continue;
        };
        windows.extend(archive.windows_of(stretch, part));
        held = Some(held.map_or(part, |held| {
            Interval::new(held.start_ns.min(part.start_ns), held.end_ns.max(part.end_ns))
        }));
        for (unix_ns, path) in dumps_of(archive, stretch, part).into_iter().take(MOST_NAMED) {
            notice::say(format_args!(
                "pid {} has a thread dump of {}: {path}",
                stretch.jvm.pid,
                local_time(unix_ns)
            ));
        }
    }
    let [first, last] = [first_ns, last_ns].map(local_time);
    ensure!(wanted.length_ns() > 0, "the time range is empty; --to must come after --from");
    let held = held.with_context(|| {
        let reason = match first_ns < wanted.start_ns && wanted.end_ns < last_ns {
            true => "it lies in a gap".to_owned(),
            false => format!("their times are between {first} and {last}"),
        };
        format!("{name} has nothing of the selected JVMs in this time range: {reason}; `jvmscope report {name}` lists the times")
    })?;
    let [from, to] = [held.start_ns, held.end_ns].map(local_time);
    let lacks_start = wanted.start_ns > 0 && held.start_ns - wanted.start_ns > ROUNDING_NS;
    let written_ns = unix_ns(Timestamp::now()).saturating_sub(UNWRITTEN_NS).max(last_ns);
    let lacks_end =
        wanted.end_ns < u64::MAX && wanted.end_ns.min(written_ns).saturating_sub(held.end_ns) > ROUNDING_NS;
    match lacks_start || lacks_end {
        true => notice::warn(format_args!("of this time range, only {from} to {to} was recorded")),
        false => notice::say(format_args!("showing {from} to {to}")),
    }
    Recording::join(name.to_string(), windows, [held.start_ns, held.end_ns]).with_context(|| {
        format!("the windows of {name} in this time range have just been deleted, or are damaged")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_main_class_or_jar_matches_with_or_without_its_package_or_folder() {
        assert!(
            ["com.acme.Shop", "com/acme/Shop", " Shop", "*.acme.*"]
                .iter()
                .all(|each| is_named("com.acme.Shop", each))
        );
        assert!(
            ["/opt/my app/shop-1.0.jar", "shop-1.0.jar", "shop*"]
                .iter()
                .all(|each| is_named("shop-1.0.jar", each))
        );
        assert!(!is_named("com.acme.Shop", "org/other/Shop") && !is_named("com.acme.Shop", "hop"));
    }
}
