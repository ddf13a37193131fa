//! The settings that every agent of a run shares.

use std::sync::Arc;

use anyhow::{Result, ensure};
use observer_agent::control::{AgentConfig, MAX_CONFIG_BYTES};
use observer_agent::pool::BLOCK_WORDS;
use observer_agent::selection::split_alias;
use observer_events::event::Method;
use observer_events::stream::{Filter, Patterns};

use super::memory::Pools;
use super::timebase;

pub struct AgentSettings {
    pub(super) config: AgentConfig,
    pub(super) include: Vec<String>,
    pub(super) is_implied: bool,
    pub(super) values: Vec<String>,
    exclude: Vec<String>,
    included: Patterns,
    /// The roots, and the methods of a script's probes.
    named: Patterns,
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
            values: filter.values.clone(),
            exclude: filter.exclude.clone(),
            included: Patterns::new(&filter.include),
            named: Patterns::new(filter.roots.iter().chain(&filter.probed)),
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
        AgentConfig { keeps_archive, method_data_offset, ..self.config }.encode(
            &encoded(&self.include),
            &encoded(&self.exclude),
            &encoded(&self.values),
        )
    }

    /// Whether the user asked for this very method, so that it stays hooked whatever it costs.
    pub fn names(&self, method: &Method) -> bool {
        let mut names = method
            .aliases
            .iter()
            .map(|alias| split_alias(alias.as_bytes()))
            .chain([(method.class.as_bytes(), None)]);
        names.any(|(class, renamed)| self.included.names(class, renamed.unwrap_or(method.name.as_bytes())))
            || method.matches(&self.named)
    }

    pub fn samples_stacks(&self) -> bool {
        self.config.samples_stacks
    }

    pub(super) fn may_select_jdk(&self) -> bool {
        self.included.reaches_jdk()
    }
}
