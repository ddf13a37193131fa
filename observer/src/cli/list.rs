//! `list`, `-l` and `-L`.

use std::fmt::Write;

use anyhow::{Result, bail};
use wildmatch::WildMatch;

use super::did_you_mean;
use crate::probe::{Alias, Catalog};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Names,
    Variables,
    Descriptions,
}

pub fn render(catalog: &Catalog, pattern: &str, detail: Detail) -> Result<String> {
    let glob = WildMatch::new(pattern.trim());
    let matches = |alias: &&Alias| {
        [&alias.name, alias.name.trim_start_matches("hotspot."), &alias.group]
            .iter()
            .any(|name| glob.matches(name))
    };
    let mut text = String::new();
    for alias in catalog.aliases.iter().filter(matches) {
        text += &alias.name;
        for field in alias.fields.iter().filter(|_| detail != Detail::Names) {
            write!(text, " {}:{}", field.name, if field.read.is_text() { "string" } else { "long" })?;
        }
        if detail == Detail::Descriptions {
            let flag = alias.flag.as_ref().map(|flag| format!(", needs -XX:+{flag}")).unwrap_or_default();
            write!(text, "\n    {} (--events {}{flag})", alias.summary, alias.group)?;
        }
        text.push('\n');
    }
    if text.is_empty() {
        let names = catalog
            .aliases
            .iter()
            .flat_map(|alias| [alias.name.as_str(), alias.name.trim_start_matches("hotspot.")]);
        bail!("no probe matches `{pattern}`; {}`jvmscope list` shows them all", did_you_mean(pattern, names));
    }
    Ok(text)
}
