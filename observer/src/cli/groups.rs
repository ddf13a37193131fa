//! `--events`: from the names of groups to a plan.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use observer_events::probe::{Alias, Catalog, Plan, Requirement};
use observer_events::suggest::did_you_mean;

pub const DEFAULT: [&str; 4] = ["method", "gc", "monitor", "thread"];
pub const DEFAULT_WITH_WAITS: [&str; 5] = ["method", "gc", "monitor", "thread", "wait"];

pub struct Groups<'a> {
    pub names: Vec<&'a str>,
    pub requirement: Requirement,
}

impl<'a> Groups<'a> {
    pub fn choose(catalog: &Catalog, named: &'a [String], default: &[&'a str]) -> Result<Self> {
        if named.is_empty() {
            return Ok(Self { names: default.into(), requirement: Requirement::Default });
        }
        let names: Vec<_> =
            named.iter().map(|group| group.trim()).filter(|group| !group.is_empty()).collect();
        let known: BTreeSet<_> = catalog.aliases.iter().map(|alias| alias.group.as_str()).collect();
        if let Some(unknown) =
            names.iter().find(|group| !known.contains(*group)).or(names.is_empty().then_some(&""))
        {
            let hint = did_you_mean(unknown, known.iter().copied());
            bail!(
                "there is no event group `{unknown}`; {hint}the groups are {}",
                Vec::from_iter(known).join(", ")
            );
        }
        Ok(Self { names, requirement: Requirement::Group })
    }

    /// Plans every field of every probe in the groups, and returns the aliases by probe id.
    pub fn plan<'c>(&self, catalog: &'c Catalog, frames: u16) -> Result<(Plan, Vec<&'c Alias>)> {
        let aliases: Vec<_> =
            catalog.aliases.iter().filter(|alias| self.names.contains(&alias.group.as_str())).collect();
        let plan =
            Plan::of_aliases(aliases.iter().copied(), self.requirement, frames).context("too many probes")?;
        Ok((plan, aliases))
    }
}
