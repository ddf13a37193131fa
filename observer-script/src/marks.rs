//! Probe points that name a mark, a function or a place in the kernel. Any `libjvm.so` means the target's own.

use observer_events::probe::{Mark, MarkKind};
use wildmatch::WildMatch;

use super::diagnostic::{Diagnostic, Result};
use super::limits;
use super::syntax::ast::{Literal, Point};

/// Returns the mark that `point` names directly, perhaps with wildcards, or `None` for a point of another form.
pub fn named_by(point: &Point) -> Result<Option<Mark>> {
    let (kind, has_library) = match point.path.as_str() {
        "kernel.trace" => (MarkKind::Tracepoint, false),
        "kernel.syscall" => (MarkKind::Syscall, false),
        "kernel.syscall.return" => (MarkKind::SyscallReturn, false),
        "timer.profile" if !point.has_arguments() => return Ok(Some(Mark::profile())),
        path => {
            let Some(rest) = path.strip_prefix("process.") else { return Ok(None) };
            let in_library = rest.strip_prefix("library.");
            let kind = match in_library.unwrap_or(rest) {
                "mark" | "provider.mark" => MarkKind::Usdt,
                "function" | "function.call" => MarkKind::Function,
                "function.return" => MarkKind::FunctionReturn,
                _ => return Ok(None),
            };
            (kind, in_library.is_some())
        }
    };
    let text = |argument: &Option<Literal>| match argument {
        Some(Literal::String(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    };
    let file = |component: usize| text(&point.arguments[component]).filter(|path| !path.is_empty());
    if point.arguments[0].is_some() && file(0).is_none() {
        return Err(Diagnostic::new(point.span, "`process` takes the path or the name of a file")
            .help("write `process(\"libjvm.so\")`, and choose the process with -p"));
    }
    if has_library && file(1).is_none() {
        return Err(Diagnostic::new(point.span, "`library` takes the path or the name of a file")
            .help("write `process.library(\"libc.so.6\")`"));
    }
    // The command line chooses the processes, so with a library the executable does not matter. `process.mark("x")`,
    // with no path, means the target's libjvm.
    let library = file(has_library.into()).filter(|path| !means_libjvm(path));
    let texts: Vec<_> = point.arguments[has_library.into()..].iter().map(text).collect();
    if kind != MarkKind::Usdt {
        // A tracepoint may be written with its subsystem, as in `sched:sched_switch`.
        let name = texts[1].as_deref().and_then(|name| name.rsplit(':').next());
        let whole = name.filter(|name| (1..=limits::NAME_BYTES).contains(&name.len()) && !name.contains('*'));
        let name = whole.ok_or_else(|| {
            Diagnostic::new(point.span, "this takes one whole name, as a string with no wildcard")
        })?;
        return Ok(Some(Mark { kind, library, ..Mark::new("", name) }));
    }
    let (provider, name) = match &texts[1..] {
        [Some(name)] if library.is_some() => ("*", name),
        [Some(name)] => (default_provider(name), name),
        [Some(provider), Some(name)] => (provider.as_str(), name),
        _ => return Err(Diagnostic::new(point.span, "`provider` and `mark` each take a string")),
    };
    let is_name = |text: &str| {
        (1..=limits::NAME_BYTES).contains(&text.len())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-*".contains(&byte))
    };
    if !is_name(provider) || !is_name(name) {
        let message =
            format!("a provider or mark is named by 1 to {} letters, digits, `_` or `*`", limits::NAME_BYTES);
        return Err(Diagnostic::new(point.span, message));
    }
    if library.is_some() && (name.contains('*') || (provider.contains('*') && provider != "*")) {
        return Err(Diagnostic::new(point.span, "outside libjvm.so, a mark must be named in full"));
    }
    // DTrace's spelling, `gc-begin`, is accepted too.
    Ok(Some(Mark { library, ..Mark::new(provider, &name.replace('-', "__")) }))
}

/// A glob such as `*libjvm*` also means libjvm. A glob such as `*.so` does not, since it is meant for other files too.
fn means_libjvm(path: &str) -> bool {
    file_name(path).contains("jvm") && covers_libjvm(path)
}

pub fn covers_libjvm(path: &str) -> bool {
    WildMatch::new(file_name(path)).matches("libjvm.so")
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn default_provider(mark: &str) -> &'static str {
    if mark.contains('*') {
        "*"
    } else if mark.starts_with("safepoint") {
        "hs_private"
    } else if mark.starts_with(|first: char| first.is_ascii_uppercase()) {
        "hotspot_jni"
    } else {
        "hotspot"
    }
}
