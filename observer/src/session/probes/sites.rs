//! The addresses in one JVM at which uprobes are attached.

use std::fmt;

use anyhow::{Context, Result, ensure};
use observer_ebpf::spec::Spec;
use observer_events::event::coverage::Family;
use observer_events::event::{ProbeId, Value};
use observer_events::probe::{Mark, MarkKind, Read};

use super::corrections::Correction;
use super::families::account_of;
use super::probe::Probe;
use crate::capture::{Attachment, Capture, UprobeSet};
use crate::hotspot::substitutes::{self, NotYet, Placement, Table};
use crate::hotspot::{self, Flags, Substitute, Vm};
use crate::target::{Library, Process, Site, find_libraries};

#[derive(Default)]
pub struct Sites {
    in_libjvm: Vec<(Site, Spec)>,
    elsewhere: Vec<OtherFiles>,
    /// These marks serve a launched JVM until its VM structures are complete, when other sites replace them.
    pub provisional: Vec<(Site, Spec)>,
    /// The probes that VM functions provide.
    pub substitutes: Vec<(ProbeId, Substitution)>,
    /// VM functions will provide these probes once a launched JVM's VM structures are complete.
    pub deferred: Vec<(ProbeId, Substitute)>,
    /// Allocation events carry the layout of the object's class.
    pub reads_object_layouts: bool,
    /// The names of the requested probes that have no site.
    pub silent: Vec<String>,
    /// These families have probes in the kernel, which the overhead budget can only mute.
    pub in_kernel: Vec<Family>,
}

/// A substitute as it has been placed in one JVM.
#[derive(Clone)]
pub struct Substitution {
    pub substitute: Substitute,
    tables: Vec<Table>,
}

impl Substitution {
    /// Replaces each key among an event's values by what it stands for.
    pub fn look_up_keys(&self, reads: &[Read], values: &mut [Value]) {
        for table in &self.tables {
            for (read, value) in reads.iter().zip(&mut *values) {
                let (&Value::Int(key), Read::Int { arg } | Read::Text { pointer: arg, .. }) = (&*value, read)
                else {
                    continue;
                };
                if *arg == table.argument {
                    let found =
                        table.values.get(&key).filter(|found| found.text().is_some() == read.is_text());
                    *value = found.cloned().unwrap_or(Value::Unreadable);
                }
            }
        }
    }
}

/// The libraries that one name stands for, each with its sites.
struct OtherFiles {
    /// The name is as the script gave it.
    name: String,
    libraries: Vec<(Library, Vec<(Site, Spec)>)>,
}

/// Says that a probe's file, function or mark does not exist, which an optional probe allows.
#[derive(Debug)]
pub struct Missing(String);

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Missing {}

impl Sites {
    /// Each family has its own set of uprobes, so that it can be detached alone.
    pub fn attach(
        &self,
        capture: &mut Capture,
        attachment: &mut Attachment,
        libjvm: &Library,
    ) -> Result<Vec<(Option<Family>, UprobeSet)>> {
        let others =
            self.elsewhere.iter().flat_map(|other| &other.libraries).map(|(library, sites)| (library, sites));
        let mut uprobe_sets = Vec::new();
        for (library, sites) in others.chain([(libjvm, &self.in_libjvm)]) {
            capture.warn_if_slow(sites.len());
            for family in [None].into_iter().chain(Family::ALL.map(Some)) {
                let account = account_of(family) as u16;
                let sites =
                    without_repeats(sites.iter().filter(|(_, spec)| spec.account == account).collect());
                if !sites.is_empty() {
                    uprobe_sets.push((family, capture.attach(attachment, library, &sites)?));
                }
            }
        }
        for family in &self.in_kernel {
            uprobe_sets.push((Some(*family), capture.attach(attachment, libjvm, &[])?));
        }
        Ok(uprobe_sets)
    }

    /// Uprobes belong to an inode, and overlayfs gives a file a new inode when it is first changed, even by `touch`.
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

    /// Most sites depend on the VM's structures. Those that a launched JVM does not have yet are deferred.
    pub fn add_substitute(
        &mut self,
        probe: &Probe,
        substitute: Substitute,
        context: substitutes::Context<'_>,
    ) -> Result<()> {
        match substitute.place(context) {
            Ok(Placement { sites, tables }) => {
                self.in_libjvm.extend(probe.specs_at(context.library, sites)?);
                self.substitutes.push((probe.id, Substitution { substitute, tables }));
            }
            Err(error) if error.is::<NotYet>() => self.deferred.push((probe.id, substitute)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// This is for a JDK that passes wrong sizes. The better sites depend on the VM's structures, so without a
    /// `running` VM the mark is used provisionally. No Java code runs before those structures are complete.
    pub fn add_sized_allocations(
        &mut self,
        probe: &Probe,
        mark: &Mark,
        libjvm: &Library,
        running: Option<(&Vm, &Flags)>,
    ) -> Result<()> {
        let Some((vm, flags)) = running else {
            self.provisional = specs_on_mark(probe, mark, libjvm)?;
            return Ok(());
        };
        let sites = hotspot::sized_allocation_sites(libjvm, mark, vm, flags).ok();
        self.reads_object_layouts = sites.is_some();
        self.in_libjvm.extend(probe.specs_at(libjvm, sites.unwrap_or_else(|| libjvm.sites(mark)))?);
        Ok(())
    }

    /// Adds the entry of a function of `library`, which is libjvm or the agent.
    pub fn add_symbol(&mut self, probe: &Probe, symbol: &str, library: &Library) -> Result<()> {
        let site =
            library.function(symbol).with_context(|| format!("its libjvm.so has no function {symbol}"))?;
        self.in_libjvm.extend(probe.specs_at(library, vec![site])?);
        Ok(())
    }

    /// Adds every site of `mark`, or says why none can be added.
    pub fn add_mark(
        &mut self,
        probe: &Probe,
        mark: &Mark,
        process: &Process,
        libjvm: &Library,
    ) -> Result<()> {
        let places = self.places_of(mark, process, libjvm)?;
        let specs = places.iter().map(|(library, _)| specs_on_mark(probe, mark, library));
        let specs = specs.collect::<Result<Vec<_>>>()?;
        if specs.iter().all(Vec::is_empty) {
            return Err(missing(mark, &Vec::from_iter(places.iter().map(|(library, _)| *library))).into());
        }
        for ((_, sites), specs) in places.into_iter().zip(specs) {
            sites.extend(specs);
        }
        Ok(())
    }

    /// Whether `mark` is a script's fallback for a probe point that this JVM has.
    pub fn is_superseded(&mut self, mark: &Mark, process: &Process, libjvm: &Library) -> bool {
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

/// The end of a span has a silent site at its beginning, which is not needed if that is traced too.
fn without_repeats(sites: Vec<&(Site, Spec)>) -> Vec<&(Site, Spec)> {
    let is_repeat = |(silent_site, silent): &&(Site, Spec)| {
        let steps = ..usize::from(silent.step_count);
        let does_the_same = |(site, spec): &&(Site, Spec)| {
            spec.flags != 0 && site.address == silent_site.address && spec.steps[steps] == silent.steps[steps]
        };
        silent.flags == 0 && sites.iter().any(does_the_same)
    };
    sites.iter().copied().filter(|site| !is_repeat(site)).collect()
}

fn specs_on_mark(probe: &Probe, mark: &Mark, library: &Library) -> Result<Vec<(Site, Spec)>> {
    let sites = match probe.correction {
        Some(Correction::MonitorResult(_)) => hotspot::monitor_result_sites(library, mark),
        _ => library.sites_with_returns(mark)?,
    };
    probe.specs_at(library, sites)
}

fn missing(mark: &Mark, libraries: &[&Library]) -> Missing {
    let (given, name) = (mark.library.as_deref().unwrap_or_default(), &mark.name);
    let file = match libraries {
        [] if given.contains('/') => {
            return Missing(format!(
                "it has no library {given}; correct the path, or make the probe optional with `?`"
            ));
        }
        [] => return Missing(format!("it has not loaded {given} yet; give the library's path")),
        [only] => only.path.file_name().unwrap_or_default().display().to_string(),
        _ => given.into(),
    };
    if mark.kind != MarkKind::Usdt {
        return Missing(format!(
            "its {file} has no function {name}, or it is an IFUNC, which is resolved at run time"
        ));
    }
    let names = libraries.iter().flat_map(|library| library.marks.keys()).map(|mark| mark.name.as_str());
    let lacks = format!("its {file} has no mark {}:{name}", mark.provider);
    Missing(match observer_events::suggest::nearest(name, names).filter(|near| near != name) {
        Some(near) => format!("{lacks}; did you mean {near}?"),
        None => lacks,
    })
}
