//! Each measure's samples, as the events that the JDK has for that measure.

use anyhow::Result;
use observer_events::event::escape_controls;
use observer_events::event::wait::WaitKind;
use observer_events::notice;

use super::constants::{Constants, NONE, internal_name};
use super::encoding::{Fields, NO_INT, NO_LONG};
use super::stacks::{Origin, Origins};
use super::types::Type;
use crate::cost::Measure;
use crate::export::periods::Periods;
use crate::model::{Profile, Projection, Reason, Sample, Span, SpanKind};
use crate::range::Interval;

/// CPU samples and exceptions have no weight in JFR, so a heavy sample is many events. This limits those of each type.
pub const MAX_REPEATS: u64 = 1 << 23;

pub struct Events<'a> {
    pub constants: Constants,
    /// A tick is a nanosecond from its start.
    pub covered: Interval,
    pub out: &'a mut Vec<u8>,
}

impl Events<'_> {
    fn ticks(&self, unix_ns: u64) -> u64 {
        unix_ns.min(self.covered.end_ns).saturating_sub(self.covered.start_ns)
    }

    fn push(&mut self, of: Type, fields: Fields) {
        fields.push_event(of as u64, self.out);
    }

    /// Gives the times of `count` events that are spread evenly over a sample.
    fn spread(&self, sample: &Sample, count: u64) -> impl Iterator<Item = u64> + use<> {
        let [start, end] =
            [sample.interval.start_ns, sample.interval.end_ns].map(|time_ns| self.ticks(time_ns));
        (0..count).map(move |event| start + (end - start) / count * event)
    }

    pub fn add_jvms_and_spans(&mut self, profile: &Profile) {
        for jvm in &profile.jvms {
            let (name, flags_file) = (None, None);
            let texts =
                [name, jvm.version.as_deref(), Some(&jvm.flags.join(" ")), flags_file, Some(&jvm.main_class)]
                    .map(|text| text.map(|text| escape_controls(text).into_owned()));
            let fields = texts.iter().map(Option::as_deref).fold(Fields::of([0]), Fields::text);
            self.push(Type::JvmInformation, fields.number(jvm.pid.0.into()));
        }
        for (id, pause) in (0..).zip(profile.spans.of_kind(SpanKind::Pause)) {
            let fields = self.span_fields(profile, pause).number(id);
            self.push(Type::GcPhasePause, fields.text(Some(&escape_controls(&pause.description()))));
        }
        for safepoint in profile.spans.of_kind(SpanKind::Safepoint) {
            let (operation, is_at_safepoint) = (safepoint.description(), 1);
            let fields = self.span_fields(profile, safepoint).text(Some(&escape_controls(&operation)));
            self.push(Type::ExecuteVmOperation, fields.number(is_at_safepoint));
        }
        for compilation in profile.spans.of_kind(SpanKind::Compile) {
            // The label is as in `C2 java.lang.String.hashCode`.
            let (compiler, method) = compilation.label.split_once(' ').unwrap_or(("", &compilation.label));
            let (class, name) = method.rsplit_once('.').unwrap_or(("jvm", method));
            let class = self.constants.class(&internal_name(class));
            let method = self.constants.method_of(class, name, "");
            let fields = self.span_fields(profile, compilation).number(NO_INT);
            self.push(Type::Compilation, fields.text(Some(&escape_controls(compiler))).number(method));
        }
    }

    fn span_fields(&mut self, profile: &Profile, span: &Span) -> Fields {
        let thread = self.constants.thread(profile, span.thread);
        Fields::of([self.ticks(span.interval.start_ns), span.duration_ns(), thread])
    }

    fn add_period(&mut self, of: Type, period_ns: u64) {
        for (name, value) in [("enabled", "true"), ("period", &format!("{period_ns} ns"))] {
            self.push(Type::ActiveSetting, Fields::of([0, of as u64]).text(Some(name)).text(Some(value)));
        }
    }

    pub fn add_time(&mut self, projection: &Projection<'_>) -> Result<()> {
        let (profile, mut origins) = (projection.profile, Origins::new(projection));
        let (period_ns, has_wall) =
            (step(profile.total().cpu_ns, profile.period_ns(), "CPU samples"), profile.has_elapsed());
        self.add_period(Type::ExecutionSample, period_ns);
        if has_wall {
            self.add_period(Type::WallClockSample, profile.period_ns());
        }
        // A remainder stays with its thread.
        let mut periods = vec![[period_ns, profile.period_ns()].map(Periods::new); profile.threads.all.len()];
        for sample in &profile.samples.all {
            let Origin { thread, trace, .. } = origins.of(sample, &mut self.constants)?;
            let ([cpu, wall], state) = (&mut periods[sample.thread as usize], thread_state(sample.reason));
            let state = self.constants.text(Type::ThreadState, state);
            for time in self.spread(sample, cpu.count(sample.cost.cpu_ns)) {
                self.push(Type::ExecutionSample, Fields::of([time, thread, trace, state]));
            }
            if has_wall && let count @ 1.. = wall.count(sample.cost.elapsed_ns) {
                let (time, count) = (self.ticks(sample.interval.start_ns), count.min(i32::MAX as u64));
                self.push(Type::WallClockSample, Fields::of([time, thread, trace, state, count]));
            }
        }
        Ok(())
    }

    pub fn add_allocations(&mut self, projection: &Projection<'_>) -> Result<()> {
        self.for_each(projection, |events, sample, Origin { thread, trace, class, .. }| {
            let time = events.ticks(sample.interval.start_ns);
            events.push(
                Type::ObjectAllocationSample,
                Fields::of([time, thread, trace, class, sample.cost.amount]),
            );
        })
    }

    pub fn add_live_objects(&mut self, projection: &Projection<'_>) -> Result<()> {
        let mut address = 0;
        self.for_each(projection, |events, sample, Origin { thread, trace, class, .. }| {
            // Mission Control tells objects apart by address, which is not known, so they are numbered.
            address += 1;
            let object =
                events.constants.id(Type::OldObject, Fields::of([address, class]).text(None).number(NONE));
            let (end, allocated, size) =
                (events.covered.length_ns(), events.ticks(sample.interval.start_ns), sample.cost.amount);
            let (duration, age, heap_usage, elements, root) = (0, end - allocated, NO_LONG, NO_INT, NONE);
            let fields = Fields::of([
                end, duration, thread, trace, allocated, size, age, heap_usage, object, elements, root,
            ]);
            events.push(Type::OldObjectSample, fields);
        })
    }

    pub fn add_lock_waits(&mut self, projection: &Projection<'_>) -> Result<()> {
        self.for_each(projection, |events, sample, Origin { thread, trace, class, is_parked }| {
            // Waits that were merged share their time equally.
            let (count, mut left_ns) = (sample.cost.count.max(1), sample.cost.elapsed_ns);
            for (time, left) in events.spread(sample, count).zip((1..=count).rev()) {
                let duration = left_ns / left;
                left_ns -= duration;
                let (fields, owner, address) =
                    (Fields::of([time, duration, thread, trace, class]), NONE, NONE);
                match is_parked {
                    true => {
                        events.push(Type::ThreadPark, fields.number(NO_LONG).number(NO_LONG).number(address))
                    }
                    false => events.push(Type::JavaMonitorEnter, fields.number(owner).number(address)),
                }
            }
        })
    }

    pub fn add_exceptions(&mut self, projection: &Projection<'_>) -> Result<()> {
        let mut periods =
            Periods::new(step(Measure::Exceptions.of(projection.profile.total()), 1, "exceptions"));
        self.for_each(projection, |events, sample, Origin { thread, trace, class, .. }| {
            for time in events.spread(sample, periods.count(sample.cost.amount)) {
                events.push(
                    Type::JavaExceptionThrow,
                    Fields::of([time, thread, trace]).text(None).number(class),
                );
            }
        })
    }

    fn for_each(
        &mut self,
        projection: &Projection<'_>,
        mut add: impl FnMut(&mut Self, &Sample, Origin),
    ) -> Result<()> {
        let mut origins = Origins::new(projection);
        for sample in &projection.profile.samples.all {
            let origin = origins.of(sample, &mut self.constants)?;
            add(self, sample, origin);
        }
        Ok(())
    }
}

/// Gives how much of `total` one event stands for. That is `usual`, unless there would be too many events.
fn step(total: u64, usual: u64, what: &str) -> u64 {
    let factor = (total / usual).div_ceil(MAX_REPEATS).max(1);
    if factor > 1 {
        notice::warn(format_args!(
            "a JFR file holds {MAX_REPEATS} {what}, so it has only one in {factor}; choose fewer with --from, --thread or --pid"
        ));
    }
    usual.saturating_mul(factor)
}

fn thread_state(reason: Option<Reason>) -> &'static str {
    match reason {
        None | Some(Reason::Wait(WaitKind::RunQueue | WaitKind::Throttled)) => "STATE_RUNNABLE",
        Some(Reason::Wait(WaitKind::Lock)) => "STATE_BLOCKED_ON_MONITOR_ENTER",
        Some(Reason::Wait(WaitKind::Wait)) => "STATE_IN_OBJECT_WAIT",
        Some(Reason::Wait(WaitKind::Park)) => "STATE_PARKED",
        // async-profiler has this for any thread that is off the CPU.
        Some(_) => "STATE_SLEEPING",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_an_event_stands_for_more() {
        notice::take_messages();
        assert_eq!((step(10 << 23, 10, "samples"), notice::take_messages().len()), (10, 0));
        assert_eq!(step(25 << 23, 10, "samples"), 30);
        assert!(notice::take_messages().concat().contains("8388608 samples, so it has only one in 3"));
    }
}
