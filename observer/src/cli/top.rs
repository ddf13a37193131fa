//! `jvmscope top`.

use anyhow::{Result, bail};
use clap::Args;

use super::Job;
use crate::probe::Catalog;

#[derive(Args)]
pub struct TopArgs {}

/// An error is a wrong call.
pub fn understand(_args: TopArgs, _catalog: &Catalog) -> Result<Job<'_>> {
    bail!("not built yet")
}
