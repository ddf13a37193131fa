//! The uprobes that are attached to one JVM.

use anyhow::Result;
use observer_events::event::ProbeId;
use observer_events::event::coverage::Family;
use observer_events::event::jvm::DetachStats;
use rustc_hash::FxHashMap;

use crate::capture::{Attachment, Capture, UprobeSet};
use crate::hotspot::Substitute;
use crate::session::probes::{Sites, Substitution};
use crate::target::Library;

#[derive(Default)]
pub struct AttachedProbes {
    /// The families that have probes in the JVM.
    pub families: Vec<(Family, DetachStats)>,
    /// These links stay here until the overhead governor takes them.
    pub detachable: Vec<(Family, UprobeSet)>,
    /// These links are never shed.
    permanent: Vec<UprobeSet>,
    /// The links of [`Sites::provisional`].
    pub provisional: Option<UprobeSet>,
    /// See [`Sites::deferred`].
    pub deferred: Vec<(ProbeId, Substitute)>,
    substitutes: FxHashMap<ProbeId, Substitution>,
    /// The names of the requested probes that cannot fire.
    pub silent: Vec<String>,
}

impl AttachedProbes {
    pub fn attach(
        &mut self,
        sites: &Sites,
        library: &Library,
        capture: &mut Capture,
        attachment: &mut Attachment,
    ) -> Result<()> {
        self.silent.extend_from_slice(&sites.silent);
        self.substitutes.extend(sites.substitutes.iter().cloned());
        self.deferred.extend_from_slice(&sites.deferred);
        if !sites.provisional.is_empty() {
            self.provisional =
                Some(capture.attach(attachment, library, &Vec::from_iter(&sites.provisional))?);
        }
        let mut uprobe_sets = sites.attach(capture, attachment, library)?;
        // The overhead budget mutes this family, which has no uprobes.
        if capture.explains_waits {
            uprobe_sets.push((Some(Family::Scheduling), capture.attach(attachment, library, &[])?));
        }
        for (family, uprobes) in uprobe_sets {
            let Some(family) = family else {
                self.permanent.push(uprobes);
                continue;
            };
            self.detachable.push((family, uprobes));
            if self.families.iter().all(|(known, _)| *known != family) {
                self.families.push((family, DetachStats::default()));
            }
        }
        Ok(())
    }

    pub fn detach_all(&mut self) {
        (self.families, self.detachable, self.permanent) = Default::default();
    }

    /// The VM functions that provide `probe` in this JVM, if any do.
    pub fn substitution_for(&self, probe: ProbeId) -> Option<&Substitution> {
        self.substitutes.get(&probe)
    }

    /// Whether the overhead budget has the family detached now.
    pub fn is_shed(&self, family: Family) -> bool {
        self.families.iter().any(|(known, detach_stats)| *known == family && detach_stats.now)
    }
}
