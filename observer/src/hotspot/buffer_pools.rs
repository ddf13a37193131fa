//! Direct and mapped buffers, from the static fields that `BufferPoolMXBean` reads.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use observer_events::event::jvm::BufferPool;
use rustc_hash::FxHashMap;

use super::fields;
use super::memory::{Address, Memory};
use super::objects::{BootClass, Objects};

/// JDK 14 added a second kind of mapping, and a class for each.
const TWO_UNMAPPERS_SINCE: u32 = 14;

/// A class whose static fields are read again and again.
struct Statics {
    class: BootClass,
    offsets: FxHashMap<Rc<str>, u32>,
}

impl Statics {
    fn of(name: &'static str) -> Self {
        Self { class: BootClass::named(name), offsets: FxHashMap::default() }
    }

    /// Gives a way to find a field by any of its names. `None` if the class has not been loaded.
    fn locate(&mut self, objects: Objects<'_>) -> Result<Option<impl Fn(&[&str]) -> Result<Address>>> {
        let Some(class) = objects.boot_class_of_any_jdk(&self.class)? else { return Ok(None) };
        if self.offsets.is_empty() {
            self.offsets.extend(fields::declared(objects.vm, class, fields::Kind::Static)?);
        }
        let mirror = objects.mirror(class)?.address;
        let offsets = &self.offsets;
        Ok(Some(move |names: &[&str]| {
            let offset = names.iter().find_map(|name| offsets.get(*name));
            Ok(mirror.plus((*offset.with_context(|| format!("there is no field {names:?}"))?).into()))
        }))
    }
}

pub struct BufferPools {
    direct: Statics,
    mapped: Statics,
}

impl BufferPools {
    pub fn new(release: u32) -> Self {
        let unmapper = match release {
            TWO_UNMAPPERS_SINCE.. => "sun/nio/ch/FileChannelImpl$DefaultUnmapper",
            _ => "sun/nio/ch/FileChannelImpl$Unmapper",
        };
        Self { direct: Statics::of("java/nio/Bits"), mapped: Statics::of(unmapper) }
    }

    /// A pool that cannot be read is left out. Fails if a collection may have moved the fields meanwhile.
    pub fn read(&mut self, objects: Objects<'_>) -> Result<Vec<BufferPool>> {
        let before = objects.epoch()?;
        let pools = [self.read_direct(objects), self.read_mapped(objects)];
        ensure!(before.is_some() && before == objects.epoch()?, "a collection came during the reading");
        Ok(pools.into_iter().flatten().collect())
    }

    /// No buffer can exist before its pool's class has been loaded and initialised.
    fn read_direct(&mut self, objects: Objects<'_>) -> Result<BufferPool> {
        let empty = BufferPool { name: "direct", ..BufferPool::default() };
        let Some(field) = self.direct.locate(objects)? else { return Ok(empty) };
        let atomic = |names: &[&str]| match objects.referent(field(names)?)? {
            Some(atomic) => objects.value(&atomic, "value"),
            None => Ok(0),
        };
        let max = || {
            let memory = &objects.vm.memory;
            let is_set = memory.read::<u8>(field(&["MEMORY_LIMIT_SET", "memoryLimitSet"]).ok()?).ok()? != 0;
            memory.read(field(&["MAX_MEMORY", "maxMemory"]).ok()?).ok().filter(|_| is_set)
        };
        Ok(BufferPool {
            count: atomic(&["COUNT", "count"])?,
            used: atomic(&["RESERVED_MEMORY", "reservedMemory"])?,
            capacity: atomic(&["TOTAL_CAPACITY", "totalCapacity"])?,
            max: max(),
            ..empty
        })
    }

    fn read_mapped(&mut self, objects: Objects<'_>) -> Result<BufferPool> {
        let (empty, memory) = (BufferPool { name: "mapped", ..BufferPool::default() }, &objects.vm.memory);
        let Some(field) = self.mapped.locate(objects)? else { return Ok(empty) };
        Ok(BufferPool {
            count: memory.read::<u32>(field(&["count"])?)?.into(),
            used: memory.read(field(&["totalSize"])?)?,
            capacity: memory.read(field(&["totalCapacity"])?)?,
            ..empty
        })
    }
}
