//! The probe points `timer.UNIT(N)` and `timer.UNIT(N).randomize(M)`.

use crate::diagnostic::{Diagnostic, Result};
use crate::limits;
use crate::program::Period;
use crate::syntax::ast::{Literal, Point};

const SECOND_NS: u64 = 1_000_000_000;
/// The value of `HZ()` in the standard library.
const JIFFIES_PER_SECOND: u64 = 250;
/// Over a century, and small enough to add to a Unix time.
const MAX_INTERVAL_NS: u64 = 1 << 62;

/// `None` for a point of another form.
pub fn period_of(point: &Point) -> Result<Option<Period>> {
    let components: Vec<_> = point.path.split('.').zip(&point.arguments).collect();
    let (unit, count, jitter) = match components[..] {
        [("timer", None), (unit, Some(Literal::Long(count)))] => (unit, *count, 0),
        [("timer", None), (unit, Some(Literal::Long(count))), ("randomize", Some(Literal::Long(jitter)))]
            if unit != "hz" =>
        {
            (unit, *count, *jitter)
        }
        _ => return Ok(None),
    };
    let unit_ns = match unit {
        "s" | "sec" | "hz" => SECOND_NS,
        "ms" | "msec" => 1_000_000,
        "us" | "usec" => 1000,
        "ns" | "nsec" => 1,
        "jiffies" => SECOND_NS / JIFFIES_PER_SECOND,
        _ => return Ok(None),
    };
    let times = count.max(0) as u64;
    let interval_ns = if unit == "hz" { unit_ns.checked_div(times) } else { unit_ns.checked_mul(times) };
    let Some(interval_ns) =
        interval_ns.filter(|ns| (limits::TIMER_INTERVAL_NS..MAX_INTERVAL_NS).contains(ns))
    else {
        let least_us = limits::TIMER_INTERVAL_NS / 1000;
        return Err(Diagnostic::new(
            point.span,
            format!("a timer's interval is from {least_us} microseconds to a century"),
        ));
    };
    if !(0..=count).contains(&jitter) {
        return Err(Diagnostic::new(point.span, "`randomize` takes a number from 0 to the timer's own"));
    }
    Ok(Some(Period { interval_ns, jitter_ns: jitter as u64 * unit_ns }))
}
