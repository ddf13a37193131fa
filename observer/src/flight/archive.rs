//! Reads a flight recorder's folder, while its daemon may be writing and deleting there.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use observer_events::event::jvm::JvmInfo;
use observer_events::recording::{MARGIN_NS, Recording};
use observer_report::range::Interval;

use super::names::{Content, FileName};
use super::windows::LONGEST_WINDOW;

pub struct Archive {
    pub path: PathBuf,
    /// They are in the order of their beginnings.
    pub stretches: Vec<Stretch>,
    dumps: Vec<FileName>,
    /// Why windows could not be read.
    pub failures: Vec<anyhow::Error>,
}

/// Windows of one JVM, each of which carries on from the last.
pub struct Stretch {
    pub jvm: JvmInfo,
    began_ns: u64,
    windows: Vec<FileName>,
}

impl Stretch {
    /// The names alone do not say when the last window ends.
    pub fn at_most(&self) -> Interval {
        let last_ns = self.windows.last().map_or(0, |name| name.unix_ns());
        Interval::new(self.began_ns, last_ns.saturating_add(LONGEST_WINDOW.as_nanos() as u64))
    }
}

fn cause_is(error: &anyhow::Error, kind: ErrorKind) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == kind)
}

impl Archive {
    /// Reads the beginning of one window of each stretch whose pid `is_wanted`.
    pub fn open(path: &Path, is_wanted: impl Fn(u32) -> bool) -> Result<Self> {
        let refusal =
            || format!("cannot read {}, which only the user who recorded it can; try sudo", path.display());
        let entries = path.read_dir().with_context(refusal)?.flatten();
        let mut names =
            Vec::from_iter(entries.filter_map(|entry| FileName::parse(entry.file_name().to_str()?)));
        names.retain(|name| is_wanted(name.pid));
        names.sort();
        let (dumps, windows): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| name.content == Content::ThreadDump);
        let mut archive = Self { path: path.into(), stretches: Vec::new(), dumps, failures: Vec::new() };
        // The key is what the name of a stretch's next window would have.
        let mut open = BTreeMap::new();
        for name in windows {
            let at = match open.remove(&(name.pid, name.number)) {
                Some(at) => at,
                None => match Recording::open(&archive.path_of(name))
                    .map(|window| window.first_jvm().zip(Some(window.first_unix_ns())))
                {
                    Ok(Some((jvm, began_ns))) => {
                        archive.stretches.push(Stretch { jvm, began_ns, windows: Vec::new() });
                        archive.stretches.len() - 1
                    }
                    Err(error) if cause_is(&error, ErrorKind::PermissionDenied) => {
                        return Err(error.context(refusal()));
                    }
                    // The daemon may have just deleted it, or been killed as it made it.
                    Err(error) if archive.path_of(name).metadata().is_ok_and(|file| file.len() > 0) => {
                        archive.failures.push(error);
                        continue;
                    }
                    _ => continue,
                },
            };
            archive.stretches[at].windows.push(name);
            open.insert((name.pid, name.number.wrapping_add(1)), at);
        }
        Ok(archive)
    }

    /// Whether this file, or the one that it links to, has the name of a window or a thread dump.
    pub fn would_read(file: &Path) -> bool {
        let file = file.canonicalize().unwrap_or_else(|_| file.into());
        file.file_name().and_then(|name| FileName::parse(name.to_str()?)).is_some()
    }

    fn path_of(&self, name: FileName) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// Reads the stretch's last window.
    pub fn times_of(&self, stretch: &Stretch) -> Interval {
        let end_of =
            |name: &FileName| Recording::open(&self.path_of(*name)).and_then(Recording::last_unix_ns).ok();
        Interval::new(stretch.at_most().start_ns, stretch.windows.iter().rev().find_map(end_of).unwrap_or(0))
    }

    pub fn bytes_of(&self, stretch: &Stretch) -> u64 {
        stretch
            .windows
            .iter()
            .filter_map(|name| self.path_of(*name).metadata().ok())
            .map(|file| file.len())
            .sum()
    }

    /// The times and paths of a stretch's thread dumps in a range.
    pub fn dumps_of(&self, stretch: &Stretch, range: Interval) -> impl Iterator<Item = (u64, PathBuf)> {
        let own = self
            .dumps
            .iter()
            .filter(move |name| name.pid == stretch.jvm.pid.0 && range.contains(name.unix_ns()));
        own.map(|name| (name.unix_ns(), self.path_of(*name)))
    }

    /// The windows of a stretch that bear on a range.
    pub fn windows_of(&self, stretch: &Stretch, range: Interval) -> impl Iterator<Item = PathBuf> {
        let begun_by = |unix_ns: u64| stretch.windows.partition_point(|name| name.unix_ns() <= unix_ns);
        let first = begun_by(range.start_ns.saturating_sub(MARGIN_NS)).saturating_sub(1);
        stretch.windows[first..begun_by(range.end_ns.saturating_add(MARGIN_NS))]
            .iter()
            .map(|name| self.path_of(*name))
    }
}
