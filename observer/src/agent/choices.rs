//! Tells the user where patterns have led, and which of their paths lead nowhere.

use std::collections::{BTreeMap, BTreeSet};

use observer_agent::capture::{self, Path, Root};
use observer_agent::rewrite::descriptor;
use observer_agent::selection::split_alias;
use observer_events::event::captured::{Captured, JavaValue};
use observer_events::event::{Method, Pid, java_type};
use observer_events::notice;
use observer_events::stream::Patterns;

use super::method_table::first_of;

/// A path of `--values`, and what is known of the methods that it is for.
struct Request {
    patterns: Patterns,
    path: String,
    root: Root,
    has_method: bool,
    has_root: bool,
}

#[derive(Default)]
pub struct Choices {
    /// For each type that a pattern names, the methods of other classes that it has led to, and whether each has been reported.
    led_to: BTreeMap<String, BTreeMap<String, bool>>,
    requests: Vec<Request>,
    failed_paths: BTreeSet<String>,
}

impl Choices {
    pub fn new(values: &[String]) -> Self {
        let requests = values.iter().flat_map(|text| {
            let (pattern, paths) = capture::split(text.as_bytes());
            paths.filter_map(|path| Path::parse(path).ok()).map(move |Path { text, root, .. }| Request {
                patterns: Patterns::new([pattern]),
                path: String::from_utf8_lossy(&text).into(),
                root,
                has_method: false,
                has_root: false,
            })
        });
        Self { requests: requests.collect(), ..Self::default() }
    }

    pub fn add(&mut self, method: &Method) {
        for alias in &method.aliases {
            let name = format!("{}.{}", java_type(&method.class), method.name);
            let named = String::from_utf8_lossy(split_alias(alias.as_bytes()).0);
            self.led_to.entry(java_type(&named)).or_default().entry(name).or_default();
        }
        for request in
            self.requests.iter_mut().filter(|request| !request.has_root && method.matches(&request.patterns))
        {
            request.has_method = true;
            request.has_root = descriptor::parse(method.called_as().as_bytes())
                .is_ok_and(|descriptor| request.root.is_in(method.name.as_bytes(), &descriptor));
        }
    }

    /// Warns once of each path that names a field which does not exist.
    pub fn check(&mut self, pid: Pid, captured: &Captured) {
        for (path, value) in captured.decode().paths {
            if let JavaValue::Error(why) = value
                && self.failed_paths.len() < capture::MAX_PATHS
                && self.failed_paths.insert(path.to_string())
            {
                notice::warn(format_args!("the path {path} has led nowhere in pid {pid}: {why}"));
            }
        }
    }

    pub fn report(&mut self, pid: Pid) {
        for (named, methods) in &mut self.led_to {
            let new = methods
                .iter_mut()
                .filter_map(|(name, reported)| (!std::mem::replace(reported, true)).then_some(name.as_str()));
            let new = Vec::from_iter(new.inspect(|name| tracing::debug!(?named, ?name, "chosen")));
            if !new.is_empty() {
                notice::say(format_args!(
                    "for {named}, tracing the code that runs in pid {pid}: {}",
                    first_of(&new)
                ));
            }
        }
        for request in self.requests.extract_if(.., |request| request.has_method && !request.has_root) {
            notice::warn(format_args!(
                "no method that was selected for {} in pid {pid} has such a value",
                request.path
            ));
        }
    }
}
