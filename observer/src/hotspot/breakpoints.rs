//! The classes in which a debugger has breakpoints. The JVM clears a class's breakpoints when it redefines the class.

use std::rc::Rc;

use anyhow::Result;

use super::Vm;
use super::memory::Address;

impl Vm {
    /// Fails on JDK 8, whose tables do not list a loader's classes.
    pub fn classes_with_breakpoints(&self) -> Result<Vec<Rc<str>>> {
        let mut names = Vec::new();
        self.for_each_class(|class| {
            if !self.field::<Address>(class, "InstanceKlass::_breakpoints")?.is_null() {
                names.push(self.symbol(self.field(class, "Klass::_name")?)?);
            }
            Ok(())
        })?;
        Ok(names)
    }
}
