//! Finds the `Method` that a `jmethodID` stands for.

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Vm;
use super::memory::{Address, Memory};
use super::vm_structs::LAST_WITH_POINTER_IDS;

/// A class numbers its methods in 16 bits.
const MAX_METHODS: u64 = 1 << 16;

impl Vm {
    /// Leaves out the ids of methods that have been unloaded. From JDK 26 this reads every class, so ask for many at once.
    pub fn methods_by_id(&self, ids: &FxHashSet<u64>) -> Result<FxHashMap<u64, Address>> {
        if self.release()? <= LAST_WITH_POINTER_IDS {
            return Ok(ids
                .iter()
                .filter_map(|id| Some((*id, self.memory.read(Address(*id)).ok()?)))
                .collect());
        }
        let mut methods = FxHashMap::default();
        self.for_each_class(|class| {
            // A class may be unloaded while it is read.
            let _ = self.find_methods(class, ids, &mut methods);
            Ok(())
        })?;
        Ok(methods)
    }

    /// A class's table of ids begins with its length, and is indexed by each method's number.
    fn find_methods(
        &self,
        class: Address,
        ids: &FxHashSet<u64>,
        found: &mut FxHashMap<u64, Address>,
    ) -> Result<()> {
        let table: Address = self.field(class, "InstanceKlass::_methods_jmethod_ids")?;
        if table.is_null() {
            return Ok(());
        }
        let own_ids = self.words(table.plus(8), self.memory.read(table)?)?;
        if !own_ids.iter().any(|id| ids.contains(id)) {
            return Ok(());
        }
        let methods: Address = self.field(class, "InstanceKlass::_methods")?;
        let count: u32 = self.field(methods, "Array<int>::_length")?;
        for method in self.words(methods.plus(self.offset(&["Array<Method*>::_data"])?), count.into())? {
            let const_method = self.field(Address(method), "Method::_constMethod")?;
            let number: u16 = self.field(const_method, "ConstMethod::_method_idnum")?;
            if let Some(id) = own_ids.get(usize::from(number)).filter(|id| ids.contains(id)) {
                found.insert(*id, Address(method));
            }
        }
        Ok(())
    }

    fn words(&self, first: Address, count: u64) -> Result<Vec<u64>> {
        ensure!(count <= MAX_METHODS, "a class claims to have {count} methods");
        Ok(bytemuck::pod_collect_to_vec(&self.memory.bytes(first, 8 * count as usize)?))
    }
}
