//! All stacks, as one prefix tree. A stack is the node of its innermost frame, and comes after its parent.
//!
//! Deep stacks mostly add long runs of nodes with one child each. A node in a run takes four bytes, since its parent is the
//! node before it. Only the first node of a run needs entries in the two maps.

use rustc_hash::FxHashMap;

pub type StackId = u32;

pub const MAX_STACKS: usize = 1 << 27;
const STARTS_RUN: u32 = 1 << 31;

pub struct Stacks {
    frames: Vec<u32>,
    parents: FxHashMap<StackId, StackId>,
    children: FxHashMap<(StackId, u32), StackId>,
}

impl Default for Stacks {
    fn default() -> Self {
        Self { frames: vec![0], parents: FxHashMap::default(), children: FxHashMap::default() }
    }
}

impl Stacks {
    /// The empty stack.
    pub const ROOT: StackId = 0;

    pub fn count(&self) -> usize {
        self.frames.len()
    }

    /// Finds the stack in which `parent` calls `frame`, or adds it.
    #[inline]
    pub fn child(&mut self, parent: StackId, frame: u32) -> StackId {
        match self.frames.get(parent as usize + 1) {
            Some(next) if *next == frame => {}
            None => self.frames.push(frame),
            Some(_) => {
                return *self.children.entry((parent, frame)).or_insert_with(|| {
                    let stack = self.frames.len() as StackId;
                    self.frames.push(frame | STARTS_RUN);
                    self.parents.insert(stack, parent);
                    stack
                });
            }
        }
        parent + 1
    }

    /// Takes the frames outermost first.
    pub fn add(&mut self, frames: impl IntoIterator<Item = u32>) -> StackId {
        frames.into_iter().fold(Self::ROOT, |stack, frame| self.child(stack, frame))
    }

    pub fn frame(&self, stack: StackId) -> u32 {
        self.frames[stack as usize] & !STARTS_RUN
    }

    #[inline]
    pub fn parent(&self, stack: StackId) -> StackId {
        if self.frames[stack as usize] & STARTS_RUN == 0 {
            stack.saturating_sub(1)
        } else {
            self.parents[&stack]
        }
    }

    /// Gives the frames innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = u32> {
        let path = std::iter::successors(Some(stack), |stack| Some(self.parent(*stack)));
        path.take_while(|stack| *stack != Self::ROOT).map(|stack| self.frame(stack))
    }

    /// Sums, for each stack, its own weight and those of all that it calls.
    pub fn total_weights(&self, own: impl Iterator<Item = (StackId, u64)>) -> Vec<u64> {
        let mut totals = vec![0u64; self.count()];
        for (stack, weight) in own {
            totals[stack as usize] = totals[stack as usize].saturating_add(weight);
        }
        for stack in (1..self.count()).rev() {
            let parent = self.parent(stack as StackId) as usize;
            totals[parent] = totals[parent].saturating_add(totals[stack]);
        }
        totals
    }

    /// Keeps the `limit` heaviest stacks, of more than that. Returns for each old stack the new id of its nearest kept caller.
    pub fn prune(&mut self, total_weights: &[u64], limit: usize) -> Vec<StackId> {
        // Among equals the earlier stays, so a kept stack's parent is kept too.
        let rank = |stack: StackId| (!total_weights[stack as usize], stack);
        let all = 0..self.count() as StackId;
        let last_kept =
            rank(*Vec::from_iter(all.clone()).select_nth_unstable_by_key(limit, |stack| rank(*stack)).1);
        let (old, mut new_ids) = (std::mem::take(self), vec![Self::ROOT]);
        for stack in all.skip(1) {
            let parent = new_ids[old.parent(stack) as usize];
            new_ids.push(if rank(stack) <= last_kept {
                self.child(parent, old.frame(stack))
            } else {
                parent
            });
        }
        new_ids
    }
}
