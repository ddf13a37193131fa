//! Tells which threads belong to one pool.

/// A pool's threads have one name, but for its last number. An earlier one tells pools apart, as in `pool-2-thread-7`.
pub fn pool_of(thread_name: &str) -> String {
    let is_digit = |character: char| character.is_ascii_digit();
    let (numbered, end) = thread_name.split_at(thread_name.rfind(is_digit).map_or(0, |at| at + 1));
    [numbered.trim_end_matches(is_digit), end].concat()
}
