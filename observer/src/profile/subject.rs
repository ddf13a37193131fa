//! `--function`: which functions a name means.

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use super::mode::Projection;
use super::model::title;
use crate::analysis::{Cost, Measure};
use crate::suggest::nearest;

const MOST_SUBJECTS: usize = 10;

/// Heaviest first. With no name, it is the heaviest that `suits`.
pub fn choose(
    projection: &Projection<'_>,
    name: Option<&str>,
    measure: Measure,
    suits: impl Fn(u32) -> bool,
) -> Result<Vec<u32>> {
    let profile = projection.profile;
    let mut costs = vec![Cost::default(); profile.functions.len()];
    for (entry, cost) in projection.entries.iter().zip(projection.own_costs()) {
        entry.function.into_iter().for_each(|function| costs[function as usize].add(cost));
    }
    let mut all = Vec::from_iter(1..profile.functions.len() as u32);
    all.sort_by_key(|function| !measure.of(costs[*function as usize]));
    let Some(name) = name else {
        return Ok(all.into_iter().filter(|function| suits(*function)).take(1).collect());
    };

    let is_namesake_meant = |function: &&u32| {
        let shown = &projection.titles[**function as usize];
        shown == name.trim() && *shown != title(profile.names(**function))
    };
    if let Some(function) = all.iter().find(is_namesake_meant) {
        return Ok(vec![*function]);
    }

    let plain = |text: &str| text.trim().replace("::", ".").replace('/', ".");
    let wanted = plain(name);
    let titles = Vec::from_iter(all.iter().map(|function| plain(&title(profile.names(*function)))));
    let bare = |title: &str| {
        if wanted.contains('(') {
            title.to_owned()
        } else {
            title.split('(').next().unwrap_or(title).trim_end_matches(" [kernel]").into()
        }
    };
    // The whole name, or failing that its end.
    for pattern in
        [wanted.clone(), format!("*.{wanted}"), format!("*${wanted}")].map(|pattern| WildMatch::new(&pattern))
    {
        let matching = all.iter().zip(&titles).filter(|(_, title)| pattern.matches(&bare(title)));
        let found = Vec::from_iter(matching.map(|(function, _)| *function));
        if found.len() > MOST_SUBJECTS {
            crate::notice::say(format_args!(
                "{} functions match; these are the heaviest {MOST_SUBJECTS}",
                found.len()
            ));
        }
        if !found.is_empty() {
            return Ok(found.into_iter().take(MOST_SUBJECTS).collect());
        }
    }
    let bare = Vec::from_iter(titles.iter().map(|title| bare(title)));
    let parts = wanted.split('.').count();
    let ends = bare.iter().filter_map(|name| Some(&name[name.rmatch_indices('.').nth(parts - 1)?.0 + 1..]));
    let hint = nearest(&wanted, bare.iter().map(String::as_str))
        .or_else(|| nearest(&wanted, ends))
        .map(|near| format!("did you mean {near}? "))
        .unwrap_or_default();
    bail!("no sample has a function called {name}; {hint}--view functions lists them")
}
