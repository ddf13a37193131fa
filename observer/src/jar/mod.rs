//! `jvmscope instrument`: copies an archive, with [dormant hooks](observer_agent::rewrite::dormant) in its classes.
//!
//! It reads the archive twice. The first pass learns the class hierarchy, and which nested jars have anything to hook.

mod archive;
mod classes;
mod copy;
mod report;
mod survey;

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};

use anyhow::Result;
use observer_agent::rewrite::SkipReason;
use observer_agent::selection::{Patterns, Selection};
use observer_events::event::decode_name;

pub use self::report::Report;

pub struct Request {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub drop_signature: bool,
}

/// The patterns as class files spell names.
fn patterns(texts: &[String]) -> Patterns {
    Patterns::new(texts.iter().map(|text| simd_cesu8::mutf8::encode(text)))
}

pub fn instrument(input: &File, output: &mut File, request: &Request) -> Result<Report> {
    let selection = Selection { include: patterns(&request.include), exclude: patterns(&request.exclude) };
    let mut archive = archive::open(BufReader::new(input))?;
    let survey = survey::Survey::of(&mut archive, &selection, request)?;
    let mut report = Report::new(&request.include);
    for method in &survey.references {
        report.skip(SkipReason::MethodReference, decode_name(method, Some(method.len())).to_string());
    }
    let mut copier = copy::Copier {
        selection: &selection,
        survey: &survey,
        drop_signature: request.drop_signature,
        report: &mut report,
    };
    copier.copy(archive, BufWriter::new(output), "")?.flush()?;
    report.ensure_hooks(survey.class_names())?;
    Ok(report)
}
