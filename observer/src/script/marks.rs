//! Probe points that name a mark, a function or a place in the kernel. Any `libjvm.so` means the target's own.

use super::diagnostic::{Diagnostic, Result};
use super::limits;
use super::syntax::ast::{Literal, Point};
use crate::probe::{Mark, MarkKind};

/// The mark that `point` spells out, perhaps with wildcards. `None` for a point of another form.
pub fn spelt_by(point: &Point) -> Result<Option<Mark>> {
    let kind = match point.path.as_str() {
        "process.mark" | "process.provider.mark" => MarkKind::Usdt,
        "process.function" | "process.function.call" => MarkKind::Function,
        "kernel.trace" => MarkKind::Tracepoint,
        "kernel.syscall" => MarkKind::Syscall,
        "kernel.syscall.return" => MarkKind::SyscallReturn,
        "timer.profile" if !point.has_arguments() => return Ok(Some(Mark::profile())),
        _ => return Ok(None),
    };
    let text = |argument: &Option<Literal>| match argument {
        Some(Literal::String(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    };
    let texts: Vec<_> = point.arguments.iter().map(text).collect();
    // `process.mark("x")`, with no path, means the target.
    let library = match (&point.arguments[0], &texts[0]) {
        (None, _) => None,
        (_, Some(path)) if path.rsplit('/').next() == Some("libjvm.so") => None,
        (_, Some(path)) if !path.is_empty() && !path.contains('*') => Some(path.clone()),
        _ => {
            return Err(Diagnostic::new(point.span, "`process` takes the path or the name of one file")
                .help("write `process(\"libjvm.so\")`, and choose the process with -p"));
        }
    };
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
        [Some(name)] => (usual_provider(name), name),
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

fn usual_provider(mark: &str) -> &'static str {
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
