//! Suggests corrections for a pattern that matches nothing.

const MAX_SUGGESTIONS: usize = 3;
const MAX_EDIT_DISTANCE: usize = 3;

/// `names` are dotted class names, and dotted class names followed by a method name.
pub fn suggestions<'a>(pattern: &str, names: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let dotted = pattern.trim().replace("::", ".").replace('/', ".").to_lowercase();
    let whole = dotted.trim_matches(['*', '.']);
    // If the whole pattern is near no name, its class is tried alone, and then its last part.
    let (class, last) = whole.rsplit_once('.').unwrap_or_default();
    let mut stems = [whole, class, last].into_iter().filter(|stem| !stem.is_empty());
    stems
        .find_map(|stem| Some(nearest(stem, names.clone())).filter(|near| !near.is_empty()))
        .unwrap_or_default()
}

fn nearest<'a>(stem: &str, names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let (dots, allowed) = (stem.matches('.').count(), (stem.len() / 4).clamp(1, MAX_EDIT_DISTANCE));
    let distance = |text: &str| {
        (text.len().abs_diff(stem.len()) <= allowed)
            .then(|| strsim::osa_distance(stem, &text.to_lowercase()))
            .filter(|distance| *distance <= allowed)
    };
    let mut near = Vec::new();
    for name in names {
        let tail = name.rmatch_indices('.').nth(dots).map_or(name, |(at, _)| &name[at + 1..]);
        let package = name.match_indices('.').nth(dots).map(|(at, _)| &name[..at]);
        near.extend(distance(tail).map(|distance| (distance, name.to_owned())));
        near.extend(package.and_then(|package| Some((distance(package)?, format!("{package}.*")))));
    }
    near.sort();
    near.dedup();
    near.into_iter().take(MAX_SUGGESTIONS).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typos_and_missing_packages_are_recognised() {
        let names = ["com.acme.Shop", "com.acme.Db", "com.acme.Db.query", "java.lang.String"];
        let first = |pattern| suggestions(pattern, names.into_iter()).into_iter().next().unwrap_or_default();
        assert_eq!(first("com.acne.*"), "com.acme.*");
        assert_eq!(first("com/acme"), "com.acme.*");
        assert_eq!(first("shop"), "com.acme.Shop");
        assert_eq!(first("org.other.Shop"), "com.acme.Shop");
        assert_eq!(first("Shop::buy"), "com.acme.Shop");
        assert_eq!(first("com.acme.Db::qeury"), "com.acme.Db.query");
        assert_eq!(first("banana.*"), "");
    }
}
