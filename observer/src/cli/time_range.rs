//! `--from` and `--to`.

use std::ops::RangeInclusive;

use clap::Args;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use observer_report::range::{Bound, Bounds};

const FORMS: &str =
    "give an offset (90s), a time ago (-15m), a local time (03:00) or RFC 3339 (2026-12-31T03:00:00Z)";

const ALMOST_A_DAY_NS: u64 = 86_399_000_000_000;

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct TimeRange {
    /// Start here: an offset (90s), a time ago (-15m), a local time (03:00) or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    from: Option<Moment>,
    /// End here
    #[arg(long, value_name = "TIME", value_parser = moment, allow_hyphen_values = true)]
    to: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Moment {
    Exact(Bound),
    /// Its day depends on the recording.
    TimeOfDay(civil::Time),
}

pub fn unix_ns(time: Timestamp) -> u64 {
    time.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

fn moment(text: &str) -> Result<Moment, &'static str> {
    let (text, at) = (text.trim(), |time| Moment::Exact(Bound::UnixNs(unix_ns(time))));
    if text.eq_ignore_ascii_case("now") {
        return Ok(at(Timestamp::now()));
    }
    if let Some(ago) = text.strip_prefix('-') {
        let ago = humantime::parse_duration(ago).or(Err(FORMS))?;
        return Ok(at(Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::UNIX_EPOCH)));
    }
    if !text.contains([':', '-']) {
        return humantime::parse_duration(text)
            .map(|offset| Moment::Exact(Bound::Offset(offset)))
            .or(Err(FORMS));
    }
    // A zone goes only with a date.
    if !text.contains(['-', '+']) {
        let padding = if text.find(':') == Some(1) { "0" } else { "" };
        return format!("{padding}{text}").parse().map(Moment::TimeOfDay).or(Err(FORMS));
    }
    let local = |_| Ok(text.parse::<civil::DateTime>()?.to_zoned_datetime(TimeZone::system())?.timestamp());
    text.parse().or_else(local).map(at).map_err(|_: jiff::Error| FORMS)
}

/// Gives the latest such time within `recorded`, or else the nearest to it.
fn on_recorded_day(time: civil::Time, recorded: RangeInclusive<u64>, zone: &TimeZone) -> u64 {
    let last = Timestamp::from_nanosecond((*recorded.end()).into())
        .unwrap_or_default()
        .to_zoned_datetime(zone.clone())
        .date();
    let days = [last.tomorrow().unwrap_or(last), last, last.yesterday().unwrap_or(last)];
    let times = days.into_iter().filter_map(|day| {
        Some(unix_ns(day.to_datetime(time).to_zoned_datetime(zone.clone()).ok()?.timestamp()))
    });
    times
        .min_by_key(|ns| recorded.start().saturating_sub(*ns).max(ns.saturating_sub(*recorded.end())))
        .unwrap_or(0)
}

impl TimeRange {
    pub fn is_given(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    pub fn has_time_of_day(&self) -> bool {
        [self.from, self.to].iter().any(|moment| matches!(moment, Some(Moment::TimeOfDay(_))))
    }

    /// `recorded` are the recording's Unix times.
    pub fn bounds(&self, recorded: RangeInclusive<u64>, zone: &TimeZone) -> Bounds {
        let bound = |moment, last_ns| match moment {
            Moment::Exact(bound) => bound,
            Moment::TimeOfDay(time) => {
                Bound::UnixNs(on_recorded_day(time, *recorded.start()..=last_ns, zone))
            }
        };
        // Whoever asks at 03:05 for 02:55 to 03:10 means tonight, although only last night has both times.
        if let (Some(Moment::TimeOfDay(from)), Some(Moment::TimeOfDay(to))) = (self.from, self.to) {
            let from_ns = on_recorded_day(from, recorded.clone(), zone);
            if recorded.contains(&from_ns) && from != to {
                let to_ns = on_recorded_day(to, from_ns..=from_ns + ALMOST_A_DAY_NS, zone);
                return Bounds { from: Some(Bound::UnixNs(from_ns)), to: Some(Bound::UnixNs(to_ns)) };
            }
        }
        let to = self.to.map(|to| bound(to, *recorded.end()));
        let last_ns = match to {
            Some(Bound::UnixNs(to_ns)) => to_ns.min(*recorded.end()),
            _ => *recorded.end(),
        };
        Bounds { from: self.from.map(|from| bound(from, last_ns)), to }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Times are of December 2026, in a zone that is two hours ahead of UTC.
    fn resolved(recorded: [&str; 2], from: &str, to: &str) -> [String; 2] {
        let zone = TimeZone::fixed(jiff::tz::offset(2));
        let [first, last] = recorded.map(|time| unix_ns(format!("2026-12-{time}+02:00").parse().unwrap()));
        let range = TimeRange { from: Some(moment(from).unwrap()), to: Some(moment(to).unwrap()) };
        let Bounds { from, to } = range.bounds(first..=last, &zone);
        [from, to].map(|bound| match bound.unwrap() {
            Bound::Offset(offset) => format!("{offset:?}"),
            Bound::UnixNs(ns) => Timestamp::from_nanosecond(ns.into())
                .unwrap()
                .to_zoned_datetime(zone.clone())
                .strftime("%dT%H:%M")
                .to_string(),
        })
    }

    #[test]
    fn a_time_of_day_is_the_latest_in_the_recording_or_else_the_nearest() {
        assert_eq!(resolved(["20T02:58", "20T03:05"], "2:55", "03:10"), ["20T02:55", "20T03:10"]);
        assert_eq!(resolved(["20T23:00", "21T01:00"], "23:50", "00:10:00"), ["20T23:50", "21T00:10"]);
        assert_eq!(resolved(["20T01:00", "22T03:00"], "02:55", "03:10"), ["22T02:55", "22T03:10"]);
        assert_eq!(resolved(["20T01:00", "22T02:50"], "02:55", "03:10"), ["21T02:55", "21T03:10"]);
    }

    #[test]
    fn the_other_forms_need_no_recording() {
        assert_eq!(
            resolved(["20T01:00", "20T02:00"], " 1m 30s", "2026-12-05T10:00:00Z"),
            ["90s", "05T12:00"]
        );
        let Ok(Moment::Exact(Bound::UnixNs(ago))) = moment("-15m") else { panic!() };
        assert_eq!((unix_ns(Timestamp::now()) - ago) / 60_000_000_000, 15);
        assert!(matches!(moment("now"), Ok(Moment::Exact(Bound::UnixNs(now))) if now > ago));
        assert!(
            ["90", "", "-", "25:00", "03:00+02:00", "2026-13-01T00:00Z", "yesterday"]
                .into_iter()
                .all(|text| moment(text).is_err())
        );
    }
}
