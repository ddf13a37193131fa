//! The places in one JVM where probes go.

use std::fmt;

use anyhow::{Result, ensure};
use observer_ebpf::spec::Spec;
use observer_events::event::coverage::Family;
use observer_events::probe::{Mark, MarkKind};

use super::budget;
use super::probes::{Probe, Source};
use crate::capture::{Attachment, Bundle, Capture};
use crate::hotspot::{self, Flags, Substitute, Vm};
use crate::target::{Library, Process, Site, find_libraries};

#[derive(Default)]
pub struct Sites {
    pub in_libjvm: Vec<(Site, Spec)>,
    pub elsewhere: Vec<OtherFiles>,
    /// Marks that serve a launched JVM until it is laid out, when others take their place.
    pub provisional: Vec<(Site, Spec)>,
    /// Allocation events give the object's layout.
    pub sizes_allocations: bool,
    /// Monitor events come from the VM's functions.
    pub substitutes_monitors: bool,
    /// The names of the probes that have none.
    pub silent: Vec<String>,
}

/// The libraries that one name stands for, each with its sites.
pub struct OtherFiles {
    /// As the script gave it.
    name: String,
    libraries: Vec<(Library, Vec<(Site, Spec)>)>,
}

/// Says that a probe's file, function or mark does not exist, which an optional probe allows.
#[derive(Debug)]
pub struct Absent(String);

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Absent {}

impl Sites {
    /// Each family has a bundle of its own, so that it can be detached alone.
    pub fn attach(
        &self,
        capture: &mut Capture,
        attachment: &mut Attachment,
        libjvm: &Library,
    ) -> Result<Vec<(Option<Family>, Bundle)>> {
        let others =
            self.elsewhere.iter().flat_map(|other| &other.libraries).map(|(library, sites)| (library, sites));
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
        let Source::Mark(mark) = &probe.source else {
            let specs = probe.specs(libjvm)?;
            ensure!(!specs.is_empty(), "its libjvm.so has no function {}", probe.name);
            self.in_libjvm.extend(specs);
            return Ok(());
        };
        let places = self.places_of(mark, process, libjvm)?;
        let specs = places.iter().map(|(library, _)| probe.specs(library));
        let specs = specs.collect::<Result<Vec<_>>>()?;
        if specs.iter().all(Vec::is_empty) {
            return Err(missing(mark, &Vec::from_iter(places.iter().map(|(library, _)| *library))).into());
        }
        for ((_, sites), specs) in places.into_iter().zip(specs) {
            sites.extend(specs);
        }
        Ok(())
    }

    /// Whether `probe` is a fallback for a point that this JVM has.
    pub fn is_superseded(&mut self, probe: &Probe, process: &Process, libjvm: &Library) -> bool {
        let Source::Mark(mark) = &probe.source else { return false };
        mark.unless.iter().any(|preferred| {
            let places = self.places_of(preferred, process, libjvm).unwrap_or_default();
            places.iter().any(|(library, _)| {
                library.sites_with_returns(preferred).is_ok_and(|sites| !sites.is_empty())
            })
        })
    }

    /// The libraries in which to look for `mark`.
    fn places_of<'a>(
        &'a mut self,
        mark: &Mark,
        process: &Process,
        libjvm: &'a Library,
    ) -> Result<Vec<Place<'a>>> {
        let Some(name) = &mark.library else { return Ok(vec![(libjvm, &mut self.in_libjvm)]) };
        let known = self.elsewhere.iter().position(|other| other.name == *name);
        let position = known.unwrap_or(self.elsewhere.len());
        if known.is_none() {
            let libraries = find_libraries(process, name)?.into_iter().map(|library| (library, Vec::new()));
            self.elsewhere.push(OtherFiles { name: name.clone(), libraries: libraries.collect() });
        }
        Ok(self.elsewhere[position].libraries.iter_mut().map(|(library, sites)| (&*library, sites)).collect())
    }
}

/// A library, and the sites that have been chosen in it.
type Place<'a> = (&'a Library, &'a mut Vec<(Site, Spec)>);

fn missing(mark: &Mark, libraries: &[&Library]) -> Absent {
    let (given, name) = (mark.library.as_deref().unwrap_or_default(), &mark.name);
    let file = match libraries {
        [] if given.contains('/') => {
            return Absent(format!(
                "it has no library {given}; correct the path, or make the probe optional with `?`"
            ));
        }
        [] => return Absent(format!("it has not loaded {given} yet; give the library's path")),
        [only] => only.path.file_name().unwrap_or_default().display().to_string(),
        _ => given.into(),
    };
    if mark.kind != MarkKind::Usdt {
        return Absent(format!("its {file} has no function {name}, or only chooses one at run time"));
    }
    let names = libraries.iter().flat_map(|library| library.marks.keys()).map(|mark| mark.name.as_str());
    let lacks = format!("its {file} has no mark {}:{name}", mark.provider);
    Absent(match observer_events::suggest::nearest(name, names).filter(|near| near != name) {
        Some(near) => format!("{lacks}; did you mean {near}?"),
        None => lacks,
    })
}
