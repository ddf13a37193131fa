//! A lane for each thread, and the pauses, compiles and waits in the same time.

use std::io::Write;

use observer_events::event::escape_controls;
use observer_events::output::json::{push_integer, push_line, push_list, push_string, push_true};
use observer_events::output::{stack, table};

use super::{Scene, millis, threads};
use crate::profile::model::{Span, SpanKind};

const COLUMNS: u64 = 80;
const SHADES: [char; 6] = [' ', '.', ':', '+', '*', '#'];
const MOST_LANES: usize = 100;
/// Of each kind, in text.
const LONGEST_SHOWN: usize = 5;
const CALLER_FRAMES: usize = 8;

/// Each stretch is a start and a length. A column's shade is how much of its time they cover.
fn lane(stretches: impl Iterator<Item = (u64, u64)>, length_ns: u64) -> String {
    let (width_ns, mut covered) = (length_ns.div_ceil(COLUMNS).max(1), [0u64; COLUMNS as usize]);
    for (start_ns, end_ns) in
        stretches.map(|(start_ns, length_ns)| (start_ns, start_ns.saturating_add(length_ns)))
    {
        for column in start_ns / width_ns..end_ns.div_ceil(width_ns).min(COLUMNS) {
            let overlap = end_ns
                .min((column + 1).saturating_mul(width_ns))
                .saturating_sub(start_ns.max(column * width_ns));
            covered[column as usize] = covered[column as usize].saturating_add(overlap);
        }
    }
    let shade = |ns: u64| SHADES[(ns as f64 / width_ns as f64 * 5.0).ceil().min(5.0) as usize];
    format!("|{}|", String::from_iter(covered.map(shade)))
}

pub fn push(scene: &Scene<'_>, out: &mut Vec<u8>) {
    let (projection, profile, rows) = (scene.projection, scene.projection.profile, threads::rows(scene));
    let (mut samples, mut lanes) = (vec![Vec::new(); rows.len()], vec![0; profile.threads.len()]);
    (0..)
        .zip(&rows)
        .for_each(|(lane, row)| row.threads.iter().for_each(|thread| lanes[*thread as usize] = lane));
    profile.samples.iter().for_each(|sample| samples[lanes[sample.thread as usize]].push(sample));
    if scene.request.style.json {
        return push_line(out, |out| {
            push_integer(out, "time_ns", profile.began_unix_ns);
            push_integer(out, "duration_ns", profile.length_ns);
            push_list(out, "threads", rows.iter().zip(samples), |out, (row, samples)| {
                row.push_identity(scene, out);
                push_list(out, "samples", samples, |out, sample| {
                    push_integer(out, "time_ns", profile.began_unix_ns.saturating_add(sample.time_ns));
                    push_integer(out, "elapsed_ns", sample.elapsed_ns);
                    push_string(out, "kind", sample.work.describe().0);
                    projection.stack(sample).take(1).for_each(|entry| {
                        push_string(out, "name", &projection.entries[entry as usize].title)
                    });
                });
            });
            push_list(out, "spans", &profile.spans, |out, span| {
                push_string(out, "kind", span.kind.describe().0);
                push_integer(out, "time_ns", profile.began_unix_ns.saturating_add(span.time_ns));
                push_integer(out, "duration_ns", span.duration_ns);
                push_integer(out, "tid", profile.threads[span.thread as usize].tid.0);
                push_string(out, "detail", &span.label);
                if span.is_open {
                    push_true(out, "open");
                }
                span.stack.iter().for_each(|frames| stack::push_json(out, frames));
            });
        });
    }
    let of_kind = |kind| profile.spans.iter().filter(move |span| span.kind == kind);
    let kinds = || SpanKind::ALL.into_iter().filter(|kind| of_kind(*kind).next().is_some());
    let threads = rows.iter().zip(&samples).take(MOST_LANES).map(|(row, samples)| {
        vec![
            lane(samples.iter().map(|sample| (sample.time_ns, sample.cpu_ns)), profile.length_ns),
            row.thread(scene).map_or_else(|| row.name(scene).into(), |thread| profile.thread_title(thread)),
        ]
    });
    let spans = kinds().map(|kind| {
        vec![
            lane(of_kind(kind).map(|span| (span.time_ns, span.duration_ns)), profile.length_ns),
            format!("-- {}", kind.describe().1),
        ]
    });
    let axis = format!("0 s{:>79}", format!("{:.1} s", profile.length_ns as f64 / 1e9));
    out.extend(table(&[&axis, "on a CPU, from . to #"], threads.chain(spans)).bytes());
    if rows.len() > MOST_LANES {
        _ = writeln!(out, "{} quieter threads are left out; --thread chooses them", rows.len() - MOST_LANES);
    }
    for kind in kinds() {
        let mut longest: Vec<&Span> = of_kind(kind).collect();
        longest.sort_by_key(|span| !span.duration_ns);
        // A `System.gc()` is worth showing however brief.
        let asked = longest.iter().skip(LONGEST_SHOWN).find(|span| span.label.contains("System.gc"));
        _ = writeln!(out, "\nThe longest {}:", kind.describe().1);
        for span in longest.iter().take(LONGEST_SHOWN).chain(asked) {
            let what = format!(
                "{}  {}",
                profile.thread_title(&profile.threads[span.thread as usize]),
                span.description()
            );
            _ = writeln!(
                out,
                "{:>10} ms at {:.3} s  {}",
                millis(span.duration_ns),
                span.time_ns as f64 / 1e9,
                escape_controls(what.trim_end())
            );
            span.stack.iter().for_each(|stack| stack.push_text(CALLER_FRAMES, out));
        }
    }
}
