//! `--function`: which functions a name means.

use anyhow::{Result, bail};
use observer_events::suggest::nearest;
use wildmatch::WildMatch;

use super::context::Context;
use crate::model::generated;
use crate::model::names::{KERNEL_SUFFIX, library_suffix, title};

const MOST_SUBJECTS: usize = 10;

/// Gives the functions that `--function` names, heaviest first. Without that option, it gives the heaviest that `suits`.
pub fn choose(context: &Context<'_>, suits: impl Fn(u32) -> bool) -> Result<Vec<u32>> {
    let (symbols, name) = (&context.profile.symbols, &context.request.function);
    let mut weights = vec![0u64; symbols.functions.len()];
    for (entry, totals) in context.projection.entries.iter().zip(context.projection.totals()) {
        if let Some(function) = entry.function {
            weights[function as usize] =
                weights[function as usize].saturating_add(context.weight(totals.own));
        }
    }
    // A class is no subject, so its amount counts for the function that allocates, waits or throws.
    if !context.profile.measure.is_time() {
        weights.fill(0);
        context.projection.for_each_stack(|sample, stack| {
            if let Some(function) =
                context.projection.innermost_function(stack).and_then(|entry| context.entry(entry).function)
            {
                weights[function as usize] =
                    weights[function as usize].saturating_add(context.weight(sample.cost));
            }
        });
    }
    let mut all = Vec::from_iter(1..symbols.functions.len() as u32);
    all.sort_by_key(|function| !weights[*function as usize]);
    let Some(name) = name else {
        return Ok(all.into_iter().filter(|function| suits(*function)).take(1).collect());
    };

    let plain = |text: &str| text.trim().replace("::", ".").replace('/', ".");
    let wanted = plain(&generated::stable(name));
    // A name is compared without its library and with it, and has its parameters only if the wanted name does.
    let comparable = |function: &u32| {
        let names = symbols.names(*function);
        let whole = title(names);
        let (name, library) = match whole.strip_suffix(KERNEL_SUFFIX) {
            Some(name) => (name, KERNEL_SUFFIX.into()),
            None => (whole.as_str(), library_suffix(names)),
        };
        let name = if wanted.contains('(') { name } else { name.split('(').next().unwrap_or(name) };
        [plain(name), plain(&format!("{name}{library}"))]
    };
    let names = Vec::from_iter(all.iter().map(comparable));
    // The whole name is tried first, and then its end.
    for pattern in
        [wanted.clone(), format!("*.{wanted}"), format!("*${wanted}")].map(|pattern| WildMatch::new(&pattern))
    {
        let is_meant = |[bare, placed]: &[String; 2]| {
            pattern.matches(bare) || wanted.ends_with(']') && pattern.matches(placed)
        };
        let matching = all.iter().zip(&names).filter(|(_, names)| is_meant(names));
        let found = Vec::from_iter(matching.map(|(function, _)| *function));
        if found.len() > MOST_SUBJECTS {
            observer_events::notice::say(format_args!(
                "{} functions match; these are the heaviest {MOST_SUBJECTS}",
                found.len()
            ));
        }
        if !found.is_empty() {
            return Ok(found.into_iter().take(MOST_SUBJECTS).collect());
        }
    }
    let bare = Vec::from_iter(names.into_iter().map(|[bare, _]| bare));
    let parts = wanted.split('.').count();
    let ends = bare.iter().filter_map(|name| Some(&name[name.rmatch_indices('.').nth(parts - 1)?.0 + 1..]));
    let hint = nearest(&wanted, bare.iter().map(String::as_str))
        .or_else(|| nearest(&wanted, ends))
        .map(|near| format!("did you mean {near}? "))
        .unwrap_or_default();
    bail!("no sample has a function called {name}; {hint}--view functions lists them")
}
