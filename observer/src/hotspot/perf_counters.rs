//! The JVM's `hsperfdata` counters. They are read from its memory, so they need no file in its `/tmp`.

use anyhow::{Context, Result, ensure};
use observer_events::event::jvm::{CollectorCounters, MemoryUsage, PerfCounters};
use rustc_hash::FxHashMap;

use super::Vm;
use super::memory::{Address, Memory};

/// The most that `-XX:PerfDataMemorySize` allows.
const MAX_BYTES: u64 = 2 << 20;
const MAGIC: [u8; 4] = [0xca, 0xfe, 0xc0, 0xc0];
const FIRST_ENTRY_AT: usize = 24;
/// An entry begins with its length, and holds the offsets of its name and its value at these places.
const NAME_OFFSET_AT: usize = 4;
const VALUE_OFFSET_AT: usize = 16;
/// The counters list one collector for each kind of pause, and no JVM has more than this.
const MAX_COLLECTORS: usize = 4;
const MAX_NAME_BYTES: usize = 128;

impl Vm {
    /// Fails under `-XX:-UsePerfData`.
    pub fn counters(&self) -> Result<PerfCounters> {
        Ok(PerfData::parse(&self.counter_memory()?).context("the JVM's counters are damaged")?.counters())
    }

    /// `None` if this JVM keeps no counter of that name.
    pub fn counter(&self, name: &str) -> Option<u64> {
        PerfData::parse(&self.counter_memory().ok()?)?.number(name)
    }

    /// Where a counter's value is, for one that is read too often to parse them all each time.
    pub fn counter_address(&self, name: &str) -> Option<Address> {
        let (memory, start) =
            (self.counter_memory().ok()?, self.static_value::<Address>(&["PerfMemory::_start"]).ok()?);
        let value = PerfData::parse(&memory)?.0.get(name.as_bytes())?.as_ptr();
        Some(start.plus((value.addr() - memory.as_ptr().addr()) as u64))
    }

    pub(super) fn perf_data_heap(&self) -> Result<[MemoryUsage; 3]> {
        PerfData::parse(&self.counter_memory()?)
            .and_then(|table| table.heap())
            .context("the JVM does not count its heap")
    }

    /// A system property as the JVM started with it, cut after 1,024 bytes.
    pub fn perf_data_property(&self, name: &str) -> Option<Vec<u8>> {
        let (memory, name) = (self.counter_memory().ok()?, format!("java.property.{name}"));
        Some(until_nul(PerfData::parse(&memory)?.0.get(name.as_bytes())?).to_vec())
    }

    fn counter_memory(&self) -> Result<Vec<u8>> {
        let start: Address = self.static_value(&["PerfMemory::_start"])?;
        let bytes = self.static_value::<u64>(&["PerfMemory::_top"])?.wrapping_sub(start.0);
        ensure!(!start.is_null() && bytes <= MAX_BYTES, "the JVM keeps no counters");
        self.memory.bytes(start, bytes as usize)
    }
}

/// Each counter's bytes, by name.
struct PerfData<'a>(FxHashMap<&'a [u8], &'a [u8]>);

fn offset_at(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

impl<'a> PerfData<'a> {
    fn parse(memory: &'a [u8]) -> Option<Self> {
        let mut rest =
            memory.get(offset_at(memory, FIRST_ENTRY_AT)?..).filter(|_| memory.starts_with(&MAGIC))?;
        let mut table = FxHashMap::default();
        // The last entry may be half written.
        while let Some((entry, after)) = offset_at(rest, 0).and_then(|length| rest.split_at_checked(length))
            && let Some(name) = offset_at(entry, NAME_OFFSET_AT).and_then(|at| entry.get(at..))
            && let Some(value) = offset_at(entry, VALUE_OFFSET_AT).and_then(|at| entry.get(at..))
        {
            table.insert(until_nul(name), value);
            rest = after;
        }
        Some(Self(table))
    }

    fn number(&self, name: &str) -> Option<u64> {
        i64::from_ne_bytes(*self.0.get(name.as_bytes())?.first_chunk()?).try_into().ok()
    }

    fn sum<Name: AsRef<str>>(&self, names: impl IntoIterator<Item = Name>) -> Option<u64> {
        names.into_iter().filter_map(|name| self.number(name.as_ref())).reduce(u64::saturating_add)
    }

    fn nanoseconds(&self, name: &str) -> Option<u64> {
        let scaled = u128::from(self.number(name)?) * 1_000_000_000;
        scaled.checked_div(self.number("sun.os.hrt.frequency")?.into())?.try_into().ok()
    }

    fn counters(&self) -> PerfCounters {
        PerfCounters {
            threads: self.number("java.threads.live"),
            daemon_threads: self.number("java.threads.daemon"),
            threads_started: self.number("java.threads.started"),
            classes_loaded: self.sum(["java.cls.loadedClasses", "java.cls.sharedLoadedClasses"]),
            classes_unloaded: self.sum(["java.cls.unloadedClasses", "java.cls.sharedUnloadedClasses"]),
            compiles: self.number("sun.ci.totalCompiles"),
            compile_ns: self.nanoseconds("java.ci.totalTime"),
            safepoints: self.number("sun.rt.safepoints"),
            safepoint_ns: self.nanoseconds("sun.rt.safepointTime"),
            collectors: (0..MAX_COLLECTORS).filter_map(|index| self.collector(index)).collect(),
        }
    }

    /// Eden, a survivor space and the old generation. One of the two survivor spaces is always empty.
    fn heap(&self) -> Option<[MemoryUsage; 3]> {
        let usage = |spaces: &[&str]| {
            let named = |space: &str, counter: &str| format!("sun.gc.generation.{space}.{counter}");
            Some(MemoryUsage {
                used: self.sum(spaces.iter().map(|space| named(space, "used")))?,
                committed: self.number(&named(spaces[0], "capacity"))?,
                max: self.number(&named(spaces[0], "maxCapacity")),
            })
        };
        Some([usage(&["0.space.0"])?, usage(&["0.space.1", "0.space.2"])?, usage(&["1.space.0"])?])
    }

    fn collector(&self, index: usize) -> Option<CollectorCounters> {
        let named = |counter: &str| format!("sun.gc.collector.{index}.{counter}");
        let name = until_nul(self.0.get(named("name").as_bytes())?);
        // Shenandoah counts each phase of a cycle here, the concurrent ones too.
        if name.starts_with(b"Shenandoah") {
            return None;
        }
        let last = self.nanoseconds(&named("lastExitTime")).zip(self.nanoseconds(&named("lastEntryTime")));
        Some(CollectorCounters {
            name: bean_name(&String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)])).into(),
            pauses: self.number(&named("invocations"))?,
            total_ns: self.nanoseconds(&named("time"))?,
            last_ns: last.and_then(|(exit, entry)| exit.checked_sub(entry)).filter(|ns| *ns > 0),
        })
    }
}

/// The counters were renamed in JDK 13, and never had the MXBeans' names.
fn bean_name(counter: &str) -> &str {
    match counter {
        "Serial young collection pauses" => "Copy",
        "PCopy" => "ParNew",
        "MSC" | "Serial full collection pauses" => "MarkSweepCompact",
        "PSScavenge" | "Parallel young collection pauses" => "PS Scavenge",
        "PSMarkSweep" | "PSParallelCompact" | "Parallel full collection pauses" => "PS MarkSweep",
        "G1 incremental collections" | "G1 young collection pauses" => "G1 Young Generation",
        "G1 stop-the-world full collections" | "G1 full collection pauses" => "G1 Old Generation",
        "G1 stop-the-world phases" | "G1 concurrent cycle pauses" => "G1 Concurrent GC",
        "Z concurrent cycle pauses" => "ZGC Pauses",
        "ZGC minor collection pauses" => "ZGC Minor Pauses",
        "ZGC major collection pauses" => "ZGC Major Pauses",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn memory(counters: &[(&str, i64)]) -> Vec<u8> {
        let mut memory = [&MAGIC[..], &[0; 20], &32u32.to_ne_bytes(), &[0; 4]].concat();
        for (name, value) in counters {
            let value_at = 21 + name.len() as u32;
            memory.extend(bytemuck::bytes_of(&[value_at + 8, 20, 0, 0, value_at]));
            memory.extend([name.as_bytes(), b"\0", &value.to_ne_bytes()].concat());
        }
        memory
    }

    const SOME: [(&str, i64); 4] = [
        ("sun.os.hrt.frequency", 1000),
        ("java.cls.loadedClasses", 30),
        ("java.cls.sharedLoadedClasses", 400),
        ("sun.rt.safepointTime", 7),
    ];

    #[test]
    fn shared_classes_count_and_ticks_become_nanoseconds() {
        let expected = PerfCounters {
            classes_loaded: Some(430),
            safepoint_ns: Some(7_000_000),
            ..PerfCounters::default()
        };
        assert_eq!(PerfData::parse(&memory(&SOME)).unwrap().counters(), expected);
    }

    proptest::proptest! {
        #![proptest_config(observer_events::stream::simulation::seeded(2000))]

        #[test]
        fn damage_gives_no_more_counters_and_no_panic(place: proptest::sample::Index, byte: u8, cut in 0..200usize) {
            let mut memory = memory(&SOME);
            *place.get_mut(&mut memory) = byte;
            memory.truncate(memory.len().saturating_sub(cut.saturating_sub(100)));
            if let Some(table) = PerfData::parse(&memory) {
                assert!(table.0.len() <= SOME.len() && table.counters().collectors.is_empty());
            }
        }
    }
}
