//! Expands probe points, through wildcards and aliases, to what really fires. The result is in source order.

use std::rc::Rc;

use observer_events::probe::{Alias, Catalog, Mark, MarkKind, Meaning, Requirement};
use observer_events::suggest::nearest;
use rustc_hash::FxHashMap;

use super::units::{SCRIPT, TAPSETS};
use super::{glob, timers};
use crate::diagnostic::{Diagnostic, Result};
use crate::java_points::JavaPoint;
use crate::limits::{self, expands_too_far};
use crate::marks;
use crate::program::{Nesting, Period, ReturnView};
use crate::source::Span;
use crate::syntax::ast::{AliasDefinition, Body, Condition, File, Literal, Point, Probe};

const SESSION_POINTS: [&str; 4] = ["begin", "end", "error", "never"];
/// The number of arguments that can be read of a system call or a native function.
const CALL_ARGUMENTS: u8 = 6;

/// One handler: a probe's body, at one place where it runs.
pub struct Binding<'a> {
    pub trigger: Trigger,
    /// The probe's name in messages.
    pub name: String,
    /// The probe's own point, with any wildcard filled in.
    pub name_in_script: String,
    /// The point that the aliases lead to.
    pub resolved: String,
    /// The probe point that led here.
    pub span: Span,
    pub conditions: Vec<Rc<Condition>>,
    /// The aliases that were expanded, outermost first.
    pub aliases: Vec<NamedAlias<'a>>,
    pub body: &'a Body,
    /// If this is not empty, the handler is a fallback, and runs only for a JVM that has none of these marks.
    pub unless: Vec<Mark>,
    /// The handler runs only for this point's methods.
    pub java: Option<Rc<JavaPoint>>,
}

impl Binding<'_> {
    pub fn site(&self) -> Option<&Site> {
        match &self.trigger {
            Trigger::Mark(site) => Some(site),
            _ => None,
        }
    }

    /// The prologues, the body and the epilogues, in the order in which they run.
    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        let prologues = self.aliases.iter().rev().map(|alias| &alias.definition.prologue);
        prologues.chain([self.body]).chain(self.aliases.iter().map(|alias| &alias.definition.epilogue))
    }
}

/// The numbers order handlers of one kind.
pub enum Trigger {
    Begin(i64),
    End(i64),
    Error(i64),
    Never,
    /// A change in a family's coverage.
    Coverage,
    UnendedWait,
    PolledWaits,
    Timer(Period),
    Mark(Site),
}

#[derive(Clone)]
pub struct Site {
    pub mark: Mark,
    pub requirement: Requirement,
    pub view: ReturnView,
    /// The number of the mark's arguments, or the maximum if no tapset knows the mark.
    pub arguments: u8,
    /// For a return: where its call begins, and how the two are paired.
    pub entry: Option<(Rc<Site>, Nesting)>,
}

impl Site {
    /// By its return, a function has reused the registers of its arguments.
    pub fn has_argument(&self, number: u8) -> bool {
        number <= self.arguments && (self.mark.kind != MarkKind::FunctionReturn || number == Mark::RESULT)
    }

    /// The argument that `$return` stands for.
    pub fn result(&self) -> Option<u8> {
        match self.entry.as_ref()?.1 {
            Nesting::Flat | Nesting::ByStackPointer => Some(Mark::RESULT),
            Nesting::Counted => (self.arguments > 0).then_some(1),
            Nesting::ByDepth => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct NamedAlias<'a> {
    name: &'a str,
    definition: &'a AliasDefinition,
    /// The position of the alias's file.
    pub unit: usize,
}

/// What a probe's own point hands down through the aliases.
#[derive(Clone, Copy)]
struct Request<'a> {
    body: &'a Body,
    span: Span,
    requirement: Requirement,
    optional: bool,
}

pub struct Expansion<'a> {
    catalog: &'a Catalog,
    aliases: Vec<NamedAlias<'a>>,
    by_name: FxHashMap<&'a str, Vec<NamedAlias<'a>>>,
    /// The aliases being expanded, outermost first, and the conditions met on the way.
    chain: Vec<NamedAlias<'a>>,
    conditions: Vec<Rc<Condition>>,
    /// The earlier `!` points in the lists being expanded, whose existence only the target can confirm.
    preferred: Vec<Mark>,
    steps: usize,
    tokens: usize,
    pub bindings: Vec<Binding<'a>>,
}

impl<'a> Expansion<'a> {
    pub fn new(files: &'a [File], catalog: &'a Catalog) -> Self {
        let (mut aliases, mut by_name) = (Vec::new(), FxHashMap::<_, Vec<NamedAlias<'_>>>::default());
        for (unit, file) in files.iter().enumerate() {
            for definition in &file.aliases {
                for name in &definition.names {
                    let alias = NamedAlias { name: &name.text, definition, unit };
                    let same_name = by_name.entry(alias.name).or_default();
                    // A folder that holds another `hotspot.*` tapset must not make each probe fire twice.
                    if same_name.last().is_none_or(|last| last.unit != TAPSETS || unit == TAPSETS) {
                        same_name.push(alias);
                        aliases.push(alias);
                    }
                }
            }
        }
        aliases.sort_by_key(|alias| alias.unit == SCRIPT);
        let (chain, conditions, preferred, bindings) = Default::default();
        Self { catalog, aliases, by_name, chain, conditions, preferred, steps: 0, tokens: 0, bindings }
    }

    /// Adds a binding for each place where the probe runs.
    pub fn probe(&mut self, Probe { points, body }: &'a Probe) -> Result<()> {
        self.list(points, |point| Request {
            body,
            span: point.span,
            requirement: Requirement::Named,
            optional: false,
        })
    }

    /// Adds a binding at `site`, the entry of the call whose return another binding handles. Gives its position,
    /// and the prologue that sets the variables of the entry's alias.
    pub fn bind_entry(&mut self, of: usize, site: &Site) -> Result<(usize, Option<&'a Body>)> {
        let at_return = &self.bindings[of];
        let alias = at_return.aliases.last().filter(|alias| alias.unit == TAPSETS).and_then(|alias| {
            // A system call's return has all the variables of its entry.
            if site.mark.kind == MarkKind::Syscall {
                return Some(alias);
            }
            let same_name = self.by_name.get(self.catalog.on_mark(&site.mark)?.name.as_str())?;
            same_name.iter().find(|alias| alias.unit == TAPSETS)
        });
        let prologue = alias.map(|alias| &alias.definition.prologue);
        let binding = Binding {
            trigger: Trigger::Mark(site.clone()),
            name: "@entry".into(),
            name_in_script: at_return.name_in_script.clone(),
            resolved: at_return.resolved.clone(),
            conditions: Vec::new(),
            aliases: Vec::new(),
            unless: at_return.unless.clone(),
            java: at_return.java.clone(),
            ..*at_return
        };
        self.spend_tokens(prologue.map_or(0, |prologue| prologue.tokens), binding.span)?;
        self.bindings.push(binding);
        Ok((self.bindings.len() - 1, prologue))
    }

    /// Counts code that is copied for a handler.
    pub fn spend_tokens(&mut self, tokens: usize, span: Span) -> Result<()> {
        self.tokens += tokens;
        if self.tokens > limits::EXPANDED_TOKENS {
            return Err(expands_too_far(span, limits::EXPANDED_TOKENS, "tokens"));
        }
        Ok(())
    }

    fn list(&mut self, points: &[Point], request: impl Fn(&Point) -> Request<'a>) -> Result<()> {
        let preferred = self.preferred.len();
        for point in points {
            let (bindings, conditions) = (self.bindings.len(), self.conditions.len());
            self.conditions.extend(point.condition.clone());
            self.point(point, request(point))?;
            self.conditions.truncate(conditions);
            if point.sufficient && self.bindings.len() > bindings {
                let uncertain = self.bindings[bindings..].iter().map(|binding| {
                    let site = binding.site().filter(|site| site.requirement == Requirement::Optional)?;
                    Some(Mark { unless: Vec::new(), ..site.mark.clone() })
                });
                let Some(uncertain) = uncertain.collect::<Option<Vec<_>>>() else { break };
                self.preferred.extend(uncertain);
            }
        }
        self.preferred.truncate(preferred);
        Ok(())
    }

    fn point(&mut self, point: &Point, mut request: Request<'a>) -> Result<()> {
        self.spend(1, request)?;
        request.optional |= point.optional;
        if request.optional || point.path.contains('*') {
            request.requirement = Requirement::Default;
        }
        if let Some(mark) = marks::named_by(point)? {
            return self.marks(point, mark, request);
        }
        if let Some(java) = JavaPoint::named_by(point)? {
            return self.java(point, java.into(), request);
        }
        if let Some(period) = timers::period_of(point)? {
            return self.bind(Trigger::Timer(period), point_text(point), request);
        }
        if point.path == "jvmscope.coverage" && !point.has_arguments() {
            return self.bind(Trigger::Coverage, point_text(point), request);
        }
        if point.path == "jvmscope.unended" && !point.has_arguments() {
            return self.bind(Trigger::UnendedWait, point_text(point), request);
        }
        if point.path == "jvmscope.polled" && !point.has_arguments() {
            return self.bind(Trigger::PolledWaits, point_text(point), request);
        }
        let before = self.bindings.len();
        if let [argument @ (None | Some(Literal::Long(_)))] = &point.arguments[..] {
            let order = if let Some(Literal::Long(order)) = argument { *order } else { 0 };
            let triggers =
                [Trigger::Begin(order), Trigger::End(order), Trigger::Error(order), Trigger::Never];
            for (name, trigger) in SESSION_POINTS.into_iter().zip(triggers) {
                if glob::matches(&point.path, name) {
                    self.bind(trigger, point_text(&Point { path: name.into(), ..point.clone() }), request)?;
                }
            }
        }
        request.optional |= self.bindings.len() > before;
        self.aliases(point, request)
    }

    fn java(&mut self, point: &Point, java: Rc<JavaPoint>, request: Request<'a>) -> Result<()> {
        let (path, first) =
            (if java.is_return { "__java.return" } else { "__java.entry" }, self.bindings.len());
        self.aliases(&Point { path: path.into(), arguments: vec![None; 2], ..point.clone() }, request)?;
        for binding in &mut self.bindings[first..] {
            if self.chain.is_empty() {
                binding.name_in_script.clone_from(&java.text);
            }
            (binding.resolved, binding.java) = (java.text.clone(), Some(java.clone()));
        }
        Ok(())
    }

    fn aliases(&mut self, point: &Point, request: Request<'a>) -> Result<()> {
        let mut matching = if point.has_arguments() {
            Vec::new()
        } else if point.path.contains('*') {
            self.spend(self.aliases.len(), request)?;
            let is_match = |alias: &&NamedAlias<'_>| {
                !alias.name.starts_with("__java.") && glob::matches(&point.path, alias.name)
            };
            self.aliases.iter().filter(is_match).copied().collect()
        } else {
            let find = |name| self.by_name.get(name);
            find(point.path.as_str())
                .or_else(|| find(canonical_name(&point.path)?))
                .cloned()
                .unwrap_or_default()
        };
        let mut suffix = None;
        if matching.is_empty() {
            match self.split_suffix(point) {
                Some(found) => (matching, suffix) = (found.0, Some(found.1)),
                None if request.optional || !self.preferred.is_empty() => return Ok(()),
                None => return Err(self.unknown(point)),
            }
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
            let points = &alias.definition.points;
            let extended = suffix
                .as_ref()
                .map(|suffix| Vec::from_iter(points.iter().map(|inner| extend(inner, suffix))));
            self.list(extended.as_ref().unwrap_or(points), |_| request)?;
            self.chain.pop();
        }
        Ok(())
    }

    /// Splits a point into the aliases that its first components name, and the rest.
    fn split_suffix(&self, point: &Point) -> Option<(Vec<NamedAlias<'a>>, Point)> {
        let plain = point.arguments.iter().take_while(|argument| argument.is_none()).count();
        point.path.match_indices('.').take(plain).enumerate().find_map(|(last, (dot, _))| {
            let aliases =
                self.by_name.get(&point.path[..dot]).filter(|aliases| aliases[0].unit != TAPSETS)?;
            let (path, arguments) = (point.path[dot + 1..].into(), point.arguments[last + 1..].into());
            Some((aliases.clone(), Point { path, arguments, ..point.clone() }))
        })
    }

    fn unknown(&self, point: &Point) -> Diagnostic {
        let path = &point.path;
        let error = Diagnostic::new(point.span, format!("no probe matches `{path}`"));
        if path.starts_with("hotspot.gc_collect_") {
            error.help(crate::NO_GC_COLLECT)
        } else if path.starts_with("timer.") {
            error.help("a timer is `timer.s(N)`, or has the unit `ms`, `us`, `ns`, `hz` or `jiffies`; `timer.profile` samples threads")
        } else if point.has_arguments() {
            error.help("jvmscope has marks, as in `process(\"libjvm.so\").mark(\"gc__begin\")`, `process(\"LIB\").function(\"NAME\")`, `kernel.trace(\"NAME\")` and timers")
        } else {
            let names = self.aliases.iter().map(|alias| alias.name).chain(SESSION_POINTS);
            error.help("`jvmscope list` shows every probe").suggest(path, names)
        }
    }

    fn marks(&mut self, point: &Point, pattern: Mark, request: Request<'a>) -> Result<()> {
        // Only the target can say whether it has a file, a function, or a mark that no tapset knows.
        let of_target = if request.optional {
            Request { requirement: Requirement::Optional, ..request }
        } else {
            request
        };
        match pattern.kind {
            // A glob such as `*.so` means libjvm, if the tapsets know the mark.
            MarkKind::Usdt if pattern.library.as_deref().is_none_or(marks::covers_libjvm) => {}
            MarkKind::Usdt => return self.bind_mark(&pattern, limits::MARK_ARGUMENTS, of_target),
            MarkKind::Tracepoint => return self.bind_mark(&pattern, limits::MARK_ARGUMENTS, request),
            MarkKind::Function => return self.bind_mark(&pattern, CALL_ARGUMENTS, of_target),
            MarkKind::FunctionReturn => return self.bind_mark(&pattern, Mark::RESULT, of_target),
            MarkKind::Syscall => return self.bind_mark(&pattern, CALL_ARGUMENTS, request),
            MarkKind::Timer => return self.bind_mark(&pattern, 0, request),
            MarkKind::SyscallReturn => return self.bind_mark(&pattern, Mark::RESULT, request),
        }
        let catalog = self.catalog;
        self.spend(catalog.aliases.len(), request)?;
        // Outside libjvm, `*` only says that no provider was given.
        let has_wildcard =
            pattern.library.is_none() && (pattern.provider.contains('*') || pattern.name.contains('*'));
        let request =
            if has_wildcard { Request { requirement: Requirement::Default, ..request } } else { request };
        let matches = |Alias { mark, .. }: &&Alias| {
            glob::matches(&pattern.name, &mark.name) && glob::matches(&pattern.provider, &mark.provider)
        };
        let known: Vec<_> = catalog.aliases.iter().filter(matches).collect();
        if !known.is_empty() {
            return known
                .iter()
                .try_for_each(|alias| self.bind_mark(&alias.mark, alias.arguments(), request));
        }
        if pattern.library.is_some() {
            return self.bind_mark(&pattern, limits::MARK_ARGUMENTS, of_target);
        }
        match (has_wildcard, request.optional) {
            (true, true) => Ok(()),
            (true, false) => {
                Err(Diagnostic::new(point.span, format!("no known mark matches `{}`", pattern.name))
                    .help("wildcards match the marks of the probes in `jvmscope list`; name others in full"))
            }
            (false, optional) => match self.misspelt(point, &pattern) {
                Some(error) if !optional => Err(error),
                _ => self.bind_mark(&pattern, limits::MARK_ARGUMENTS, of_target),
            },
        }
    }

    /// The tapsets cover the provider `hotspot`, which is the same from JDK 8 to 27, and the safepoints.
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
        let view = if self.tapset_alias().is_some() { ReturnView::Repaired } else { ReturnView::Raw };
        let Mark { kind, library, provider, name, .. } = mark;
        let library = library.as_deref().unwrap_or("libjvm.so");
        let provider = if provider == "*" { String::new() } else { format!(".provider(\"{provider}\")") };
        let mut site =
            Site { mark: mark.clone(), requirement: request.requirement, view, arguments, entry: None };
        if is_found_by_name(mark) {
            site.mark.unless = self.preferred.clone();
        } else if !self.preferred.is_empty() {
            site.requirement = site.requirement.min(Requirement::Default);
        }
        site.entry = self.entry_of(&site);
        let resolved = match kind {
            MarkKind::Usdt => format!("process(\"{library}\"){provider}.mark(\"{name}\")"),
            MarkKind::Function | MarkKind::FunctionReturn => {
                format!("process(\"{library}\").{}", Mark { library: None, ..mark.clone() })
            }
            _ => mark.to_string(),
        };
        self.bind(Trigger::Mark(site), resolved, request)
    }

    fn entry_of(&self, Site { mark, requirement, .. }: &Site) -> Option<(Rc<Site>, Nesting)> {
        let of_kind = |kind| (Mark { kind, ..mark.clone() }, CALL_ARGUMENTS);
        let ((mark, arguments), nesting) = match mark.kind {
            MarkKind::SyscallReturn => (of_kind(MarkKind::Syscall), Nesting::Flat),
            MarkKind::FunctionReturn => (of_kind(MarkKind::Function), Nesting::ByStackPointer),
            _ => {
                let name = [mark.name.strip_suffix("__return")?, "__entry"].concat();
                let alias = self.catalog.on_mark(&Mark { name, ..mark.clone() })?;
                let nesting = if matches!(alias.meaning, Meaning::MethodEntry | Meaning::MethodReturn) {
                    Nesting::ByDepth
                } else {
                    Nesting::Counted
                };
                ((alias.mark.clone(), alias.arguments()), nesting)
            }
        };
        // The raw view leaves out the entries that a replay supplies, whose times are not their own.
        Some((
            Rc::new(Site { mark, requirement: *requirement, view: ReturnView::Raw, arguments, entry: None }),
            nesting,
        ))
    }

    fn tapset_alias(&self) -> Option<&'a str> {
        self.chain.last().filter(|alias| alias.unit == TAPSETS).map(|alias| alias.name)
    }

    fn bind(
        &mut self,
        trigger: Trigger,
        resolved: String,
        Request { body, span, .. }: Request<'a>,
    ) -> Result<()> {
        if self.bindings.len() == limits::HANDLERS {
            return Err(expands_too_far(span, limits::HANDLERS, "handlers"));
        }
        if self.preferred.len() > limits::PREFERRED_POINTS {
            return Err(expands_too_far(span, limits::PREFERRED_POINTS, "points with `!` in one list"));
        }
        let unless = match &trigger {
            Trigger::Mark(site) if is_found_by_name(&site.mark) => Vec::new(),
            _ => self.preferred.clone(),
        };
        let name = match &trigger {
            Trigger::Mark(site) => self.tapset_alias().unwrap_or(&site.mark.name).into(),
            _ => resolved.clone(),
        };
        let name_in_script = self.chain.first().map_or(resolved.as_str(), |alias| alias.name).into();
        let (conditions, aliases) = (self.conditions.clone(), self.chain.clone());
        let binding = Binding {
            trigger,
            name,
            name_in_script,
            resolved,
            span,
            conditions,
            aliases,
            body,
            unless,
            java: None,
        };
        let of_conditions = binding.conditions.iter().map(|condition| condition.tokens);
        self.spend_tokens(binding.bodies().map(|body| body.tokens).chain(of_conditions).sum(), span)?;
        self.bindings.push(binding);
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

/// A mark that is found by name can be planned again as a fallback, and left out of a JVM that does not need it.
/// Any other mark is planned only once, so its fallback handlers are skipped instead.
fn is_found_by_name(mark: &Mark) -> bool {
    mark.library.is_some() || matches!(mark.kind, MarkKind::Function | MarkKind::FunctionReturn)
}

/// An alias's own point, with the components that its user wrote after the alias.
fn extend(inner: &Point, suffix: &Point) -> Point {
    let Point { path, arguments, span, .. } = inner.followed_by(suffix, suffix.span);
    Point { path, arguments, span, ..inner.clone() }
}

/// Formats a point that has no string arguments.
fn point_text(point: &Point) -> String {
    let components = point.path.split('.').zip(&point.arguments).map(|(name, argument)| match argument {
        Some(Literal::Long(number)) => format!("{name}({number})"),
        _ => name.into(),
    });
    Vec::from_iter(components).join(".")
}

/// IcedTea renamed one alias twice. The new names are not aliases here, or a wildcard would match it three times.
fn canonical_name(path: &str) -> Option<&'static str> {
    const CANONICAL: &str = "hotspot.vm_init_end";
    let versioned = path.strip_prefix(CANONICAL).is_some_and(|major| major.parse::<u8>().is_ok());
    (versioned || path == "hotspot_vm_init_end").then_some(CANONICAL)
}
