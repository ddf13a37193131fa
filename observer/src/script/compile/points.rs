//! Expands probe points, through wildcards and aliases, to what really fires. The result is in source order.

use rustc_hash::FxHashMap;

use super::captures::last_argument;
use super::glob;
use crate::probe::{Alias, Catalog, Demand, Mark};
use crate::script::diagnostic::{Diagnostic, Result};
use crate::script::program::View;
use crate::script::source::Span;
use crate::script::syntax::ast::{AliasDefinition, Body, File, Point};
use crate::script::{limits, marks, nearest};

/// One handler: a probe's body, at one place where it runs.
pub struct Binding<'a> {
    pub trigger: Trigger,
    /// What messages call the place.
    pub name: String,
    /// The probe point that led here.
    pub span: Span,
    /// In the order in which they run: that of the alias nearest to the mark comes first.
    pub prologues: Vec<&'a Body>,
    pub body: &'a Body,
}

impl<'a> Binding<'a> {
    /// Every variable that the prologues or the body write, whether or not the handler needs it.
    pub fn written_variables(&self) -> Vec<&'a str> {
        let mut names = Vec::new();
        for statement in self.prologues.iter().chain([&self.body]).flat_map(|body| &body.statements) {
            statement.walk(&mut |expr| names.extend(expr.kind.target().map(|name| name.text.as_str())));
        }
        names
    }
}

pub enum Trigger {
    Begin,
    End,
    Mark(Site),
}

pub struct Site {
    pub mark: Mark,
    pub demand: Demand,
    pub view: View,
    /// How many the mark has, or may have if no tapset knows it.
    pub arguments: u8,
}

pub fn expand<'a>(
    file: &'a File,
    library: &'a [AliasDefinition],
    catalog: &Catalog,
) -> Result<Vec<Binding<'a>>> {
    let aliases: Vec<_> = named(library, true).chain(named(&file.aliases, false)).collect();
    let mut by_name = FxHashMap::<_, Vec<_>>::default();
    for alias in &aliases {
        by_name.entry(alias.name).or_default().push(*alias);
    }
    let mut expansion =
        Expansion { catalog, aliases, by_name, chain: Vec::new(), steps: 0, tokens: 0, bindings: Vec::new() };
    for probe in &file.probes {
        for point in &probe.points {
            let request =
                Request { body: &probe.body, span: point.span, demand: Demand::Named, optional: false };
            expansion.point(point, request)?;
        }
    }
    Ok(expansion.bindings)
}

#[derive(Clone, Copy)]
struct NamedAlias<'a> {
    name: &'a str,
    definition: &'a AliasDefinition,
    built_in: bool,
}

fn named(definitions: &[AliasDefinition], built_in: bool) -> impl Iterator<Item = NamedAlias<'_>> {
    definitions.iter().flat_map(move |definition| {
        definition.names.iter().map(move |name| NamedAlias { name: &name.text, definition, built_in })
    })
}

/// What a probe's own point hands down through the aliases.
#[derive(Clone, Copy)]
struct Request<'a> {
    body: &'a Body,
    span: Span,
    demand: Demand,
    optional: bool,
}

struct Expansion<'a, 'c> {
    catalog: &'c Catalog,
    aliases: Vec<NamedAlias<'a>>,
    by_name: FxHashMap<&'a str, Vec<NamedAlias<'a>>>,
    /// The aliases being expanded, outermost first.
    chain: Vec<NamedAlias<'a>>,
    steps: usize,
    tokens: usize,
    bindings: Vec<Binding<'a>>,
}

impl<'a> Expansion<'a, '_> {
    fn point(&mut self, point: &Point, mut request: Request<'a>) -> Result<()> {
        self.spend(1, request)?;
        request.optional |= point.optional;
        if request.optional || point.path.contains('*') {
            request.demand = Demand::Default;
        }
        if let Some(mark) = marks::spelt_by(point)? {
            return self.marks(point, mark, request);
        }
        match (point.path.as_str(), point.has_arguments()) {
            ("begin", false) => self.bind(Trigger::Begin, "begin", request),
            ("end", false) => self.bind(Trigger::End, "end", request),
            _ => self.aliases(point, request),
        }
    }

    fn aliases(&mut self, point: &Point, request: Request<'a>) -> Result<()> {
        let matching = if point.has_arguments() {
            Vec::new()
        } else if point.path.contains('*') {
            self.spend(self.aliases.len(), request)?;
            self.aliases.iter().filter(|alias| glob::matches(&point.path, alias.name)).copied().collect()
        } else {
            let find = |name| self.by_name.get(name);
            find(point.path.as_str())
                .or_else(|| find(usual_spelling(&point.path)?))
                .cloned()
                .unwrap_or_default()
        };
        if matching.is_empty() {
            return match unsupported(point) {
                Some(error) => Err(error),
                None if request.optional => Ok(()),
                None => Err(self.unknown(point)),
            };
        }
        for alias in matching {
            if self.chain.iter().any(|outer| std::ptr::eq(outer.definition, alias.definition)) {
                let message = format!("the alias `{}` is defined in terms of itself", alias.name);
                return Err(Diagnostic::new(point.span, message));
            }
            if self.chain.len() == limits::ALIAS_DEPTH {
                let message = format!("aliases are nested deeper than the limit of {}", limits::ALIAS_DEPTH);
                return Err(Diagnostic::new(request.span, message));
            }
            self.chain.push(alias);
            alias.definition.points.iter().try_for_each(|point| self.point(point, request))?;
            self.chain.pop();
        }
        Ok(())
    }

    fn unknown(&self, point: &Point) -> Diagnostic {
        let path = &point.path;
        let error = Diagnostic::new(point.span, format!("no probe matches `{path}`"));
        if path.starts_with("hotspot.gc_collect_") {
            error.help("no JDK since 7 has its mark; use `hotspot.gc_begin` and `hotspot.gc_end`, which have `collector`, `kind` and `cause`")
        } else if point.has_arguments() {
            error.help("only `process(\"libjvm.so\").provider(\"...\").mark(\"...\")` takes arguments")
        } else {
            let names = self.aliases.iter().map(|alias| alias.name).chain(["begin", "end"]);
            error.help("`jvmscope list` shows every probe").suggest(path, names)
        }
    }

    fn marks(&mut self, point: &Point, pattern: Mark, request: Request<'a>) -> Result<()> {
        let catalog = self.catalog;
        self.spend(catalog.aliases.len(), request)?;
        let has_wildcard = pattern.provider.contains('*') || pattern.name.contains('*');
        let request = if has_wildcard { Request { demand: Demand::Default, ..request } } else { request };
        let matches = |Alias { mark, .. }: &&Alias| {
            glob::matches(&pattern.name, &mark.name) && glob::matches(&pattern.provider, &mark.provider)
        };
        let known: Vec<_> = catalog.aliases.iter().filter(matches).collect();
        if !known.is_empty() {
            return known
                .iter()
                .try_for_each(|alias| self.bind_mark(&alias.mark, arguments_of(alias), request));
        }
        match (has_wildcard, request.optional) {
            (true, true) => Ok(()),
            (true, false) => {
                Err(Diagnostic::new(point.span, format!("no known mark matches `{}`", pattern.name))
                    .help("wildcards match the marks of the probes in `jvmscope list`; name others in full"))
            }
            (false, optional) => match self.misspelt(point, &pattern) {
                Some(error) if !optional => Err(error),
                // Only the target can say whether it has this mark.
                _ => self.bind_mark(&pattern, limits::MARK_ARGUMENTS, request),
            },
        }
    }

    /// The tapsets cover the provider `hotspot`, which is the same from JDK 8 to 25, and the safepoints.
    fn misspelt(&self, point: &Point, mark: &Mark) -> Option<Diagnostic> {
        if mark.provider != "hotspot" && !mark.name.starts_with("safepoint") {
            return None;
        }
        let known = || self.catalog.aliases.iter().map(|alias| &alias.mark);
        let name = nearest(&mark.name, known().map(|mark| mark.name.as_str()))?;
        let provider = &known().find(|mark| mark.name == name)?.provider;
        let error = Diagnostic::new(point.span, format!("HotSpot has no mark `{mark}`"));
        Some(error.help(format!("did you mean `provider(\"{provider}\").mark(\"{name}\")`?")))
    }

    fn bind_mark(&mut self, mark: &Mark, arguments: u8, request: Request<'a>) -> Result<()> {
        let tapset_alias = self.chain.last().filter(|alias| alias.built_in);
        let view = if tapset_alias.is_some() { View::Repaired } else { View::Raw };
        let name = tapset_alias.map_or(mark.name.as_str(), |alias| alias.name);
        self.bind(
            Trigger::Mark(Site { mark: mark.clone(), demand: request.demand, view, arguments }),
            name,
            request,
        )
    }

    fn bind(&mut self, trigger: Trigger, name: &str, Request { body, span, .. }: Request<'a>) -> Result<()> {
        let prologues: Vec<_> = self.chain.iter().rev().map(|alias| &alias.definition.prologue).collect();
        self.tokens += body.tokens + prologues.iter().map(|prologue| prologue.tokens).sum::<usize>();
        if self.bindings.len() == limits::HANDLERS {
            return Err(expands_too_far(span, limits::HANDLERS, "handlers"));
        }
        if self.tokens > limits::EXPANDED_TOKENS {
            return Err(expands_too_far(span, limits::EXPANDED_TOKENS, "tokens"));
        }
        self.bindings.push(Binding { trigger, name: name.into(), span, prologues, body });
        Ok(())
    }

    fn spend(&mut self, steps: usize, request: Request<'_>) -> Result<()> {
        self.steps += steps;
        if self.steps > limits::EXPANSION_STEPS {
            return Err(expands_too_far(request.span, limits::EXPANSION_STEPS, "steps"));
        }
        Ok(())
    }
}

fn expands_too_far(span: Span, limit: usize, unit: &str) -> Diagnostic {
    Diagnostic::new(span, format!("the script's probe points expand past the limit of {limit} {unit}"))
}

/// A tapset's fields cover all the arguments of its mark.
fn arguments_of(alias: &Alias) -> u8 {
    alias.fields.iter().map(|field| last_argument(field.read)).max().unwrap_or(0)
}

/// IcedTea renamed one alias twice. The new names are not aliases here, or a wildcard would match it thrice.
fn usual_spelling(path: &str) -> Option<&'static str> {
    const USUAL: &str = "hotspot.vm_init_end";
    let versioned = path.strip_prefix(USUAL).is_some_and(|major| major.parse::<u8>().is_ok());
    (versioned || path == "hotspot_vm_init_end").then_some(USUAL)
}

fn unsupported(point: &Point) -> Option<Diagnostic> {
    let construct = match point.path.split('.').collect::<Vec<_>>().as_slice() {
        ["timer", ..] => "timers".into(),
        ["begin" | "end"] => "sequence numbers on `begin` and `end`".into(),
        [name @ ("error" | "never" | "oneshot")] => format!("the probe `{name}`"),
        _ => return None,
    };
    Some(Diagnostic::unsupported(point.span, construct))
}
