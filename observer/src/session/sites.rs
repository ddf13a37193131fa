//! The places in one JVM where probes go.

use anyhow::{Result, ensure};
use observer_ebpf::spec::Spec;

use super::budget;
use super::probes::{Probe, Source};
use crate::capture::{Attachment, Bundle, Capture};
use crate::event::coverage::Family;
use crate::hotspot::{self, Flags, Substitute, Vm};
use crate::probe::{Mark, MarkKind};
use crate::target::{Library, Process, Site};

#[derive(Default)]
pub struct Sites {
    pub in_libjvm: Vec<(Site, Spec)>,
    pub elsewhere: Vec<OtherLibrary>,
    /// Marks that serve a launched JVM until it is laid out, when others take their place.
    pub provisional: Vec<(Site, Spec)>,
    /// Allocation events give the object's layout.
    pub sizes_allocations: bool,
    /// Monitor events come from the VM's functions.
    pub substitutes_monitors: bool,
    /// The names of the probes that have none.
    pub silent: Vec<String>,
}

pub struct OtherLibrary {
    /// As the script gave it.
    name: String,
    library: Library,
    sites: Vec<(Site, Spec)>,
}

impl Sites {
    /// Each family has a bundle of its own, so that it can be detached alone.
    pub fn attach(
        &self,
        capture: &mut Capture,
        attachment: &mut Attachment,
        libjvm: &Library,
    ) -> Result<Vec<(Option<Family>, Bundle)>> {
        let others = self.elsewhere.iter().map(|other| (&other.library, &other.sites));
        let mut bundles = Vec::new();
        for (library, sites) in others.chain([(libjvm, &self.in_libjvm)]) {
            capture.warn_if_slow(sites.len());
            for family in [None].into_iter().chain(Family::ALL.map(Some)) {
                let account = budget::account_of(family) as u32;
                let sites = Vec::from_iter(sites.iter().filter(|(_, spec)| spec.account == account));
                if !sites.is_empty() {
                    bundles.push((family, capture.attach(attachment, library, &sites)?));
                }
            }
        }
        Ok(bundles)
    }

    /// Uprobes belong to an inode, and overlayfs gives a file another when it is first changed, even by `touch`.
    pub fn check_attached(&self, process: &Process, libjvm: &Library) -> Result<()> {
        let missed = self
            .in_libjvm
            .first()
            .is_some_and(|(site, _)| matches!(libjvm.is_probed(site, process), Ok(false)));
        ensure!(
            !missed,
            "probes do not reach pid {}: {} was changed on its overlay file system after the JVM had loaded it; restart the JVM",
            process.pid,
            libjvm.path.display()
        );
        Ok(())
    }

    pub fn add_substitute(
        &mut self,
        probe: &Probe,
        substitute: Substitute,
        libjvm: &Library,
        (vm, flags): (&Vm, &Flags),
    ) -> Result<()> {
        self.in_libjvm.extend(probe.specs_at(libjvm, substitute.sites(libjvm, vm, flags)?)?);
        self.substitutes_monitors |= substitute != Substitute::AllocationSample;
        Ok(())
    }

    /// For a JDK that passes wrong sizes. Its sites depend on the VM's tables, and no Java code runs before those are whole.
    pub fn add_sized_allocations(
        &mut self,
        probe: &Probe,
        libjvm: &Library,
        running: Option<(&Vm, &Flags)>,
    ) -> Result<()> {
        let (Source::Mark(mark), Some((vm, flags))) = (&probe.source, running) else {
            self.provisional = probe.specs(libjvm)?;
            return Ok(());
        };
        let sites = hotspot::sized_allocation_sites(libjvm, mark, vm, flags).ok();
        self.sizes_allocations = sites.is_some();
        self.in_libjvm.extend(probe.specs_at(libjvm, sites.unwrap_or_else(|| libjvm.sites(mark)))?);
        Ok(())
    }

    /// Adds every site of `probe`, or says why none can be.
    pub fn add(&mut self, probe: &Probe, process: &Process, libjvm: &Library) -> Result<()> {
        let (library, sites) = match &probe.source {
            Source::Mark(Mark { library: Some(name), .. }) => {
                let known = self.elsewhere.iter().position(|other| other.name == *name);
                let position = known.unwrap_or(self.elsewhere.len());
                if known.is_none() {
                    let library = Library::named(process, name)?;
                    self.elsewhere.push(OtherLibrary { name: name.clone(), library, sites: Vec::new() });
                }
                let other = &mut self.elsewhere[position];
                (&other.library, &mut other.sites)
            }
            _ => (libjvm, &mut self.in_libjvm),
        };
        let specs = probe.specs(library)?;
        ensure!(!specs.is_empty(), missing(probe, library));
        sites.extend(specs);
        Ok(())
    }
}

fn missing(probe: &Probe, library: &Library) -> String {
    let file = library.path.file_name().unwrap_or_default().display();
    let names = library.marks.keys().map(|mark| mark.name.as_str());
    match &probe.source {
        Source::Mark(Mark { kind: MarkKind::Function, name, .. }) => {
            format!("its {file} has no function {name}, or only chooses one at run time")
        }
        Source::Mark(mark) => {
            match crate::suggest::nearest(&mark.name, names).filter(|near| *near != mark.name) {
                Some(near) => format!("its {file} has no mark {mark}; did you mean {near}?"),
                None => format!("its {file} has no mark {mark}"),
            }
        }
        _ => format!("its {file} has no function {}", probe.name),
    }
}
