//! Histograms: their buckets, numbered as SystemTap numbers them, and its text for them, byte for byte.

use std::io::Write;

use crate::limits;
use crate::syntax::ast::Buckets;

/// The logarithmic bucket of zero. Those on each side are for powers of two.
const ZERO: usize = limits::BUCKETS / 2;
const BAR_WIDTH: usize = 50;
/// The empty rows that are shown on each side of a used one.
const MARGIN: usize = 2;

/// A linear histogram also has a first and a last bucket for values out of range.
pub fn length(buckets: Buckets) -> usize {
    match buckets {
        Buckets::Logarithmic => limits::BUCKETS,
        Buckets::Linear { start, stop, step } => (stop.abs_diff(start) / step.unsigned_abs()) as usize + 3,
    }
}

pub fn bucket_of(value: i64, buckets: Buckets) -> usize {
    match buckets {
        Buckets::Logarithmic => {
            let bits = (u64::BITS - value.unsigned_abs().leading_zeros()) as usize;
            if value < 0 { ZERO - bits } else { ZERO + bits }
        }
        Buckets::Linear { start, .. } if value < start => 0,
        Buckets::Linear { start, step, .. } => {
            ((value.abs_diff(start) / step.unsigned_abs()) as usize).min(length(buckets) - 2) + 1
        }
    }
}

fn label(bucket: usize, buckets: Buckets) -> String {
    match buckets {
        Buckets::Logarithmic if bucket < ZERO => (-1_i64 << (ZERO - 1 - bucket)).to_string(),
        Buckets::Logarithmic => ((1_u64 << (bucket - ZERO)) / 2).to_string(),
        Buckets::Linear { start, .. } if bucket == 0 => format!("<{start}"),
        Buckets::Linear { start, step, .. } if bucket == length(buckets) - 1 => {
            format!(">{}", after_steps(start, step, bucket - 2))
        }
        Buckets::Linear { start, step, .. } => after_steps(start, step, bucket - 1).to_string(),
    }
}

fn after_steps(start: i64, step: i64, steps: usize) -> i128 {
    i128::from(start) + i128::from(step) * steps as i128
}

/// The first and last rows. `None` if nothing was counted.
fn shown(counts: &[i64], buckets: Buckets) -> Option<(usize, usize)> {
    let (first, last) =
        (counts.iter().position(|count| *count > 0)?, counts.iter().rposition(|count| *count > 0)?);
    let (lowest, highest) = match buckets {
        Buckets::Logarithmic => (if first < ZERO { 0 } else { ZERO }, counts.len() - 1),
        Buckets::Linear { .. } => (first.min(1), last.max(counts.len() - 2)),
    };
    Some((first.saturating_sub(MARGIN).max(lowest), (last + MARGIN).min(highest)))
}

/// Appends the table, and returns whether there was anything to show.
pub fn render(counts: &[i64], buckets: Buckets, out: &mut Vec<u8>) -> bool {
    let Some((first, last)) = shown(counts, buckets) else { return false };
    let ends = match buckets {
        Buckets::Logarithmic => [first, last].map(|bucket| label(bucket, buckets).len()),
        // SystemTap measures a value one or two steps past the last label.
        Buckets::Linear { start, step, .. } => [
            start.to_string().len() + usize::from(first == 0),
            after_steps(start, step, last).to_string().len() + usize::from(last == counts.len() - 1),
        ],
    };
    let width = ends[0].max(ends[1]).max("value".len());
    let largest = counts.iter().copied().max().unwrap_or(0) as usize;
    let (scale, digits) = (largest.div_ceil(BAR_WIDTH), largest.to_string().len());

    // Writing to a vector cannot fail.
    _ = writeln!(out, "{:>width$} |{:-<BAR_WIDTH$} count", "value", "");
    let mut in_gap = false;
    for bucket in first..=last {
        let near = &counts[bucket.saturating_sub(MARGIN)..counts.len().min(bucket + MARGIN + 1)];
        let is_dropped = near.iter().all(|count| *count == 0);
        if !is_dropped {
            let count = counts[bucket] as usize;
            let (bar, rest) = (count / scale, BAR_WIDTH + 1 - count / scale + digits);
            _ = writeln!(out, "{:>width$} |{:@<bar$}{count:>rest$}", label(bucket, buckets), "");
        } else if !in_gap {
            _ = writeln!(out, "{:width$} ~", "");
        }
        in_gap = is_dropped;
    }
    out.push(b'\n');
    true
}
