//! A comparison as one HTML file. All that came from a JVM is in its packed data, which `diff/data.js` reads.

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::json;

use super::comparison::Comparison;
use super::summary::{NO_FINDINGS, Summary};
use crate::cost::Unit;
use crate::model::StackId;
use crate::page::document;

/// The flame graph leaves out the lightest frames past this many. Their callers keep their widths.
const MAX_FRAMES: usize = 200_000;

pub fn push(comparison: &Comparison<'_>, out: &mut Vec<u8>) -> Result<()> {
    let Comparison { stacks, values, functions, measure, .. } = comparison;
    let [before, after] = [0, 1]
        .map(|side| stacks.total_weights((0..).zip(values.iter().map(|values| values[side].round() as u64))));
    // Among equals the earlier stays, so a kept frame's caller is kept too.
    let mut kept = Vec::from_iter(0..stacks.count() as StackId);
    kept.sort_by_key(|stack| !before[*stack as usize].saturating_add(after[*stack as usize]));
    kept.truncate(MAX_FRAMES);
    kept.sort_unstable();
    let nodes = kept.iter().map(|stack| {
        let parent = kept.partition_point(|other| *other < stacks.parent(*stack));
        (parent, stacks.frame(*stack), before[*stack as usize], after[*stack as usize])
    });
    let (summary, unit) = (Summary::new(comparison), measure.unit());
    let data = json!({
        "introduction": summary.introduction(),
        "basis": summary.basis(),
        "noFindings": NO_FINDINGS,
        "summary": summary,
        "unit": unit.label(),
        "divisor": if unit == Unit::Exceptions { 1.0 } else { 1e6 },
        "names": Vec::from_iter(functions.iter().map(|function| &function.name)),
        "nodes": Vec::from_iter(nodes),
    });
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::default());
    std::io::Write::write_all(&mut packed, &serde_json::to_vec(&data)?)?;
    out.extend(document::diff(&packed.finish()?).bytes());
    Ok(())
}
