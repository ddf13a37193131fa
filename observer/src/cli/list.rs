//! `list`, `-l` and `-L`. They take probe point patterns, and `-l` and `-L` print as stap does.

use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use observer_events::probe::{Alias, Catalog, Mark};
use observer_events::suggest::did_you_mean;
use observer_script::{self, wildcard_matches};

use crate::session::has_function_and_usdt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Names,
    Variables,
    Descriptions,
}

/// The listing of `jvmscope.call` for each [`Detail`]. That probe is in no tapset, since it has no mark of its own.
const CALL_PROBE: [&str; 3] = [
    "jvmscope.call\n",
    "jvmscope.call name:string thread_id:long class:string method:string sig:string depth:long elapsed_ns:long cpu_ns:long probestr:string\n",
    "jvmscope.call thread_id:long class:string method:string sig:string depth:long elapsed_ns:long cpu_ns:long\n    A call was completed; print_call_tree() shows it. (only in scripts, needs -XX:+DTraceMethodProbes)\n",
];

pub fn render(catalog: &Catalog, pattern: &str, detail: Detail) -> Result<String> {
    if let Some(listing) = render_marks(catalog, pattern.trim(), detail) {
        return Ok(listing);
    }
    if pattern.trim().starts_with("syscall.") {
        return system_calls(pattern.trim(), detail);
    }
    if pattern.trim().starts_with("jvmscope.") && wildcard_matches(pattern.trim(), "jvmscope.call") {
        return Ok(CALL_PROBE[detail as usize].into());
    }
    if pattern.trim().starts_with("timer.") && wildcard_matches(pattern.trim(), &catalog.profile.name) {
        return Ok(timer(catalog, detail));
    }
    ensure!(
        !pattern.contains("gc_collect_"),
        "no probe matches `{pattern}`: {}",
        observer_script::NO_GC_COLLECT
    );
    let mut aliases = select(catalog, pattern.trim());
    if aliases.is_empty() {
        let names = catalog.aliases.iter().flat_map(|alias| [alias.name.as_str(), short_name(alias)]);
        bail!("no probe matches `{pattern}`; {}`jvmscope list` shows them all", did_you_mean(pattern, names));
    }
    if detail != Detail::Descriptions {
        aliases.sort_by_key(|alias| &alias.name);
    }
    let mut text = String::new();
    for alias in aliases {
        let (name, fields) = (&alias.name, fields(alias));
        match detail {
            Detail::Names => writeln!(text, "{name}")?,
            Detail::Variables => {
                let summary = if name.ends_with(".return") { "retstr" } else { "probestr" };
                writeln!(text, "{name} name:string{fields} {summary}:string{}", arguments(alias))?;
            }
            Detail::Descriptions => {
                let needs = match (has_function_and_usdt(&alias.mark), &alias.flag) {
                    _ if alias.mark == Mark::io() => "from the kernel".into(),
                    ((true, true), _) => "from USDT or the VM's functions".into(),
                    ((true, false), _) => "from the VM's functions".into(),
                    (_, Some(flag)) => format!("from USDT, needs -XX:+{flag}"),
                    (_, None) => "from USDT".into(),
                };
                let since = alias.since.map(|release| format!(", since JDK {release}")).unwrap_or_default();
                writeln!(
                    text,
                    "{name}{fields}\n    {} (--events {}, {needs}{since})",
                    alias.summary, alias.group
                )?;
            }
        }
    }
    if (pattern, detail) == ("**", Detail::Descriptions) {
        text += CALL_PROBE[detail as usize];
        text += &timer(catalog, detail);
    }
    Ok(text)
}

fn timer(catalog: &Catalog, detail: Detail) -> String {
    let Alias { name, summary, .. } = &catalog.profile;
    if detail == Detail::Descriptions {
        format!("{name}\n    {summary} (only in scripts)\n")
    } else {
        format!("{name}\n")
    }
}

/// For `process("libjvm.so").mark("gc__*")`, with or without `.provider(...)`: the tapsets' marks that match.
fn render_marks(catalog: &Catalog, pattern: &str, detail: Detail) -> Option<String> {
    let (rest, name) = pattern.strip_suffix("\")")?.rsplit_once("\").mark(\"")?;
    let (process, provider) = rest.split_once("\").provider(\"").unwrap_or((rest, "*"));
    let library = process.strip_prefix("process(\"")?.rsplit('/').next()?;
    let matches = |Alias { mark, .. }: &&Alias| {
        library == "libjvm.so"
            && wildcard_matches(provider, &mark.provider)
            && wildcard_matches(name, &mark.name)
    };
    let line = |alias: &Alias| {
        let arguments = if detail == Detail::Names { String::new() } else { arguments(alias) };
        format!("{process}\").mark(\"{}\"){arguments}\n", alias.mark.name)
    };
    let mut lines: Vec<_> = catalog.aliases.iter().filter(matches).map(line).collect();
    lines.sort();
    (!lines.is_empty()).then(|| lines.concat())
}

fn system_calls(pattern: &str, detail: Detail) -> Result<String> {
    let mut lines = Vec::new();
    for (call, arguments) in observer_script::system_calls() {
        let typed = |(name, style): &(&str, &str)| {
            format!(" {name}:{}", if *style == "s" { "string" } else { "long" })
        };
        let variables =
            format!(" name:string{} argstr:string", String::from_iter(arguments.iter().map(typed)));
        for (suffix, result) in [("", ""), (".return", " retval:long retstr:string")] {
            let name = format!("syscall.{call}{suffix}");
            if wildcard_matches(pattern, &name) {
                lines.push(if detail == Detail::Names {
                    name + "\n"
                } else {
                    format!("{name}{variables}{result}\n")
                });
            }
        }
    }
    ensure!(!lines.is_empty(), "no system call matches `{pattern}`");
    lines.sort();
    Ok(lines.concat())
}

/// Returns what the pattern would match in a script. If nothing does, the pattern is a group or omits `hotspot.`.
fn select<'a>(catalog: &'a Catalog, pattern: &str) -> Vec<&'a Alias> {
    let all = catalog.aliases.iter();
    let in_full: Vec<_> = all.clone().filter(|alias| wildcard_matches(pattern, &alias.name)).collect();
    if !in_full.is_empty() {
        return in_full;
    }
    all.filter(|alias| alias.group == pattern || wildcard_matches(pattern, short_name(alias))).collect()
}

fn short_name(alias: &Alias) -> &str {
    alias.name.trim_start_matches("hotspot.")
}

fn fields(alias: &Alias) -> String {
    let fields = alias.fields.iter();
    fields
        .map(|field| format!(" {}:{}", field.name, if field.read.is_text() { "string" } else { "long" }))
        .collect()
}

fn arguments(alias: &Alias) -> String {
    (1..=alias.arguments()).map(|arg| format!(" $arg{arg}:long")).collect()
}

#[cfg(test)]
mod tests {
    use observer_script::catalog;

    use super::*;

    #[test]
    fn one_star_stays_inside_a_component() {
        let catalog = catalog();
        let count = |pattern| render(&catalog, pattern, Detail::Names).unwrap().lines().count();
        let patterns = ["hotspot.*", "*.*", "hotspot.jni.*", "hotspot.jni.**", "**", "jni", "gc_*"];
        assert_eq!(patterns.map(count), [48, 49, 238, 475, 524, 475, 2]);
    }

    #[test]
    fn variables_are_listed_as_stap_lists_them() {
        assert_eq!(
            render(&catalog(), "hotspot.jni.FindClass**", Detail::Variables).unwrap(),
            "hotspot.jni.FindClass name:string env:long clazz:string probestr:string $arg1:long $arg2:long\n\
             hotspot.jni.FindClass.return name:string ret:long retstr:string $arg1:long\n"
        );
    }

    #[test]
    fn marks_are_listed_with_their_arguments() {
        let list = |pattern| render(&catalog(), pattern, Detail::Variables).ok();
        let expected = "process(\"libjvm.so\").mark(\"gc__begin\") $arg1:long\nprocess(\"libjvm.so\").mark(\"gc__end\")\n";
        assert_eq!(list(r#"process("libjvm.so").mark("gc__*")"#).as_deref(), Some(expected));
        assert_eq!(list(r#"process("libjvm.so").provider("hs_private").mark("gc__*")"#), None);
        assert_eq!(list(r#"process("libc.so.6").mark("*")"#), None);
    }
}
