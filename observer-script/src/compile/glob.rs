//! Wildcards in probe points: `*` stays inside one dotted component, and `**` crosses them.
//!
//! Matching never backtracks, so its cost is at most the product of the two lengths.

pub fn matches(pattern: &str, name: &str) -> bool {
    if !pattern.contains('*') {
        return pattern == name;
    }
    let name = name.as_bytes();
    // Whether the pattern so far matches each prefix of the name.
    let mut matched = vec![false; name.len() + 1];
    matched[0] = true;
    let mut previous = 0;
    for wanted in pattern.bytes() {
        if wanted == b'*' {
            for (index, byte) in name.iter().enumerate() {
                matched[index + 1] |= matched[index] && (*byte != b'.' || previous == b'*');
            }
        } else {
            for (index, byte) in name.iter().enumerate().rev() {
                matched[index + 1] = matched[index] && *byte == wanted;
            }
            matched[0] = false;
            if !matched.contains(&true) {
                return false;
            }
        }
        previous = wanted;
    }
    matched[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_double_star_crosses_dots() {
        assert!(matches("hotspot.*", "hotspot.gc_end"));
        assert!(matches("*.gc_*end*", "hotspot.gc_end"));
        assert!(!matches("hotspot.*", "hotspot.jni.Throw"));
        assert!(matches("hotspot.**", "hotspot.jni.Throw"));
        assert!(matches("**.T*", "hotspot.jni.Throw"));
        assert!(!matches("**.T*", "hotspot.jni.Throw.return"));
        assert!(!matches("hotspot.*_begin", "hotspot.gc_end"));
    }
}
