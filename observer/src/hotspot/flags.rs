//! The JVM's `-XX` flags, with their current values, whatever set them.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::Vm;
use super::memory::{Address, Memory, PageCache};

/// A product build has about 1,300.
const MAX_FLAGS: u64 = 20_000;
const MAX_NAME_BYTES: usize = 128;

/// Where each flag's value is.
pub struct Flags(FxHashMap<String, Address>);

impl Flags {
    pub fn locate(vm: &Vm) -> Result<Self> {
        let class = if vm.has("JVMFlag::flags") { "JVMFlag" } else { "Flag" };
        let member = |name: &str| vm.offset(&[&format!("{class}::{name}")]);
        let cache = PageCache::new(&*vm.memory);
        let table: Address = cache.read(Address(member("flags")?))?;
        let count: u64 = cache.read(Address(member("numFlags")?))?;
        ensure!(count <= MAX_FLAGS, "the VM claims to have {count} flags");
        let (stride, name, value) = (vm.size(class)?, member("_name")?, member("_addr")?);
        let mut flags = FxHashMap::default();
        for flag in (0..count).map(|index| table.element(index, stride)) {
            let name: Address = cache.read(flag.plus(name))?;
            if !name.is_null() {
                flags.insert(cache.c_string(name, MAX_NAME_BYTES)?, cache.read(flag.plus(value))?);
            }
        }
        Ok(Self(flags))
    }

    pub fn exists(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `None` if this JDK has no such flag.
    pub fn get(&self, vm: &Vm, name: &str) -> Option<bool> {
        self.0.get(name).and_then(|address| vm.memory.read::<u8>(*address).ok()).map(|value| value != 0)
    }

    /// The value of a flag that is a size in bytes.
    pub fn size(&self, vm: &Vm, name: &str) -> Option<u64> {
        vm.memory.read(*self.0.get(name)?).ok()
    }

    /// The value of a flag that is a short string.
    pub(super) fn text(&self, vm: &Vm, name: &str) -> Option<String> {
        vm.memory.c_string(Address(self.size(vm, name)?), MAX_NAME_BYTES).ok()
    }

    pub fn is_on(&self, vm: &Vm, name: &str) -> bool {
        self.get(vm, name) == Some(true)
    }

    /// Whether the collector is generational ZGC, which is the only ZGC from JDK 24.
    pub fn has_coloured_pointers(&self, vm: &Vm) -> bool {
        self.is_on(vm, "UseZGC")
            && self
                .get(vm, "ZGenerational")
                .unwrap_or_else(|| vm.release().is_ok_and(|release| release >= 24))
    }

    pub fn collector(&self, vm: &Vm) -> &'static str {
        let collectors = [
            ("UseG1GC", "G1"),
            ("UseParallelGC", "Parallel"),
            ("UseZGC", "ZGC"),
            ("UseShenandoahGC", "Shenandoah"),
            ("UseConcMarkSweepGC", "CMS"),
            ("UseEpsilonGC", "Epsilon"),
        ];
        // JDK 8 falls back to Serial without setting its flag.
        collectors.into_iter().find(|(flag, _)| self.is_on(vm, flag)).map_or("Serial", |(_, name)| name)
    }

    /// This is safe only in a launched JVM that has not begun to initialise.
    pub fn set(&self, vm: &Vm, name: &str, value: bool) -> Result<()> {
        let address = self.0.get(name).with_context(|| format!("this JDK has no flag {name}"))?;
        vm.memory
            .write_all_at(&[value.into()], address.0)
            .with_context(|| format!("cannot set the flag {name}"))
    }
}
