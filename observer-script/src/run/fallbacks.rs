//! Decides whether to run a fallback handler, whose point follows a `!` point that only some JVMs may have.

use observer_events::event::Pid;
use observer_events::event::jvm::JvmInfo;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Fallbacks {
    /// The names of the probes that each running JVM lacks.
    absent: FxHashMap<Pid, Vec<String>>,
    /// The probes that every JVM so far has lacked, or `None` before the first JVM.
    always_absent: Option<Vec<String>>,
}

impl Fallbacks {
    pub fn jvm_began(&mut self, info: &JvmInfo) {
        let absent = &info.unavailable_probes;
        self.always_absent.get_or_insert_with(|| absent.clone()).retain(|name| absent.contains(name));
        self.absent.insert(info.pid, absent.clone());
    }

    pub fn jvm_ended(&mut self, pid: Pid) {
        self.absent.remove(&pid);
    }

    /// Whether all of `preferred` are absent. `begin`, `end` and timers have no JVM, and ask about all so far.
    #[cold]
    pub fn are_needed(&self, preferred: &[String], jvm: Option<Pid>) -> bool {
        let lacks_all = |absent: &Vec<String>| preferred.iter().all(|name| absent.contains(name));
        match jvm {
            Some(pid) => self.absent.get(&pid).is_some_and(lacks_all),
            None => self.always_absent.as_ref().is_none_or(lacks_all),
        }
    }
}
