//! Keeps the tables of `docs/probes.md` equal to the tapsets. What is above [`MARKER`] there is prose.

use std::{env, fs};

use observer_events::probe::Alias;

use crate::catalog;
use crate::jni::{ReturnKind, Row, Style, Table, Variable};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/probes.md");
const MARKER: &str = "<!-- The rest is generated from tapsets/. Run: JVMSCOPE_UPDATE_DOCS=1 cargo test -p observer-script reference -->\n";

#[test]
fn the_probe_reference_is_up_to_date() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, _) = page.split_once(MARKER).expect("docs/probes.md has lost its marker");
    let fresh = [prose, MARKER, &groups(), &jni_functions()].concat();
    if env::var_os("JVMSCOPE_UPDATE_DOCS").is_some() {
        fs::write(PAGE, &fresh).unwrap();
    }
    let is_fresh = fs::read_to_string(PAGE).unwrap() == fresh;
    assert!(
        is_fresh,
        "docs/probes.md is stale; run JVMSCOPE_UPDATE_DOCS=1 cargo test -p observer-script reference"
    );
}

fn groups() -> String {
    let catalog = catalog();
    let mut groups: Vec<Vec<&Alias>> = Vec::new();
    for alias in catalog.aliases.iter().filter(|alias| alias.group != "jni") {
        match groups.iter_mut().find(|group| group[0].group == alias.group) {
            Some(group) => group.push(alias),
            None => groups.push(vec![alias]),
        }
    }
    let mut text = String::new();
    for group in groups {
        text += &format!("\n## `{}`\n\n", group[0].group);
        // The VM's functions provide every monitor probe where the flag is off.
        let flag = group[0].flag.iter().filter(|_| group[0].group != "monitor");
        text.extend(flag.map(|flag| format!("An attached JVM needs `-XX:+{flag}`.\n\n")));
        let heading = if group[0].name.starts_with("hotspot.") { "`hotspot.`" } else { "probe" };
        text += &format!("| {heading} | variables | meaning |\n|---|---|---|\n");
        text.extend(group.into_iter().map(alias_row));
    }
    text
}

fn alias_row(alias: &Alias) -> String {
    let short = |name: &str| name.trim_start_matches("hotspot.").to_owned();
    let variables: Vec<_> =
        alias.fields.iter().map(|field| variable(&field.name, field.read.is_text())).collect();
    let ends = alias.pairing.as_ref().map(|pairing| format!(" Timed from `{}`.", short(&pairing.begin)));
    format!(
        "| `{}` | {} | {}{} |\n",
        short(&alias.name),
        variables.join(" "),
        alias.summary,
        ends.unwrap_or_default()
    )
}

fn variable(name: &str, is_text: bool) -> String {
    format!("`{name}{}`", if is_text { ":string" } else { "" })
}

fn jni_functions() -> String {
    let table = Table::embedded();
    let mut text = String::from("\n## `jni`\n\nBraces hold alternatives, among them these sets:\n\n");
    text.extend(
        table.sets.iter().map(|(name, members)| format!("- `{name}`: {}\n", members.replace(',', ", "))),
    );
    text += "\n| `hotspot.jni.` | variables | `ret` of `.return` | meaning |\n|---|---|---|---|\n";
    text.extend(table.rows.iter().map(family_row));
    text
}

fn family_row(row: &Row) -> String {
    let listed = |Variable { name, style, .. }: &Variable| variable(name, *style == Style::Text);
    let variables: Vec<_> = row.variables.iter().map(listed).collect();
    let result = match row.return_kind {
        ReturnKind::Value(Style::Hex) => "hex",
        ReturnKind::Value(Style::Decimal | Style::Status) => "decimal",
        ReturnKind::Value(Style::Text) => "string",
        ReturnKind::Nothing => "",
        ReturnKind::NeverReturns => "never returns",
    };
    let since = row.since.map(|release| format!(" Since JDK {release}.")).unwrap_or_default();
    format!("| `{}` | {} | {result} | {}{since} |\n", row.pattern, variables.join(" "), row.summary)
}
