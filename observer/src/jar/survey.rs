//! The first pass over an archive: which classes the patterns lead to, and in which nested jars they are.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Seek};

use anyhow::{Context, Result, ensure};
use indicatif::HumanBytes;
use observer_agent::hierarchy::{Aliases, Hierarchy, Name, Shape};
use observer_agent::rewrite::Class;
use observer_agent::selection::Selection;
use observer_events::notice;
use rustc_hash::{FxHashMap, FxHashSet};
use zip::ZipArchive;

use super::Request;
use super::archive::{self, Kind, MAX_NESTING, MAX_TOTAL_BYTES, path_in};

const MAX_CLASSES: usize = 1 << 21;

#[derive(Default)]
pub struct Survey {
    aliases: FxHashMap<Name, Aliases>,
    /// The methods of the method references that implement a selected interface.
    pub references: BTreeSet<Name>,
    /// The paths of the nested archives that may have something to hook.
    touched: FxHashSet<String>,
    /// This tells the archive's switch classes from those of any other.
    pub digest: u64,
    /// Of a class that comes in several versions, this has the first.
    shapes: BTreeMap<Name, Shape>,
    /// The path of each nested archive, with its classes.
    nested: Vec<(String, Vec<Name>)>,
}

struct Walk {
    survey: Survey,
    keeps_methods: bool,
    hasher: DefaultHasher,
    unpacked_bytes: u64,
    classes: usize,
}

impl Walk {
    /// Returns the classes, with those of nested archives.
    fn visit<R: Read + Seek>(
        &mut self,
        archive: &mut ZipArchive<R>,
        path: &str,
        depth: usize,
    ) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for index in 0..archive.len() {
            let (name, size) = archive::describe(archive, index)?;
            let (kind, inner_path) = (Kind::of(&name), path_in(path, &name));
            if matches!(kind, Kind::Class | Kind::Archive) {
                self.unpacked_bytes = self.unpacked_bytes.saturating_add(size);
                ensure!(
                    self.unpacked_bytes <= MAX_TOTAL_BYTES,
                    "it unpacks to over {}",
                    HumanBytes(MAX_TOTAL_BYTES)
                );
            }
            if kind == Kind::Class {
                let bytes = archive::class(archive, index)?;
                bytes.hash(&mut self.hasher);
                let Ok(mut shape) = Class::parse(&bytes).map(|class| class.shape()) else { continue };
                if !self.keeps_methods {
                    (shape.methods, shape.lambdas) = (None, None);
                }
                self.classes += 1;
                ensure!(self.classes <= MAX_CLASSES, "it has over {MAX_CLASSES} classes");
                names.push(shape.name.clone());
                self.survey.shapes.entry(shape.name.clone()).or_insert(shape);
            } else if kind == Kind::Archive {
                ensure!(depth < MAX_NESTING, "{inner_path} is nested in over {MAX_NESTING} archives");
                // A program may carry a file of that name that it never opens as a jar.
                let Ok(mut inner) = archive::open(archive::nested(archive, index)?) else {
                    notice::warn(format_args!(
                        "{inner_path} is not a jar, or is damaged, so it is copied as it is"
                    ));
                    continue;
                };
                let classes =
                    self.visit(&mut inner, &inner_path, depth + 1).with_context(|| format!("in {name}"))?;
                names.extend_from_slice(&classes);
                self.survey.nested.push((inner_path, classes));
            }
        }
        Ok(names)
    }
}

impl Survey {
    pub fn of<R: Read + Seek>(
        archive: &mut ZipArchive<R>,
        selection: &Selection,
        request: &Request,
    ) -> Result<Self> {
        let hierarchy = Hierarchy::new(selection);
        let (survey, hasher, unpacked_bytes, classes) = Default::default();
        let mut walk = Walk { survey, keeps_methods: !hierarchy.is_flat(), hasher, unpacked_bytes, classes };
        (&request.include, &request.exclude).hash(&mut walk.hasher);
        walk.visit(archive, "", 0)?;
        let mut survey = Self { digest: walk.hasher.finish(), ..walk.survey };
        if !hierarchy.is_flat() {
            survey.resolve(hierarchy, selection);
        }
        for (path, classes) in std::mem::take(&mut survey.nested) {
            if classes.iter().any(|class| selection.reaches(class) || survey.aliases.contains_key(class)) {
                survey.touched.insert(path);
            }
        }
        Ok(survey)
    }

    /// The supertypes of a class that is not in the archive are not known.
    fn ancestors(&self, shape: &Shape) -> Vec<Name> {
        let (mut seen, mut pending) = (FxHashSet::default(), Vec::from_iter(&shape.supertypes));
        let mut ancestors = Vec::new();
        while let Some(name) = pending.pop() {
            if seen.insert(name) {
                ancestors.push(name.clone());
                pending.extend(self.shapes.get(name).into_iter().flat_map(|shape| &shape.supertypes));
            }
        }
        ancestors
    }

    fn resolve(&mut self, mut hierarchy: Hierarchy, selection: &Selection) {
        for shape in self.shapes.values() {
            hierarchy.observe(shape);
            if shape.is_interface && hierarchy.names(&shape.name) {
                let ancestors = self.ancestors(shape);
                ancestors
                    .iter()
                    .filter_map(|name| self.shapes.get(name))
                    .for_each(|shape| hierarchy.observe(shape));
            }
        }
        // Interfaces are resolved twice, since a lambda's aliases depend on the supertypes of its interface.
        let interfaces = self.shapes.values().filter(|shape| shape.is_interface).map(|shape| &shape.name);
        let mut pending = Vec::from_iter(interfaces.chain(self.shapes.keys()).cloned());
        while !pending.is_empty() {
            for shape in pending.iter().filter_map(|name| self.shapes.get(name)) {
                let aliases = hierarchy
                    .resolve(shape, &if hierarchy.leads_down() { self.ancestors(shape) } else { Vec::new() });
                self.references.extend(
                    aliases
                        .unselected_references(selection)
                        .map(|[_, class, method]| [class, &b"."[..], method].concat()),
                );
                self.aliases.extend((!aliases.is_empty()).then(|| (shape.name.clone(), aliases)));
            }
            pending = std::mem::take(&mut hierarchy.unresolved).into_iter().collect();
        }
    }

    pub fn aliases(&self, class: &[u8]) -> Option<&Aliases> {
        self.aliases.get(class)
    }

    pub fn touches(&self, nested: &str) -> bool {
        self.touched.contains(nested)
    }

    pub fn class_names(&self) -> impl Iterator<Item = &Name> {
        self.shapes.keys()
    }
}
