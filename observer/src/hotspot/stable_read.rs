//! Reads values from the Java heap so that a garbage collection cannot make them wrong.
//!
//! A collector that compacts changes references before it moves their objects, so for much of its pause they lead to
//! other objects, often the same ones in each pause. A value counts only if two reads give it, the first of them
//! outside any pause. The second is for collectors that move objects while the program runs.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Vm;
use super::memory::{Address, Memory};

const READ_ATTEMPTS: usize = 6;
/// Other JVMs' events pile up while jvmscope waits for a pause to end, so waiting takes at most this much of each period.
const LONGEST_WAIT: Duration = Duration::from_millis(250);
const WAIT_PERIOD: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

thread_local! {
    /// When the period began, and how much of it has gone in waiting. One thread reads all JVMs, so they share this.
    static WAITED: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::ZERO));
}

/// What a value was when last read outside a pause. An unchanged value needs one read and no waiting.
pub type LastValue<T> = RefCell<Option<T>>;

pub struct StableReader {
    is_paused: Address,
    collections: Address,
}

impl StableReader {
    pub fn of(vm: &Vm) -> Result<Self> {
        let heap: Address = vm.static_value(&["Universe::_collectedHeap"])?;
        Ok(Self {
            is_paused: heap
                .plus(vm.offset(&["CollectedHeap::_is_stw_gc_active", "CollectedHeap::_is_gc_active"])?),
            collections: heap.plus(vm.offset(&["CollectedHeap::_total_collections"])?),
        })
    }

    /// The number of collections so far, or `None` during a pause.
    pub fn collections(&self, memory: &(impl Memory + ?Sized)) -> Result<Option<u32>> {
        // A pause that begins after the first read sets the flag, and one that is already over has changed the count.
        let was_paused = memory.read::<u8>(self.is_paused)? != 0;
        let collections = memory.read(self.collections)?;
        Ok((!was_paused && memory.read::<u8>(self.is_paused)? == 0).then_some(collections))
    }

    /// `None` if the value cannot be read, or a pause goes on for too long.
    pub fn confirm<T: PartialEq>(
        &self,
        memory: &(impl Memory + ?Sized),
        last: &LastValue<T>,
        read: impl Fn() -> Result<T>,
    ) -> Option<T> {
        let is_paused = || memory.read::<u8>(self.is_paused).ok().map(|flag| flag != 0);
        let collections = || memory.read::<u32>(self.collections).ok();
        for _ in 0..READ_ATTEMPTS {
            // In this order, a pause that falls between the two reads of the flag changes the count.
            let (before, was_paused) = (collections()?, is_paused()?);
            let value = read().ok();
            if value.is_some() && value == *last.borrow() {
                return value;
            }
            if !was_paused && !is_paused()? && collections()? == before {
                last.replace(value);
            } else {
                while is_paused()? {
                    if !wait_a_little() {
                        return None;
                    }
                }
            }
        }
        None
    }
}

/// Returns false, without waiting, once this period's time for waiting is spent.
fn wait_a_little() -> bool {
    let now = Instant::now();
    let (began, waited) =
        Some(WAITED.get()).filter(|(began, _)| now - *began < WAIT_PERIOD).unwrap_or((now, Duration::ZERO));
    if waited >= LONGEST_WAIT {
        return false;
    }
    std::thread::sleep(POLL_INTERVAL);
    WAITED.set((began, waited + now.elapsed()));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const READER: StableReader = StableReader { is_paused: Address(0), collections: Address(4) };

    /// A JVM whose pause lasts for so many polls of its flag.
    #[derive(Default)]
    struct Compacting {
        polls_left: Cell<u32>,
        collections: Cell<u32>,
    }

    impl Compacting {
        fn pause(&self, polls: u32) {
            self.polls_left.set(polls);
            self.collections.update(|count| count + 1);
        }
    }

    impl Memory for Compacting {
        fn read_into(&self, address: Address, bytes: &mut [u8]) -> Result<()> {
            if address == READER.is_paused {
                self.polls_left.update(|polls| polls.saturating_sub(1));
                bytes[0] = u8::from(self.polls_left.get() > 0);
            } else {
                bytes.copy_from_slice(&self.collections.get().to_ne_bytes());
            }
            Ok(())
        }
    }

    #[test]
    fn a_short_pause_is_waited_out() {
        let jvm = Compacting::default();
        jvm.pause(3);
        let read = || Ok(if jvm.polls_left.get() > 0 { "wrong" } else { "right" });
        assert_eq!(READER.confirm(&jvm, &LastValue::default(), read), Some("right"));
    }

    #[test]
    fn reads_in_pauses_never_confirm_each_other() {
        let (jvm, last) = (Compacting::default(), LastValue::default());
        for _ in 0..2 {
            jvm.pause(u32::MAX);
            assert_eq!(READER.confirm(&jvm, &last, || Ok("wrong")), None);
        }
        let within_a_brief_pause = || {
            jvm.pause(0);
            Ok("wrong")
        };
        assert_eq!(READER.confirm(&jvm, &last, within_a_brief_pause), None);
    }

    #[test]
    fn an_unchanged_value_is_confirmed_in_a_pause() {
        let (jvm, last) = (Compacting::default(), LastValue::default());
        assert_eq!(READER.confirm(&jvm, &last, || Ok("right")), Some("right"));
        jvm.pause(u32::MAX);
        assert_eq!(READER.confirm(&jvm, &last, || Ok("wrong")), None);
        assert_eq!(READER.confirm(&jvm, &last, || Ok("right")), Some("right"));
    }
}
