//! The page: one HTML file, with the profile inside it. All that came from a JVM is in its packed data, so none of that
//! can be taken for markup.

mod call_trees;
mod columns;
mod details;
pub mod document;
mod facts;
mod sets;

use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use self::sets::SampleSet;
use crate::model::{Mode, Profile, Projection};
use crate::request::Request;
use crate::views::findings;

pub fn push(mut profile: Profile, request: &Request, out: &mut Vec<u8>) -> Result<()> {
    let findings = findings(&Projection::new(&profile, Mode::User));
    let mut others = std::mem::take(&mut profile.others);
    // The profile of time has the most to say of the threads and their stacks.
    if let Some(time) = others.iter_mut().find(|other| other.measure.is_time()) {
        std::mem::swap(&mut profile, time);
    }
    let mut sets = Vec::from_iter(others.iter().map(|other| SampleSet::merge(other, &mut profile)));
    sets.push(SampleSet::of_main(&profile));
    sets.sort_by_key(|set| set.profile.measure as u8);
    let facts = serde_json::to_vec(&facts::facts(&profile, &sets, findings, request)?)?;
    // A quarter smaller than the fastest level, and a browser takes time for each byte of the page.
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::new(2));
    packed.write_all(&(facts.len() as u32).to_le_bytes())?;
    packed.write_all(&facts)?;
    packed.write_all(&[0; 3][..facts.len().next_multiple_of(4) - facts.len()])?;
    for column in columns::of_frames(&profile).into_iter().chain(sets.iter().flat_map(columns::of_set)) {
        packed.write_all(bytemuck::cast_slice(&Vec::from_iter(column.map(u32::to_le))))?;
    }
    out.extend(document::report(&packed.finish()?).bytes());
    Ok(())
}
