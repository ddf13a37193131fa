//! The text trace.

/// A line such as `    31 main(26933):  -- gc_end`.
#[derive(Debug)]
pub struct Line<'a> {
    pub micros: u64,
    pub thread: &'a str,
    /// `tid`, or `pid/tid`.
    pub ids: &'a str,
    pub indent: usize,
    /// From the arrow on.
    pub event: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(line: &'a str) -> Option<Line<'a>> {
        let (micros, rest) = line.trim_start().split_once(' ')?;
        let (label, indented) = rest.split_once("):")?;
        let (thread, ids) = label.rsplit_once('(')?;
        let event = indented.trim_start_matches(' ');
        let line =
            Line { micros: micros.parse().ok()?, thread, ids, indent: indented.len() - event.len(), event };
        ["=> ", "<= ", "-- "].iter().any(|arrow| event.starts_with(arrow)).then_some(line)
    }
}
