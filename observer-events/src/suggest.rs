//! "Did you mean": a suggestion is made only where a typo could explain the difference.

/// Returns the candidate nearest to `word`, ignoring case. A tie goes to the candidate closest in length.
///
/// A candidate is near when a third of the word's letters or fewer differ, or when the word is the
/// candidate's last dotted component.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .filter_map(|candidate| Some((typos(&word, &candidate.to_lowercase())?, candidate)))
        .min_by_key(|(typos, candidate)| (*typos, candidate.len().abs_diff(word.len())))
        .map(|(_, candidate)| candidate)
}

fn typos(word: &str, candidate: &str) -> Option<usize> {
    let within_a_third = |word: &str, candidate: &str| {
        let distance = strsim::osa_distance(word, candidate);
        (distance <= (word.chars().count() / 3).max(1)).then_some(distance)
    };
    match (word.rsplit_once('.'), candidate.rsplit_once('.')) {
        // A shared prefix such as `hotspot.` must not make every name look near.
        (Some((prefix, word)), Some((other, candidate))) if prefix == other => {
            within_a_third(word, candidate)
        }
        (None, Some((_, last))) => within_a_third(word, last).or_else(|| within_a_third(word, candidate)),
        _ => within_a_third(word, candidate),
    }
}

/// Returns the `count` candidates that are most like `word`, however far they are. One that contains it comes first.
pub fn by_distance<'a>(word: &str, candidates: impl Iterator<Item = &'a str>, count: usize) -> Vec<&'a str> {
    let (word, mut candidates) = (word.to_lowercase(), Vec::from_iter(candidates));
    candidates.sort_by_cached_key(|candidate| {
        let candidate = candidate.to_lowercase();
        (!candidate.contains(&word), strsim::osa_distance(&word, &candidate))
    });
    candidates.dedup();
    candidates.truncate(count);
    candidates
}

/// Gives a question that ends in a space, or nothing if no candidate is near.
pub fn did_you_mean<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|near| format!("did you mean `{near}`? ")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_near_words_are_suggested() {
        let names = ["gc", "method", "hotspot.gc_begin", "hotspot.gc_end", "hotspot.method_entry"];
        assert_eq!(nearest("mehtod", names), Some("method"));
        assert_eq!(nearest("GC", names), Some("gc"));
        assert_eq!(nearest("hotspot.method_enter", names), Some("hotspot.method_entry"));
        assert_eq!(nearest("hotpsot.gc_end", names), Some("hotspot.gc_end"));
        assert_eq!(nearest("gc_begin", names), Some("hotspot.gc_begin"));
        assert_eq!(nearest("hotspot.friend", names), None);
        assert_eq!(nearest("banana", names), None);
    }
}
