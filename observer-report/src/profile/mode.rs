//! The three ways of seeing a stack. Each shows a frame as an entry, or leaves its time to its caller.

use std::rc::Rc;

use observer_events::event::Method;
use observer_events::event::sample::{FunctionKind, FunctionName};
use observer_events::event::stack::FrameKind;
use rustc_hash::FxHashMap;

use super::model::{Frame, Profile, Sample, Work, title};
use crate::calltree::{Cost, Tree};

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

pub struct Entry {
    pub title: String,
    pub names: FunctionName,
    /// `None` for one that stands for many.
    pub function: Option<u32>,
    /// In machine mode, how it ran.
    pub version: Option<Rc<str>>,
}

/// The first entries. In user mode, a stack that ends in the VM or the kernel ends with one.
const TAILS: [(FunctionKind, &str); 2] = [(FunctionKind::Vm, "<JVM>"), (FunctionKind::Kernel, "<kernel>")];

/// What user mode makes of a node, which depends on the frames above it.
#[derive(Clone, Copy)]
pub struct Standing {
    pub is_hidden: bool,
    /// The entry that a stack gets at its end, if it ends here.
    pub tail: Option<u8>,
}

pub fn standings(profile: &Profile) -> Vec<Standing> {
    let mut all = vec![Standing { is_hidden: true, tail: Some(0) }];
    for node in &profile.nodes[1..] {
        let above = all[node.parent as usize].tail;
        let (is_hidden, tail) = match profile.names(profile.spots[node.spot as usize].function).kind {
            FunctionKind::Java | FunctionKind::Native => (false, None),
            FunctionKind::Hidden => (true, None),
            FunctionKind::Vm => (true, Some(0)),
            FunctionKind::Kernel => (true, above.or(Some(1))),
            FunctionKind::System => (above.is_some(), above),
            FunctionKind::Unknown => (false, above),
            FunctionKind::Stub | FunctionKind::Interpreter => (true, above),
        };
        all.push(Standing { is_hidden, tail });
    }
    all
}

pub struct Projection<'a> {
    pub profile: &'a Profile,
    pub mode: Mode,
    /// By function.
    pub titles: Vec<String>,
    pub entries: Vec<Entry>,
    /// By spot.
    pub spot_entries: Vec<Option<u32>>,
    /// By node, in user mode.
    standings: Vec<Standing>,
}

impl<'a> Projection<'a> {
    pub fn new(profile: &'a Profile, mode: Mode) -> Self {
        let tail = |(kind, name): (FunctionKind, &str)| {
            let names =
                FunctionName { kind, owner: Rc::default(), name: name.into(), signature: Rc::default() };
            Entry { title: name.into(), names, function: None, version: None }
        };
        let (mut entries, mut known) = (Vec::from(TAILS.map(tail)), FxHashMap::default());
        let titles = profile.titles();
        let entry_of = |spot: &Frame| {
            let real = spot.real_names.filter(|_| mode == Mode::Machine);
            let names = real.map_or(profile.names(spot.function), |real| &profile.real_names[real as usize]);
            let version = match (mode, spot.version) {
                (Mode::Machine, _) if spot.kind == FrameKind::Inlined => return None,
                (Mode::Machine, _) if !names.kind.is_java() || profile.call_trees.is_some() => None,
                (Mode::Machine, Some((version, _))) => {
                    Some(profile.versions[version as usize].code.label.clone())
                }
                (Mode::Machine, None) => Some("interpreted".into()),
                _ if names.kind == FunctionKind::Interpreter => return None,
                _ => None,
            };
            Some(*known.entry((spot.function, real, version.clone())).or_insert_with(|| {
                let title = real.map_or_else(|| titles[spot.function as usize].clone(), |_| title(names))
                    + &version.as_ref().map(|version| format!(" [{version}]")).unwrap_or_default();
                entries.push(Entry { title, names: names.clone(), function: Some(spot.function), version });
                entries.len() as u32 - 1
            }))
        };
        let spot_entries = profile.spots.iter().map(entry_of).collect();
        let standings = if mode == Mode::User { standings(profile) } else { Vec::new() };
        Self { profile, mode, titles, entries, spot_entries, standings }
    }

    pub fn entry(&self, node: u32) -> Option<u32> {
        let is_hidden = self.standings.get(node as usize).is_some_and(|standing| standing.is_hidden);
        self.spot_entries[self.profile.nodes[node as usize].spot as usize].filter(|_| !is_hidden && node != 0)
    }

    /// A blocked thread is doing nothing in the VM, so its time is that of the method that waits.
    pub fn tail(&self, sample: &Sample) -> Option<u32> {
        self.standings
            .get(sample.node as usize)?
            .tail
            .filter(|_| sample.work != Work::Blocked)
            .map(Into::into)
    }

    /// Innermost first.
    pub fn stack(&self, sample: &Sample) -> impl Iterator<Item = u32> {
        self.tail(sample)
            .into_iter()
            .chain(self.profile.path(sample.node).filter_map(|node| self.entry(node)))
    }

    /// By entry.
    pub fn own_costs(&self) -> Vec<Cost> {
        let mut costs = vec![Cost::default(); self.entries.len()];
        for sample in &self.profile.samples {
            self.stack(sample).take(1).for_each(|entry| costs[entry as usize].add(sample.cost()));
        }
        costs
    }

    /// What stands for each entry in a [`Tree`].
    pub fn methods(&self) -> Vec<Rc<Method>> {
        let method = |Entry { names, version, title, .. }: &Entry| {
            let name = version
                .as_ref()
                .map_or(names.name.clone(), |version| format!("{} [{version}]", names.name).into());
            match names.kind.is_java() {
                true => Method::new([names.owner.clone(), name, names.signature.clone()], true),
                false => Method::new([Rc::default(), title.as_str().into(), Rc::default()], true),
            }
        };
        self.entries.iter().map(method).collect()
    }

    /// A node's `calls` are its samples.
    pub fn tree(&self) -> Tree {
        let (methods, mut tree, mut shown) = (self.methods(), Tree::new(usize::MAX), vec![Tree::TOP]);
        for (node, source) in (1..).zip(&self.profile.nodes[1..]) {
            let above = shown[source.parent as usize];
            shown.push(self.entry(node).map_or(above, |entry| tree.child(above, &methods[entry as usize])));
        }
        for sample in &self.profile.samples {
            let above = shown[sample.node as usize];
            let node = self.tail(sample).map_or(above, |entry| tree.child(above, &methods[entry as usize]));
            tree.nodes[node].cost.add(sample.cost());
        }
        for node in (1..tree.nodes.len()).rev() {
            let (parent, cost) = (tree.nodes[node].parent, tree.nodes[node].cost);
            tree.nodes[parent].cost.add(cost);
        }
        tree
    }
}
