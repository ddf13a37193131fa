//! What every agent of a run is told.

use std::sync::Arc;

use anyhow::{Result, ensure};
use observer_agent::control::{MAX_ORDER_BYTES, Orders};
use observer_agent::pool::BLOCK_WORDS;
use observer_events::event::Method;
use observer_events::stream::{Filter, Patterns};

use super::memory::Pools;
use super::timebase;

pub struct Brief {
    pub(super) orders: Orders,
    pub(super) include: Vec<String>,
    exclude: Vec<String>,
    included: Patterns,
    roots: Patterns,
    /// The overhead budget.
    pub(super) share: Option<f64>,
    pub pools: Arc<Pools>,
}

impl Brief {
    /// The pool's size goes with the ring's.
    pub fn new(orders: Orders, ring_bytes: u32, filter: &Filter, share: Option<f64>) -> Result<Self> {
        let brief = Self {
            orders: Orders {
                blocks: ring_bytes / (BLOCK_WORDS * 8) as u32 * 2,
                reads_counter: timebase::trusts_counter(),
                may_sample: share.is_some() && !orders.pauses,
                ..orders
            },
            include: filter.include.clone(),
            exclude: filter.exclude.clone(),
            included: Patterns::new(&filter.include),
            roots: Patterns::new(&filter.roots),
            share,
            pools: Arc::default(),
        };
        ensure!(
            brief.message(false, 0).len() <= MAX_ORDER_BYTES,
            "--instrument takes at most {MAX_ORDER_BYTES} bytes of patterns"
        );
        Ok(brief)
    }

    pub(super) fn message(&self, keeps_archive: bool, profile_offset: u16) -> Vec<u8> {
        let encoded = |patterns: &[String]| {
            Vec::from_iter(patterns.iter().map(|pattern| simd_cesu8::mutf8::encode(pattern).into_owned()))
        };
        Orders { keeps_archive, profile_offset, ..self.orders }
            .encode(&encoded(&self.include), &encoded(&self.exclude))
    }

    /// Whether the user asked for this very method, so that it stays hooked whatever it costs.
    pub fn names(&self, method: &Method) -> bool {
        let (class, name) = (method.class.as_bytes(), method.name.as_bytes());
        self.included.names(class, name) || self.roots.matches(class, Some(name))
    }

    pub(super) fn may_select_jdk(&self) -> bool {
        self.included.reaches_jdk()
    }
}
