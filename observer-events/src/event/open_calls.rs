//! A thread's open calls, for a consumer of the stream.
//!
//! The stream has already repaired unbalanced entries and returns, so a consumer only follows [`Event::depth`]. A call
//! whose entry was lost counts towards the depth, but has no item.
//!
//! [`Event::depth`]: super::Event::depth

pub struct OpenCalls<T> {
    depth: u32,
    /// Outermost first, each with its depth.
    calls: Vec<(u32, T)>,
}

impl<T> Default for OpenCalls<T> {
    fn default() -> Self {
        Self { depth: 0, calls: Vec::new() }
    }
}

impl<T> OpenCalls<T> {
    /// The number of open calls, including those whose entries were lost.
    #[inline]
    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// The calls whose entries were seen, outermost first, each with its depth.
    pub fn seen(&self) -> &[(u32, T)] {
        &self.calls
    }

    #[inline(always)]
    pub fn push(&mut self, call: T) {
        self.calls.push((self.depth, call));
        self.depth += 1;
    }

    /// Closes the innermost call. Returns `None` if its entry was lost, or if no call is open.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        self.depth = self.depth.checked_sub(1)?;
        self.calls.pop_if(|(depth, _)| *depth == self.depth).map(|(_, call)| call)
    }

    /// Drops the calls at `depth` and deeper, or opens calls with lost entries up to `depth`.
    pub fn set_depth(&mut self, depth: u32) {
        self.calls.truncate(self.calls.partition_point(|(own, _)| *own < depth));
        self.depth = depth;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_with_lost_entries_count_towards_the_depth() {
        let mut calls = OpenCalls::default();
        calls.push('a');
        calls.set_depth(2);
        calls.push('c');
        calls.push('d');
        calls.set_depth(3);
        assert_eq!(calls.seen(), [(0, 'a'), (2, 'c')]);
        assert_eq!([(); 4].map(|()| calls.pop()), [Some('c'), None, Some('a'), None]);
        assert_eq!(calls.depth(), 0);
    }
}
