//! `jvmscope ps`.

use anyhow::{Result, bail};
use clap::Args;

use super::Job;
use crate::probe::Catalog;

#[derive(Args)]
pub struct PsArgs {}

/// An error is a wrong call.
pub fn understand(_args: PsArgs, _catalog: &Catalog) -> Result<Job<'_>> {
    bail!("not built yet")
}
