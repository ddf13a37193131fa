//! The machine's two stacks. The compiler balances every push with a pop.

#[derive(Default)]
pub struct Longs(pub Vec<i64>);

impl Longs {
    #[inline]
    pub fn push(&mut self, value: impl Into<i64>) {
        self.0.push(value.into());
    }

    #[inline]
    pub fn pop(&mut self) -> i64 {
        debug_assert!(!self.0.is_empty());
        self.0.pop().unwrap_or_default()
    }
}

/// Strings that lie end to end in one buffer, so that only the topmost can grow.
#[derive(Default)]
pub struct Texts {
    pub bytes: Vec<u8>,
    pub starts: Vec<usize>,
}

impl Texts {
    #[inline]
    pub fn open(&mut self) {
        self.starts.push(self.bytes.len());
    }

    #[inline]
    pub fn append(&mut self, text: &[u8]) {
        self.bytes.extend_from_slice(text);
    }

    /// Makes the topmost string part of the one below, and returns where it starts.
    #[inline]
    pub fn merge(&mut self) -> usize {
        debug_assert!(!self.starts.is_empty());
        self.starts.pop().unwrap_or_default()
    }

    #[inline]
    pub fn top(&self) -> &[u8] {
        &self.bytes[self.starts.last().copied().unwrap_or_default()..]
    }

    /// The topmost `N` strings, in the order in which they were pushed.
    #[inline]
    pub fn last<const N: usize>(&self) -> [&[u8]; N] {
        let starts = &self.starts[self.starts.len() - N..];
        std::array::from_fn(|n| {
            &self.bytes[starts[n]..starts.get(n + 1).copied().unwrap_or(self.bytes.len())]
        })
    }

    #[inline]
    pub fn pop(&mut self, count: usize) {
        for _ in 0..count {
            let start = self.merge();
            self.bytes.truncate(start);
        }
    }
}
