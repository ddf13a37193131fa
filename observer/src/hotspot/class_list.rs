//! The classes that a JVM has loaded, and their loaders.

use anyhow::{Result, ensure};

use super::heap::Heap;
use super::memory::{Address, Memory};
use super::{Flags, Vm};

/// This limits classes and loaders together, so that a list which changes as it is read cannot be followed for ever.
const MAX_STEPS: usize = 1 << 21;

impl Vm {
    /// Whether a `ClassLoaderData` is of the boot, platform or application loader, which unload only hidden classes.
    pub fn is_built_in_loader(&self, loader: Address) -> Result<bool> {
        let slot = loader.plus(self.offset(&["ClassLoaderData::_class_loader"])?);
        let handle: Address = self.memory.read(slot)?;
        if handle.is_null() {
            return Ok(true);
        }
        let heap = Heap::read(self, &Flags::locate(self)?)?;
        // JDK 8 has the object itself there.
        let class = heap.class(self, heap.root(self, if self.release()? > 8 { handle } else { slot })?)?;
        let name = self.symbol(self.field(class, "Klass::_name")?)?;
        Ok(["jdk/internal/loader/ClassLoaders$", "sun/misc/Launcher$"]
            .iter()
            .any(|outer| name.starts_with(outer)))
    }

    /// Visits each `InstanceKlass`. Fails on JDK 8, whose tables do not list a loader's classes.
    pub(super) fn for_each_class(&self, mut visit: impl FnMut(Address) -> Result<()>) -> Result<()> {
        let mut steps = 0..MAX_STEPS;
        let mut loader: Address = self.static_value(&["ClassLoaderDataGraph::_head"])?;
        while !loader.is_null() {
            let mut class: Address = self.field(loader, "ClassLoaderData::_klasses")?;
            while !class.is_null() && steps.next().is_some() {
                // The layout helper of an array class is negative.
                if self.field::<i32>(class, "Klass::_layout_helper")? > 0 {
                    visit(class)?;
                }
                class = self.field(class, "Klass::_next_link")?;
            }
            ensure!(steps.next().is_some(), "the JVM lists more than {MAX_STEPS} classes");
            loader = self.field(loader, "ClassLoaderData::_next")?;
        }
        Ok(())
    }
}
