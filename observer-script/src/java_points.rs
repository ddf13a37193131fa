//! SystemTap's `java(PID).class("C").method("m")` points, which the agent provides.

use std::cell::RefCell;
use std::collections::BTreeSet;

use observer_events::event::jvm::JvmInfo;
use observer_events::event::{Method, escape_controls, parameter_types, simple_name};
use observer_events::stream::Patterns;

use crate::diagnostic::{Diagnostic, Result};
use crate::syntax::ast::{Literal, Point};

const OVERLOADS_SHOWN: usize = 8;

#[derive(Debug)]
pub enum Process {
    Pid(u32),
    /// A pattern for the main class or the jar, with or without its package or folder.
    Named(String),
}

#[derive(Debug)]
pub struct JavaPoint {
    pub process: Process,
    /// The methods, as `--include` takes them.
    pub pattern: String,
    patterns: Patterns,
    parameters: Option<Vec<String>>,
    /// The parameters of the other overloads that have been called. This is `None` once the named one has been.
    others_called: RefCell<Option<BTreeSet<String>>>,
    /// The point as a script would write it.
    pub text: String,
    pub is_return: bool,
}

impl JavaPoint {
    /// Returns `None` for a point of another form.
    pub fn named_by(point: &Point) -> Result<Option<Self>> {
        if point.path != "java" && !point.path.starts_with("java.") {
            return Ok(None);
        }
        let error = |message: &str| {
            Diagnostic::new(point.span, message)
                .help("write `java(PID).class(\"com.acme.Db\").method(\"query\")`, perhaps with `.return`; the method may have its parameter types, as in `query(String, int)`")
        };
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        let (is_return, process, class, method) = match (point.path.as_str(), &point.arguments[..]) {
            (
                "java.class.method" | "java.class.method.return",
                [Some(process), Some(Literal::String(class)), Some(Literal::String(method)), end @ ..],
            ) if end.iter().all(Option::is_none) => (!end.is_empty(), process, text(class), text(method)),
            _ => return Err(error("a `java` point names a process, a class and a method")),
        };
        let (process, process_text) = match process {
            Literal::String(name) => (Process::Named(text(name)), format!("{:?}", text(name))),
            Literal::Long(pid @ 1..=0x7fff_ffff) => (Process::Pid(*pid as u32), pid.to_string()),
            Literal::Long(_) => return Err(error("this is no pid")),
        };
        if method.contains(':') {
            return Err(error("the agent hooks a method's entry and return, and not its lines"));
        }
        let (name, parameters) = match method.split_once('(') {
            None => (method.as_str(), None),
            Some((name, list)) => {
                let list =
                    list.strip_suffix(')').ok_or_else(|| error("the parameter types lack their `)`"))?;
                let types = list.split(',').map(|name| name.trim().replace("...", "[]").replace('/', "."));
                (name.trim(), Some(types.filter(|name| !name.is_empty()).collect()))
            }
        };
        if class.is_empty() || name.is_empty() || [&class, name].iter().any(|text| text.contains(['=', ':']))
        {
            return Err(error("this is no class and method"));
        }
        // As in Byteman, `^` takes in subtypes, and a class with no package is in any.
        let named = class.strip_prefix('^').map_or(class.clone(), |class| format!("{class}+"));
        let pattern = format!("{}{named}::{name}", if named.contains(['.', '/']) { "" } else { "**." });
        let ending = if is_return { ".return" } else { "" };
        let text = format!("java({process_text}).class({class:?}).method({method:?}){ending}");
        let (patterns, others_called) = (Patterns::new([&pattern]), Some(BTreeSet::new()).into());
        Ok(Some(Self { process, patterns, pattern, parameters, others_called, text, is_return }))
    }

    pub fn is_in(&self, jvm: &JvmInfo) -> bool {
        match &self.process {
            Process::Pid(pid) => *pid == jvm.pid.0,
            Process::Named(name) => {
                let main = &jvm.main_class;
                main.strip_suffix(name).is_some_and(|rest| rest.ends_with(['.', '/']))
                    || wildmatch::WildMatch::new(name).matches(main)
            }
        }
    }

    pub fn selects(&self, method: &Method) -> bool {
        if !method.matches(&self.patterns) {
            return false;
        }
        let Some(wanted) = &self.parameters else { return true };
        let actual = parameter_types(method.called_as()).unwrap_or_default();
        let is_it = |(wanted, actual): (&String, &String)| wanted == actual || wanted == simple_name(actual);
        let is_selected = actual.len() == wanted.len() && wanted.iter().zip(&actual).all(is_it);
        let mut others_called = self.others_called.borrow_mut();
        others_called.take_if(|_| is_selected);
        if let Some(others) = others_called.as_mut().filter(|others| others.len() < OVERLOADS_SHOWN) {
            others.insert(format!("{}({})", method.name, actual.join(", ")));
        }
        is_selected
    }

    /// Explains a point that has never fired, although methods of its name were called.
    pub fn missed_overloads(&self) -> Option<String> {
        let others = Vec::from_iter(self.others_called.take()?);
        (!others.is_empty()).then(|| {
            format!(
                "`{}` never fired, as the calls had other parameters: {}",
                self.text,
                escape_controls(&others.join(", "))
            )
        })
    }
}
