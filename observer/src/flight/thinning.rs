//! Keeps the flight recorder's stream small, whatever the JVMs do.
//!
//! Samples of allocations and lock waits pass as they are up to a rate. Each second, a few that are drawn from the rest, by
//! their amounts, carry the exact sum of the rest.

use std::rc::Rc;

use observer_events::event::sample::{Sample, SampleType};
use observer_events::event::{Event, Flow, Pid, ProbeId, Sink, Thread, Time, Update};
use rustc_hash::FxHashMap;

const SECOND_NS: u64 = 1_000_000_000;
/// These are for each JVM and type of sample.
const PASSED_A_SECOND: u64 = 10;
const BURST: u64 = 200;
const DRAWN: usize = 8;
/// Times are cut to multiples of 16 microseconds, since their low bits would be a third of a recording.
const TIME_GRAIN_NS: u64 = 1 << 14;

pub struct Thinner {
    /// Events of later probes only give samples.
    kept_probes: usize,
    sinks: Vec<Box<dyn Sink>>,
    rates: FxHashMap<(Pid, u8), Rate>,
    random: fastrand::Rng,
}

#[derive(Default)]
struct Rate {
    /// The running time up to which the samples that have passed have used the rate.
    spent_until_ns: u64,
    surplus: Option<Surplus>,
}

struct Surplus {
    since: Time,
    amount: u64,
    probe: ProbeId,
    drawn: [Rc<(Thread, i64, Sample)>; DRAWN],
}

fn coarse(time: Time) -> Time {
    time.earlier_by(time.unix_ns % TIME_GRAIN_NS)
}

impl Thinner {
    pub fn new(kept_probes: usize, sinks: Vec<Box<dyn Sink>>) -> Self {
        let random = fastrand::Rng::with_seed(super::random_number().into());
        Self { kept_probes, sinks, rates: FxHashMap::default(), random }
    }

    /// Returns whether the sample has gone into a surplus.
    fn holds_back(&mut self, event: &Event<'_>, sample: &Sample) -> bool {
        // A thread has few long waits, and each matters.
        let Some(value) = sample.value.as_ref().filter(|value| value.age_ns < SECOND_NS) else {
            return false;
        };
        let (rate, now_ns) = (
            self.rates.entry((event.thread.pid, value.sample_type as u8)).or_default(),
            event.time.running_ns,
        );
        let step_ns = SECOND_NS / PASSED_A_SECOND;
        if rate.spent_until_ns < now_ns + BURST * step_ns {
            rate.spent_until_ns = rate.spent_until_ns.max(now_ns) + step_ns;
            return false;
        }
        let held =
            std::cell::LazyCell::new(|| Rc::new((event.thread.clone(), event.java_id, sample.clone())));
        let surplus = rate.surplus.get_or_insert_with(|| Surplus {
            since: event.time,
            amount: 0,
            probe: event.probe,
            drawn: std::array::from_fn(|_| held.clone()),
        });
        surplus.amount = surplus.amount.saturating_add(value.amount);
        for place in
            surplus.drawn.iter_mut().filter(|_| self.random.u64(..surplus.amount.max(1)) < value.amount)
        {
            *place = held.clone();
        }
        true
    }

    fn release(&mut self, now: Time, is_due: impl Fn(Pid, &Surplus) -> bool, out: &mut Vec<u8>) {
        let due = self
            .rates
            .iter_mut()
            .filter_map(|((pid, _), rate)| rate.surplus.take_if(|surplus| is_due(*pid, surplus)));
        for Surplus { since, amount, probe, drawn } in Vec::from_iter(due) {
            for (held, at) in drawn.iter().zip(0..) {
                let (thread, java_id, mut sample) = (&held.0, held.1, held.2.clone());
                if let Some(value) = &mut sample.value {
                    value.amount = amount / DRAWN as u64 + u64::from(at < amount % DRAWN as u64);
                    if value.sample_type != SampleType::Alloc {
                        (value.age_ns, value.is_estimate) =
                            (now.running_ns.saturating_sub(since.running_ns), true);
                    }
                }
                self.pass_on(&Event { java_id, ..Event::of_sample(now, thread, probe, &sample) }, out);
            }
        }
    }

    fn pass_on(&mut self, event: &Event<'_>, out: &mut Vec<u8>) {
        // Other pauses have the stack of whichever thread allocated last.
        let is_asked_for =
            || event.values.iter().any(|value| value.text().is_some_and(|text| text.contains("System.gc")));
        let event = Event {
            time: coarse(event.time),
            cpu: 0,
            stack: event.stack.filter(|_| is_asked_for()),
            ..*event
        };
        self.sinks.iter_mut().for_each(|sink| _ = sink.event(&event, out));
    }
}

impl Sink for Thinner {
    fn event(&mut self, event: &Event<'_>, out: &mut Vec<u8>) -> Flow {
        if event.probe.index() < self.kept_probes
            && !event.sample.is_some_and(|sample| self.holds_back(event, sample))
        {
            self.pass_on(event, out);
        }
        Flow::Continue
    }

    fn update(&mut self, mut update: Update<'_>, out: &mut Vec<u8>) -> Flow {
        match update {
            Update::Tick(now) => {
                self.release(now, |_, surplus| surplus.since.running_ns + SECOND_NS <= now.running_ns, out);
                update = Update::Tick(coarse(now));
            }
            // The samples of a window of the budget stand for the gap after it.
            Update::Coverage(coverage) => self.release(coverage.time, |pid, _| pid == coverage.pid, out),
            Update::JvmEnded(now, ended) => {
                self.release(now, |pid, _| pid == ended, out);
                self.rates.retain(|(pid, _), _| *pid != ended);
            }
            _ => {}
        }
        self.sinks.iter_mut().for_each(|sink| _ = sink.update(update, out));
        Flow::Continue
    }

    fn end(&mut self, now: Time, out: &mut Vec<u8>) -> anyhow::Result<()> {
        self.release(now, |_, _| true, out);
        Vec::from_iter(self.sinks.iter_mut().map(|sink| sink.end(now, out))).into_iter().collect()
    }

    fn reads_method_values(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use observer_events::event::sample::ThreadRole;
    use observer_events::event::stack::StackEnd;

    use super::*;

    type Amount = (Rc<str>, u64);

    struct Amounts(Rc<RefCell<Vec<Amount>>>);

    impl Sink for Amounts {
        fn event(&mut self, event: &Event<'_>, _: &mut Vec<u8>) -> Flow {
            let value = event.sample.unwrap().value.clone().unwrap();
            self.0.borrow_mut().push((value.class.unwrap(), value.amount));
            Flow::Continue
        }

        fn update(&mut self, _: Update<'_>, _: &mut Vec<u8>) -> Flow {
            Flow::Continue
        }
    }

    #[test]
    fn a_storm_keeps_its_exact_sum_and_its_shares_in_few_samples() {
        let (amounts, out, thread) = (Rc::default(), &mut Vec::new(), Thread::exited(Pid(1)));
        let mut thinner = Thinner::new(1, vec![Box::new(Amounts(Rc::clone(&amounts)))]);
        thinner.random = fastrand::Rng::with_seed(1);
        let at = |ms: u64| Time::default().later_by(ms * 1_000_000);
        for ms in 0..200_000 {
            let (class, amount) = if ms % 10 == 0 { ("Rare", 3001) } else { ("Usual", 1000) };
            let sample = Sample::new(ThreadRole::Java, Vec::new(), StackEnd::Complete).with_value(
                SampleType::Lock,
                amount,
                Some(class.into()),
            );
            thinner.event(&Event::of_sample(at(ms), &thread, ProbeId(0), &sample), out);
            thinner.update(Update::Tick(at(ms)), out);
        }
        thinner.end(at(200_000), out).unwrap();
        let amounts = amounts.take();
        let sum_of = |wanted: &str| {
            amounts.iter().filter(|(class, _)| **class == *wanted).map(|(_, amount)| amount).sum::<u64>()
        };
        assert_eq!(sum_of("Rare") + sum_of("Usual"), 20_000 * 3001 + 180_000 * 1000);
        assert!(sum_of("Rare").abs_diff(60_000_000) < 6_000_000, "{}", sum_of("Rare"));
        assert!(amounts.len() < 4000, "{}", amounts.len());
    }
}
