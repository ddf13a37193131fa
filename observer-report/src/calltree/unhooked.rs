//! The methods that the overhead budget has unhooked, whose counts and times stop there.

use std::rc::Rc;

use observer_events::event::Method;
use rustc_hash::FxHashSet;

use super::tree::Flags;

/// The agent can hook no more methods than this.
const MAX_METHODS: usize = 1 << 20;

#[derive(Clone, Default)]
pub struct Unhooked(FxHashSet<[Rc<str>; 3]>);

impl Unhooked {
    pub fn add(&mut self, method: &Method) {
        if self.0.len() < MAX_METHODS {
            self.0.insert(method.names());
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes a class, a name and a signature.
    pub fn has(&self, names: &[Rc<str>; 3]) -> bool {
        self.0.contains(names)
    }

    pub fn flags_of(&self, method: &Method) -> Flags {
        if !self.0.is_empty() && self.has(&method.names()) { Flags::UNHOOKED } else { Flags::empty() }
    }
}
