//! The settings that every agent of a run shares.

use std::sync::Arc;

use anyhow::{Result, ensure};
use observer_agent::control::{AgentConfig, MAX_CONFIG_BYTES};
use observer_agent::pool::BLOCK_WORDS;
use observer_events::event::Method;
use observer_events::stream::{Filter, Patterns};

use super::memory::Pools;
use super::timebase;

pub struct AgentSettings {
    pub(super) config: AgentConfig,
    pub(super) include: Vec<String>,
    pub(super) is_implied: bool,
    exclude: Vec<String>,
    included: Patterns,
    roots: Patterns,
    /// The overhead budget, as a share of one core.
    pub(super) share: Option<f64>,
    pub pools: Arc<Pools>,
}

impl AgentSettings {
    /// The pool is twice the size of the ring buffer.
    pub fn new(config: AgentConfig, ring_bytes: u32, filter: &Filter, share: Option<f64>) -> Result<Self> {
        let settings = Self {
            config: AgentConfig {
                blocks: ring_bytes / (BLOCK_WORDS * 8) as u32 * 2,
                uses_tsc: timebase::is_tsc_reliable(),
                may_sample: share.is_some() && !config.pauses,
                budget_lifted: share.is_none() && !config.pauses,
                ..config
            },
            include: filter.include.clone(),
            is_implied: filter.is_implied,
            exclude: filter.exclude.clone(),
            included: Patterns::new(&filter.include),
            roots: Patterns::new(&filter.roots),
            share,
            pools: Arc::default(),
        };
        ensure!(
            settings.message(false, 0).len() <= MAX_CONFIG_BYTES,
            "--instrument takes at most {MAX_CONFIG_BYTES} bytes of patterns"
        );
        Ok(settings)
    }

    pub(super) fn message(&self, keeps_archive: bool, method_data_offset: u16) -> Vec<u8> {
        let encoded = |patterns: &[String]| {
            Vec::from_iter(patterns.iter().map(|pattern| simd_cesu8::mutf8::encode(pattern).into_owned()))
        };
        AgentConfig { keeps_archive, method_data_offset, ..self.config }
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
