//! Maps the line numbers that Kotlin gives inlined code back to the method's own source file.
//!
//! HotSpot keeps a class's `SourceDebugExtension` only for a debugger, so it is read from the class file.

use std::rc::Rc;
use std::sync::Arc;

use observer_events::event::stack::{Stack, StackElement};

use super::source_map::SourceMap;
use crate::expiring_cache::ExpiringCache;
use crate::hotspot::{Method, Vm};
use crate::target::{ClassPath, Process};

/// When a class is not found, the JVM's open files are listed again, at most this often.
const RESCAN_INTERVAL_NS: u64 = 1_000_000_000;

pub struct KotlinLines {
    process: Arc<Process>,
    /// Only a JVM that runs Kotlin has its jars read.
    class_path: Option<ClassPath>,
    scanned_ns: u64,
    /// By class. `None` is for a class that inlines nothing, or was not found.
    maps: ExpiringCache<Rc<str>, Option<Rc<SourceMap>>>,
}

impl KotlinLines {
    pub fn new(process: Arc<Process>) -> Self {
        Self { process, class_path: None, scanned_ns: 0, maps: ExpiringCache::new() }
    }

    pub fn map_method(&mut self, method: &mut Method, vm: &Vm, now_ns: u64) {
        if let Some(map) = self.map_of(&method.class, method.file.as_deref(), vm, now_ns) {
            method.map_lines(|line| map.own_line(line));
        }
    }

    pub fn map_stack(&mut self, stack: &mut Stack, vm: &Vm, now_ns: u64) {
        for frame in &mut stack.frames {
            if let StackElement::Java { frame, .. } = frame
                && let Some(map) = self.map_of(&frame.class, frame.file.as_deref(), vm, now_ns)
            {
                Rc::make_mut(frame).line = frame.line.and_then(|line| map.own_line(line));
            }
        }
    }

    fn map_of(&mut self, class: &Rc<str>, file: Option<&str>, vm: &Vm, now_ns: u64) -> Option<Rc<SourceMap>> {
        file.filter(|file| file.ends_with(".kt") || file.ends_with(".kts"))?;
        self.maps.get(class).cloned().unwrap_or_else(|| {
            let map = self.read(class, vm, now_ns).map(Rc::new);
            self.maps.insert(class.clone(), map.clone(), map.as_deref().map_or(0, SourceMap::bytes), now_ns);
            map
        })
    }

    fn read(&mut self, class: &str, vm: &Vm, now_ns: u64) -> Option<SourceMap> {
        let new = || ClassPath::new(self.process.clone(), vm.perf_data_property("java.class.path"));
        let class_path = self.class_path.get_or_insert_with(new);
        let class_file = class_path.read(class).or_else(|| {
            if now_ns < self.scanned_ns + RESCAN_INTERVAL_NS {
                return None;
            }
            self.scanned_ns = now_ns;
            class_path.look_for_jars();
            class_path.read(class)
        })?;
        SourceMap::of_class(&class_file)
    }
}
