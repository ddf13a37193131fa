//! Switches on the [dormant hooks](crate::rewrite::dormant) of a jar that `jvmscope instrument` has rewritten.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use super::calls;
use super::classes::{Instrumenter, Loader};
use super::jni::{Handle, Jni};
use super::jvm::Jvm;
use super::session::Session;
use super::sys::Mutex;
use crate::hierarchy::Aliases;
use crate::record::Note;
use crate::rewrite::dormant::{self, Marker, State};

/// Its references are global ones.
struct Switch {
    class: Handle,
    table: Handle,
    /// The id of each method that is on, by its position in the table.
    ids: BTreeMap<u16, u32>,
}

/// The key is a loader's identity hash code and the switch class's name.
pub struct Switches(Mutex<BTreeMap<(i32, Vec<u8>), Switch>>);

impl Switches {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.with(|switches| switches.is_empty())
    }

    pub fn switch_off_muted(&self, session: &Session, jni: Jni) {
        self.0.with(|switches| {
            for Switch { table, ids, .. } in switches.values() {
                for (index, _) in ids.iter().filter(|(_, id)| session.pool.is_muted(**id)) {
                    jni.set_int_element(*table, (*index).into(), 0);
                }
            }
        });
    }

    /// The session must have stopped, so that no switch is added afterwards.
    pub fn switch_off(&self, jni: Jni) {
        for Switch { class, table, .. } in self.0.with(core::mem::take).into_values() {
            jni.set_static_object(class, dormant::IDS, None);
            if let Some(off) = jni.static_method(class, dormant::OFF) {
                jni.call_static_void(class, off, &[]);
            }
            jni.delete_global_ref(table);
            jni.delete_global_ref(class);
        }
    }
}

/// The selected methods of a class that has dormant hooks.
#[derive(Default)]
pub struct Coverage<'a> {
    /// These need no hooks of the agent's own.
    pub covered: Vec<&'a Marker<'a>>,
    pub is_complete: bool,
}

impl Instrumenter<'_> {
    /// Binds the switch class and gives it a table, unless that has been done.
    fn prepare_switch(&self, key: &(i32, Vec<u8>), loader: Option<Handle>) -> Option<()> {
        let (jni, switches) = (self.jni, &self.session.switches.0);
        if switches.with(|switches| switches.contains_key(key)) {
            return Some(());
        }
        // This runs Java code, and initializes the class, so it must come before the lock.
        let class = Jvm::load_class(jni, &key.1, loader)?;
        // A class cannot call the switch class of another loader.
        (self.describe_loader(self.jvm.jvmti.loader(class)).hash == key.0).then_some(())?;
        jni.set_static_object(class, dormant::VIRTUAL_THREADS, Jvm::virtual_thread_class())?;
        jni.register_native(class, dormant::RECORD, calls::record as *const ()).then_some(())?;
        jni.call_static_void(class, jni.static_method(class, dormant::ON)?, &[]);
        let table = jni.new_int_array(dormant::MAX_METHODS.into())?;
        switches.with(|switches| {
            if !self.session.is_stopped() && !switches.contains_key(key) {
                let switch = Switch {
                    class: jni.new_global_ref(class)?,
                    table: jni.new_global_ref(table)?,
                    ids: BTreeMap::new(),
                };
                switches.insert(key.clone(), switch);
                jni.set_static_object(class, dormant::IDS, Some(table))?;
            }
            Some(())
        })
    }

    /// Dormant hooks pass no values, so they do not cover a method whose values are wanted.
    pub fn switch_on<'a>(
        &self,
        class: &[u8],
        loader: &Loader,
        markers: &'a [Marker<'a>],
        aliases: &Aliases,
    ) -> Coverage<'a> {
        let (session, mut coverage) = (self.session, Coverage { covered: Vec::new(), is_complete: true });
        for marker in markers {
            let aliases = aliases.of([marker.name, marker.descriptor]);
            if session.selection.selects_as(class, &aliases, Some(marker.name)) {
                let is_covered = marker.state != State::NotSelected
                    && session.captures.wanted(class, &aliases, marker.name).is_none();
                coverage.covered.extend(is_covered.then_some(marker));
                coverage.is_complete &= is_covered;
            }
        }
        let Some(first) = coverage.covered.first() else { return coverage };
        let key = (loader.hash, dormant::switch_name(class, first.key));
        if self.jni.with_local_frame(|| self.prepare_switch(&key, loader.handle)).flatten().is_none() {
            return Coverage::default();
        }
        let (mut is_noted, mut ids) = (self.note_class(class, loader), Vec::new());
        for marker in &coverage.covered {
            let note = match marker.state {
                State::Hooked(index) => {
                    let id = session.switches.0.with(|switches| {
                        let ids = &mut switches.get_mut(&key)?.ids;
                        let id = ids.get(&index).copied().or_else(|| session.next_id())?;
                        Some(*ids.entry(index).or_insert(id))
                    });
                    ids.extend(id.map(|id| (index, id)));
                    id.map_or(Note::Skipped(crate::rewrite::SkipReason::TooManyMethods), |method| {
                        Note::Hooked { method, is_intrinsic: false }
                    })
                }
                State::Skipped(why) => Note::Skipped(why),
                State::NotSelected => continue,
            };
            is_noted = is_noted && self.note_method(note, [marker.name, marker.descriptor], aliases);
        }
        if !(is_noted && self.note(Note::SwitchedOn, &[])) {
            self.count_unnamed_class();
            return coverage;
        }
        session.switches.0.with(|switches| {
            if let Some(switch) = switches.get(&key) {
                for (index, id) in ids.into_iter().filter(|(_, id)| !session.pool.is_muted(*id)) {
                    self.jni.set_int_element(switch.table, index.into(), id);
                }
            }
        });
        coverage
    }
}
