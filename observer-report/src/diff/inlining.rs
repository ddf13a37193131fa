//! Which functions can trade samples from one run to the next.
//!
//! Each JVM inlines differently, and a sample in compiled code counts for the nearest position that the compiler recorded.
//! So time moves among the methods of one compilation, and between those and the compilations that they call.

use observer_events::event::stack::FrameKind;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Projection, ShownStack};

/// A compilation that has less of a function's samples in a run has too few to trade.
const LEAST_PERCENT: u64 = 5;

/// For each function that has samples in Java code, the methods in whose compilations it ran, and those that called them.
#[derive(Default)]
pub struct Neighbours(FxHashMap<u32, [FxHashSet<u32>; 2]>);

impl Neighbours {
    /// `positions` has the function of each of the projection's entries.
    pub fn add_run(&mut self, projection: &Projection<'_>, positions: &[u32]) {
        let mut counts = FxHashMap::<(u32, usize), FxHashMap<u32, u64>>::default();
        projection.for_each_stack(|sample, stack| {
            let Some(innermost) = stack.entries.last().filter(|_| !stack.ends_in_group) else { return };
            for (level, host) in compiled_apart(stack, projection).take(2).enumerate() {
                let hosts = counts.entry((positions[*innermost as usize], level)).or_default();
                *hosts.entry(positions[host as usize]).or_default() += sample.cost.count;
            }
        });
        for ((function, level), hosts) in counts {
            let all: u64 = hosts.values().sum();
            let common = hosts.into_iter().filter(|(_, count)| count * 100 >= all * LEAST_PERCENT);
            self.0.entry(function).or_default()[level].extend(common.map(|(host, _)| host));
        }
    }

    /// Whether the function has samples in Java code.
    pub fn has(&self, function: usize) -> bool {
        self.0.contains_key(&(function as u32))
    }

    pub fn can_trade(&self, first: usize, second: usize) -> bool {
        let [Some([hosts, callers]), Some([other_hosts, other_callers])] =
            [first, second].map(|at| self.0.get(&(at as u32)))
        else {
            return false;
        };
        !hosts.is_disjoint(other_hosts)
            || !hosts.is_disjoint(other_callers)
            || !callers.is_disjoint(other_hosts)
    }
}

/// The entries of a stack's Java frames that were not inlined, innermost first.
fn compiled_apart(stack: &ShownStack, projection: &Projection<'_>) -> impl Iterator<Item = u32> {
    stack.frames.iter().rev().filter_map(|(frame, _)| {
        let (entry, kind) = projection.frames[*frame as usize];
        let is_inlined = projection.profile.symbols.frames[*frame as usize].kind == FrameKind::Inlined;
        entry.filter(|_| kind.is_java() && !is_inlined)
    })
}
