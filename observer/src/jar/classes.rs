//! Hooks the classes of one archive, and makes the switch classes that they call.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, anyhow, ensure};
use observer_agent::hierarchy::Aliases;
use observer_agent::rewrite::{self, Class, Hook, SkipReason, Target, dormant};
use observer_agent::selection::Selection;
use observer_events::event::decode_name;

use super::report::Report;
use super::survey::Survey;

struct Switch {
    name: Vec<u8>,
    key: String,
    methods: u16,
}

pub struct Hooker<'a> {
    selection: &'a Selection,
    survey: &'a Survey,
    /// The archive's path among those that it is nested in.
    path: &'a str,
    /// The switch classes of each folder, of which the last takes new methods.
    switches: BTreeMap<String, Vec<Switch>>,
}

impl<'a> Hooker<'a> {
    pub fn new(selection: &'a Selection, survey: &'a Survey, path: &'a str) -> Self {
        Self { selection, survey, path, switches: BTreeMap::new() }
    }

    /// Returns `None` for a class file that stays as it is.
    pub fn hook(&mut self, entry: &str, bytes: &[u8], report: &mut Report) -> Result<Option<Vec<u8>>> {
        let Ok(class) = Class::parse(bytes) else {
            let name = entry.trim_end_matches(".class").rsplit("classes/").next().unwrap_or_default();
            if self.selection.reaches(name.as_bytes()) {
                report.skip(SkipReason::Malformed, entry.into());
            }
            return Ok(None);
        };
        let (name, none) = (decode_name(class.name, Some(class.name.len())), Aliases::default());
        let aliases = self.survey.aliases(class.name).unwrap_or(&none);
        // No loader finds a class under another name, so such a file is a resource.
        let is_loadable = entry
            .strip_suffix(&format!("{name}.class"))
            .is_some_and(|root| root.is_empty() || root.ends_with('/'));
        if !is_loadable
            || rewrite::is_generated(class.name)
            || !self.selection.reaches(class.name) && aliases.is_empty()
        {
            return Ok(None);
        }
        ensure!(class.markers().is_empty(), "{entry} has been instrumented already; start from the original");
        let folder = &entry[..entry.rfind('/').map_or(0, |slash| slash + 1)];
        let switches = self.switches.entry(folder.into()).or_default();
        if switches
            .last()
            .is_none_or(|last| usize::from(last.methods) + class.methods.len() > dormant::MAX_METHODS.into())
        {
            let mut hasher = DefaultHasher::new();
            (self.survey.digest, self.path, folder, switches.len()).hash(&mut hasher);
            let key = format!("{:012x}", hasher.finish() >> 16);
            switches.push(Switch { name: dormant::switch_name(class.name, key.as_bytes()), key, methods: 0 });
        }
        let Some(Switch { name: switch, key, methods }) = switches.last_mut() else { return Ok(None) };
        let rewritten = class.rewrite(
            self.selection,
            aliases,
            Target::Switch { class: switch, key: key.as_bytes() },
            |_| {
                if *methods == dormant::MAX_METHODS {
                    return Some(Err(SkipReason::TooManyMethods));
                }
                *methods += 1;
                Some(Ok(Hook { id: (*methods - 1).into(), wanted: None }))
            },
        );
        Ok(match rewritten {
            Ok(rewritten) => {
                report.add(&class, aliases, &rewritten.outcomes);
                rewritten.bytes
            }
            Err(why) => {
                report.skip(why, name.to_string());
                None
            }
        })
    }

    /// Gives each switch class's entry and bytes.
    pub fn switch_classes(&self) -> impl Iterator<Item = Result<(String, Vec<u8>)>> {
        let all = self
            .switches
            .iter()
            .flat_map(|(folder, switches)| switches.iter().map(move |switch| (folder, switch)));
        all.filter(|(_, switch)| switch.methods > 0).map(|(folder, Switch { name, key, .. })| {
            let bytes =
                dormant::class(name).map_err(|_| anyhow!("the name of the package {folder} is too long"))?;
            Ok((format!("{folder}{}{key}.class", String::from_utf8_lossy(dormant::SWITCH_PREFIX)), bytes))
        })
    }
}
