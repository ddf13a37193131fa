//! What only recorded calls have: exact totals for each method, and trees with waits and flags.

use std::rc::Rc;

use observer_events::event::Method;
use rustc_hash::FxHashMap;

use crate::calltree::{Aggregate, Call, Flags, Tree, Unhooked};
use crate::cost::Cost;

/// Further methods share a row.
const MAX_METHODS: usize = 1 << 20;
const KEPT_TREES: usize = 100;

/// What was spent in a function, or at a line or an instruction.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub own: Cost,
    /// Recursion counts once.
    pub total: Cost,
}

pub struct SlowCall {
    pub thread: u32,
    pub began_unix_ns: u64,
    /// Its root is the node after the top.
    pub tree: Tree,
}

#[derive(Default)]
pub struct CallTotals {
    /// They are counted call by call, so no pruning touches them.
    pub methods: FxHashMap<Rc<Method>, (Totals, [f64; 2])>,
    /// For each of the profile's `method_totals`, the sums of the squares of its calls' self times: elapsed and CPU.
    pub own_squares: Vec<[f64; 2]>,
    pub merged: Option<Aggregate>,
    /// The slowest comes first.
    pub slowest: Vec<SlowCall>,
    /// The flags of all calls together.
    pub flags: Flags,
    /// The number of probe hits inside calls.
    pub hits: u64,
    pub unhooked: Unhooked,
}

impl CallTotals {
    #[inline]
    pub fn add_to_method(&mut self, call: &Call<'_>) {
        let has_row = self.methods.len() < MAX_METHODS || self.methods.contains_key(call.method);
        let method = if has_row {
            call.method.clone()
        } else {
            Method::new(["", "<other methods>", ""].map(Rc::from), true)
        };
        let (totals, squares) = self.methods.entry(method).or_default();
        totals.total.add(if call.recursive { call.cost.count_only() } else { call.cost });
        let own = call.cost.less(call.callees);
        totals.own.add(own);
        *squares = [squares[0] + (own.elapsed_ns as f64).powi(2), squares[1] + (own.cpu_ns as f64).powi(2)];
    }

    /// Takes an outermost call.
    pub fn keep_if_slow(&mut self, call: &Call<'_>, thread: u32, max_nodes: usize) {
        let rank =
            self.slowest.partition_point(|slow| slow.tree.nodes[1].cost.elapsed_ns >= call.cost.elapsed_ns);
        if let Some(root) = call.node.filter(|_| rank < KEPT_TREES) {
            let tree = call.tree.pruned_copy(root, max_nodes);
            self.slowest.insert(rank, SlowCall { thread, began_unix_ns: call.began.unix_ns, tree });
            self.slowest.truncate(KEPT_TREES);
        }
    }
}
