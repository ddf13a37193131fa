//! The kernel's table of specs. JVMs share the entries that they have in common, and free the rest as they go.

use std::rc::Rc;

use anyhow::{Context, Result};
use aya::maps::{Array, MapData};
use observer_ebpf::spec::{MAX_SPECS, Spec};
use rustc_hash::FxHashMap;

/// The entry may be given to another spec once the last clone has been dropped.
pub type SpecId = Rc<u16>;

pub struct Specs {
    table: Array<MapData, [u8; size_of::<Spec>()]>,
    ids: FxHashMap<Spec, SpecId>,
    free: Vec<u16>,
}

impl Specs {
    pub fn new(table: Array<MapData, [u8; size_of::<Spec>()]>) -> Self {
        Self { table, ids: FxHashMap::default(), free: (0..MAX_SPECS as u16).rev().collect() }
    }

    pub fn id(&mut self, spec: &Spec) -> Result<SpecId> {
        if let Some(known) = self.ids.get(spec) {
            return Ok(known.clone());
        }
        let id = (self.free.pop()).with_context(|| {
            format!("at most {MAX_SPECS} distinct probe sites can be traced at once; select fewer probes")
        })?;
        self.table.set(id.into(), bytemuck::cast::<_, [u8; size_of::<Spec>()]>(*spec), 0)?;
        Ok(self.ids.entry(*spec).or_insert(Rc::new(id)).clone())
    }

    /// A link that is still closing does no harm: its JVM's instance is no longer live.
    pub fn free_unused(&mut self) {
        self.free.extend(self.ids.extract_if(|_, id| Rc::strong_count(id) == 1).map(|(_, id)| *id));
    }
}
