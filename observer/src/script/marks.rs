//! Probe points of the form `process("libjvm.so").mark("x")`. They can only name the target's own libjvm.

use super::diagnostic::{Diagnostic, Result};
use super::limits;
use super::syntax::ast::{Literal, Point};
use crate::probe::Mark;

/// The mark that `point` spells out, perhaps with wildcards. `None` for a point of another form.
pub fn spelt_by(point: &Point) -> Result<Option<Mark>> {
    if !matches!(point.path.as_str(), "process.mark" | "process.provider.mark") {
        return Ok(None);
    }
    let text = |argument: &Option<Literal>| match argument {
        Some(Literal::String(bytes)) => Some(String::from_utf8_lossy(bytes).into_owned()),
        _ => None,
    };
    let texts: Vec<_> = point.arguments.iter().map(text).collect();
    // `process.mark("x")`, with no path, means the target.
    let is_libjvm = |path: &String| path.rsplit('/').next() == Some("libjvm.so");
    if point.arguments[0].is_some() && !texts[0].as_ref().is_some_and(is_libjvm) {
        return Err(Diagnostic::new(point.span, "jvmscope traces marks in libjvm.so only")
            .help("write `process(\"libjvm.so\")`"));
    }
    let (provider, name) = match &texts[1..] {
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
    // DTrace's spelling, `gc-begin`, is accepted too.
    Ok(Some(Mark::new(provider, &name.replace('-', "__"))))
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
