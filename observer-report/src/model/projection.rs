//! A profile's stacks as one of the three modes shows them. A frame is an entry, or leaves its time to its caller.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use observer_events::event::Method;
use observer_events::event::sample::{FunctionKind, FunctionName};
use observer_events::event::stack::FrameKind;
use rustc_hash::FxHashMap;

use super::calls::Totals;
use super::names::title;
use super::profile::{Profile, Source};
use super::samples::{Category, Sample};
use super::stacks::{StackId, Stacks};
use super::symbols::Frame;
use crate::cost::Cost;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Java and your native code, with the JVM's own work as one entry
    User,
    /// Also the collector, the compilers, the VM's and the kernel's functions
    Expert,
    /// What really ran: the interpreter, stubs, and each compiled version of a method
    Machine,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::User, Self::Expert, Self::Machine];

    pub fn name(self) -> &'static str {
        ["user", "expert", "machine"][self as usize]
    }
}

/// A row of the functions view: a function, or in machine mode one compiled version of it.
pub struct Entry {
    pub title: String,
    pub names: FunctionName,
    /// `<JVM>` and `<kernel>` have none, as they stand for many.
    pub function: Option<u32>,
    pub version: Option<Rc<str>>,
}

impl Entry {
    /// Call trees and exports name functions as methods.
    pub fn method(&self) -> Rc<Method> {
        let FunctionName { kind, owner, name, signature } = self.names.clone();
        let name = self.version.as_ref().map_or(name.clone(), |version| format!("{name} [{version}]").into());
        let names =
            if kind.is_java() { [owner, name, signature] } else { ["", &self.title, ""].map(Rc::from) };
        Method::new(names, true)
    }
}

/// These are the first entries. In user mode, a stack that ends in the VM or the kernel ends with one of them.
const GROUPS: [(FunctionKind, &str); 2] = [(FunctionKind::Vm, "<JVM>"), (FunctionKind::Kernel, "<kernel>")];
const JVM_GROUP: u8 = 0;
const KERNEL_GROUP: u8 = 1;

/// What user mode makes of a frame, which depends on its callers.
#[derive(Clone, Copy)]
pub struct Visibility {
    pub is_hidden: bool,
    /// The entry that is added to a stack that ends here.
    pub group: Option<u8>,
    /// An idle thread's frames would crowd out those of stalled work.
    is_idle: bool,
}

impl Visibility {
    pub fn of_root(source: Source) -> Self {
        Self { is_hidden: true, group: (source == Source::Samples).then_some(JVM_GROUP), is_idle: false }
    }

    #[inline]
    pub fn of_callee(self, kind: FunctionKind) -> Self {
        let (is_hidden, group) = match kind {
            _ if self.is_idle => (true, None),
            FunctionKind::Idle => (false, None),
            FunctionKind::Java | FunctionKind::Native => (false, None),
            FunctionKind::Class => (false, None),
            FunctionKind::Hidden => (true, None),
            FunctionKind::Vm => (true, Some(JVM_GROUP)),
            FunctionKind::Kernel => (true, self.group.or(Some(KERNEL_GROUP))),
            FunctionKind::System => (self.group.is_some(), self.group),
            FunctionKind::Unknown => (false, self.group),
            FunctionKind::Stub | FunctionKind::Interpreter => (true, self.group),
        };
        Self { is_hidden, group, is_idle: self.is_idle || kind == FunctionKind::Idle }
    }
}

/// One stack, outermost first. It is reused from sample to sample.
#[derive(Default)]
pub struct ShownStack {
    pub entries: Vec<u32>,
    /// Every frame, and whether it is shown.
    pub frames: Vec<(u32, bool)>,
    pub ends_in_group: bool,
}

pub struct Projection<'a> {
    pub profile: &'a Profile,
    pub mode: Mode,
    /// Each function's title.
    pub titles: Vec<String>,
    pub entries: Vec<Entry>,
    /// Each frame's entry, unless this mode never shows the frame, and its function's kind.
    pub frames: Vec<(Option<u32>, FunctionKind)>,
    totals: OnceCell<Vec<Totals>>,
}

impl<'a> Projection<'a> {
    pub fn new(profile: &'a Profile, mode: Mode) -> Self {
        let group = |(kind, name): (FunctionKind, &str)| {
            let names =
                FunctionName { kind, owner: Rc::default(), name: name.into(), signature: Rc::default() };
            Entry { title: name.into(), names, function: None, version: None }
        };
        let (symbols, mut entries, mut known) =
            (&profile.symbols, Vec::from(GROUPS.map(group)), FxHashMap::default());
        let titles = symbols.titles();
        let mut entry_of = |frame: &Frame| {
            let real = frame.real_names.filter(|_| mode == Mode::Machine);
            let names = real.map_or(symbols.names(frame.function), |real| &symbols.real_names[real as usize]);
            let version = match (mode, frame.version) {
                (Mode::Machine, _) if frame.kind == FrameKind::Inlined => return None,
                (Mode::Machine, _) if !names.kind.is_java() || !profile.is_sampled => None,
                (Mode::Machine, Some((version, _))) => {
                    Some(symbols.versions[version as usize].code.label.clone())
                }
                (Mode::Machine, None) => Some("interpreted".into()),
                _ if names.kind == FunctionKind::Interpreter => return None,
                _ => None,
            };
            Some(*known.entry((frame.function, real, version.clone())).or_insert_with(|| {
                let title = real.map_or_else(|| titles[frame.function as usize].clone(), |_| title(names))
                    + &version.as_ref().map(|version| format!(" [{version}]")).unwrap_or_default();
                entries.push(Entry { title, names: names.clone(), function: Some(frame.function), version });
                entries.len() as u32 - 1
            }))
        };
        let frames = symbols
            .frames
            .iter()
            .map(|frame| (entry_of(frame), symbols.names(frame.function).kind))
            .collect();
        Self { profile, mode, titles, entries, frames, totals: OnceCell::new() }
    }

    /// Puts the sample's stack in `shown`.
    pub fn show<'s>(&self, sample: &Sample, shown: &'s mut ShownStack) -> &'s ShownStack {
        shown.entries.clear();
        shown.frames.clear();
        shown.frames.extend(self.profile.stacks.frames(sample.stack).map(|frame| (frame, false)));
        shown.frames.reverse();
        let (mut visibility, hides) = (Visibility::of_root(self.profile.source), self.mode == Mode::User);
        for (frame, is_shown) in &mut shown.frames {
            let (entry, kind) = self.frames[*frame as usize];
            visibility = visibility.of_callee(kind);
            if let Some(entry) = entry.filter(|_| !(hides && visibility.is_hidden)) {
                shown.entries.push(entry);
                *is_shown = true;
            }
        }
        // A blocked thread is doing nothing in the VM, so its time is that of the method that waits.
        let group = visibility.group.filter(|_| hides && sample.category != Category::Blocked);
        shown.entries.extend(group.map(u32::from));
        shown.ends_in_group = group.is_some();
        shown
    }

    /// The last entry of a stack that is not the class of an object, a lock or an exception.
    pub fn innermost_function(&self, stack: &ShownStack) -> Option<u32> {
        stack
            .entries
            .iter()
            .copied()
            .rfind(|entry| self.entries[*entry as usize].names.kind != FunctionKind::Class)
    }

    /// Calls `visit` with each of the profile's totals and its stack.
    pub fn for_each_stack(&self, mut visit: impl FnMut(&Sample, &ShownStack)) {
        let mut shown = ShownStack::default();
        for total in &self.profile.totals {
            visit(total, self.show(total, &mut shown));
        }
    }

    /// Gives each entry's totals.
    pub fn totals(&self) -> &[Totals] {
        self.totals.get_or_init(|| {
            let mut totals = vec![Totals::default(); self.entries.len()];
            for (frame, exact) in &self.profile.method_totals {
                if let Some(entry) = self.frames[*frame as usize].0 {
                    totals[entry as usize] = *exact;
                }
            }
            if self.profile.source == Source::Calls {
                return totals;
            }
            let (mut counted_in, mut serial) = (vec![0u32; totals.len()], 0);
            self.for_each_stack(|sample, stack| {
                serial += 1;
                for entry in stack.entries.iter().map(|entry| *entry as usize) {
                    if std::mem::replace(&mut counted_in[entry], serial) != serial {
                        totals[entry].total.add(sample.cost);
                    }
                }
                if let Some(innermost) = stack.entries.last() {
                    totals[*innermost as usize].own.add(sample.cost);
                }
            });
            totals
        })
    }

    /// Merges the stacks whose entries have equal `keys`, which become their frames. Gives each stack's own cost too.
    pub fn merge(&self, keys: &[u32]) -> (Stacks, BTreeMap<StackId, Cost>) {
        let (mut stacks, mut costs) = (Stacks::default(), BTreeMap::<StackId, Cost>::new());
        self.for_each_stack(|sample, stack| {
            let merged = stacks.add(stack.entries.iter().map(|entry| keys[*entry as usize]));
            costs.entry(merged).or_default().add(sample.cost);
        });
        (stacks, costs)
    }

    /// Gives the keys of each merged stack, innermost first, and its own cost.
    pub fn merged_stacks(&self, keys: &[u32]) -> impl Iterator<Item = (Vec<u32>, Cost)> + use<> {
        let (stacks, mut costs) = self.merge(keys);
        costs.remove(&Stacks::ROOT);
        costs.into_iter().map(move |(stack, cost)| (stacks.frames(stack).collect(), cost))
    }
}
