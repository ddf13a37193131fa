//! Derives the catalogue of probes from the tapsets, so that the two cannot disagree.
//!
//! `tapsets/README.md` describes the tags that are read here.

use observer_events::event::coverage::Family;
use observer_events::probe::{
    Alias, Catalog, DerivedField, Field, GcField, Meaning, Pairing, Read, Scope, TextPart,
};

use super::diagnostic::{Diagnostic, Result};
use super::source::Sources;
use super::syntax::ast::{AliasDefinition, Expr, ExprKind, Statement};
use super::{jni, marks, tapset};

/// Every probe that the embedded tapsets define.
pub fn catalog() -> Catalog {
    let mut sources = Sources::default();
    tapset::load(&mut sources)
        .and_then(|definitions| derive(&definitions))
        .unwrap_or_else(|error| panic!("a built-in tapset is broken\n{}", error.into_error(&sources)))
}

/// Returns the probes of the `.stp` tapsets, followed by those of the JNI table.
pub fn derive(definitions: &[AliasDefinition]) -> Result<Catalog> {
    let mut aliases: Vec<_> = definitions.iter().map(alias).collect::<Result<_>>()?;
    aliases.extend(jni::Table::embedded().aliases());
    Ok(Catalog::new(aliases))
}

fn alias(definition: &AliasDefinition) -> Result<Alias> {
    let name = &definition.names[0];
    let invalid = |message: &str| Diagnostic::new(name.span, message);
    let mark = match definition.points.as_slice() {
        [point] => marks::named_by(point)?,
        _ => None,
    };
    let mark = mark.ok_or_else(|| invalid("a tapset's alias must sit on one mark"))?;
    let mut alias = Alias::new(name.text.clone(), String::new(), "", mark);
    alias.fields = definition.prologue.statements.iter().filter_map(field).collect();
    let lines = definition.doc.iter().flat_map(|doc| doc.lines());
    for line in
        lines.map(|line| line.trim_start_matches([' ', '*']).trim_end()).filter(|line| !line.is_empty())
    {
        apply_doc_line(&mut alias, line)
            .map_err(|InvalidTag| invalid(&format!("cannot understand `{line}`")))?;
    }
    if alias.summary.is_empty() || alias.group.is_empty() {
        return Err(invalid("a tapset's alias needs a summary and a `@group`"));
    }
    Ok(alias)
}

struct InvalidTag;

fn apply_doc_line(alias: &mut Alias, line: &str) -> std::result::Result<(), InvalidTag> {
    let (tag, value) = line.split_once(' ').unwrap_or((line, ""));
    match tag {
        "@group" => alias.group = value.into(),
        "@family" => {
            alias.family =
                Some(Family::ALL.into_iter().find(|family| family.name() == value).ok_or(InvalidTag)?)
        }
        "@scope" => alias.scope = Scope::parse(value).ok_or(InvalidTag)?,
        "@means" => alias.meaning = Meaning::parse(value).ok_or(InvalidTag)?,
        "@subject" => {
            alias.subject = value
                .split_whitespace()
                .map(|name| alias.field_position(name))
                .collect::<Option<_>>()
                .ok_or(InvalidTag)?
        }
        "@flag" => alias.flag = Some(value.into()),
        "@ends" => alias.pairing = Some(Pairing { begin: value.into(), keys: Vec::new(), any_thread: false }),
        "@keys" => {
            alias.pairing.as_mut().ok_or(InvalidTag)?.keys =
                value.split_whitespace().map(Into::into).collect()
        }
        "@any_thread" => alias.pairing.as_mut().ok_or(InvalidTag)?.any_thread = true,
        "@text" => alias.text = parts(value, &alias.fields).ok_or(InvalidTag)?,
        _ if tag.starts_with('@') => return Err(InvalidTag),
        _ if alias.summary.is_empty() => alias.summary = line.into(),
        _ => alias.summary.extend([" ", line]),
    }
    Ok(())
}

fn field(statement: &Statement) -> Option<Field> {
    let argument = |expr: &Expr| match expr.kind {
        ExprKind::Argument(number) => Some(number),
        _ => None,
    };
    let (target, value) = statement.as_assignment()?;
    let read = match &value.kind {
        ExprKind::Call { function, arguments } => match (function.text.as_str(), arguments.as_slice()) {
            ("user_string", [pointer]) => Read::NulTerminated { pointer: argument(pointer)? },
            ("user_string_n", [pointer, length] | [pointer, length, _]) => {
                Read::Text { pointer: argument(pointer)?, length: argument(length)? }
            }
            ("__corrected", [wrong]) => Read::Corrected { arg: argument(wrong)? },
            ("gc_collector", []) => Read::Pause(GcField::Collector),
            ("gc_kind", []) => Read::Pause(GcField::Kind),
            ("gc_cause", []) => Read::Pause(GcField::Cause),
            (name, []) => {
                Read::Derived(DerivedField::ALL.into_iter().find(|field| field.function() == name)?)
            }
            _ => return None,
        },
        _ => Read::Int { arg: argument(value)? },
    };
    Some(Field { name: target.text.clone(), read })
}

fn parts(mut template: &str, fields: &[Field]) -> Option<Vec<TextPart>> {
    let literal = |text: &str| (!text.is_empty()).then(|| TextPart::Literal(text.into()));
    let mut parts = Vec::new();
    while let Some((before, rest)) = template.split_once('{') {
        let (inside, after) = rest.split_once('}')?;
        let (name, hex) = inside.strip_suffix(":x").map_or((inside, false), |name| (name, true));
        parts.extend(literal(before));
        let position = |name: &str| fields.iter().position(|field| field.name == name);
        parts.push(match name.strip_suffix('?') {
            Some(name) => TextPart::Optional { index: position(name)?, label: format!(" {name}=") },
            None => TextPart::Field { index: position(name)?, hex },
        });
        template = after;
    }
    parts.extend(literal(template));
    Some(parts)
}

#[cfg(test)]
mod tests {
    use observer_events::probe::Mark;

    use super::*;

    #[test]
    fn an_alias_gets_its_fields_from_its_prologue_and_the_rest_from_its_tags() {
        let catalog = catalog();
        let waited = catalog.named("hotspot.monitor_waited").unwrap();
        assert_eq!(waited.summary, "A thread's Object.wait ended.");
        assert_eq!(waited.group, "monitor");
        assert_eq!(waited.flag.as_deref(), Some("DTraceMonitorProbes"));
        let fields: Vec<_> = waited.fields.iter().map(|field| (field.name.as_str(), field.read)).collect();
        let class = Read::Text { pointer: 3, length: 4 };
        assert_eq!(
            fields,
            [("thread_id", Read::Int { arg: 1 }), ("id", Read::Int { arg: 2 }), ("class", class)]
        );
        let pairing =
            Pairing { begin: "hotspot.monitor_wait".into(), keys: vec!["id".into()], any_thread: false };
        assert_eq!(waited.pairing, Some(pairing));
        assert_eq!(waited.text, [TextPart::Field { index: 2, hex: false }]);

        let unpark = catalog.named("hotspot.thread_unpark").unwrap();
        assert_eq!(
            unpark.text,
            [TextPart::Literal("parker=".into()), TextPart::Field { index: 0, hex: true }]
        );
    }

    #[test]
    fn every_alias_sits_on_the_mark_of_its_own_name() {
        let catalog = catalog();
        let written: Vec<_> = catalog.aliases.iter().filter(|alias| alias.group != "jni").collect();
        assert_eq!(written.len(), 49);
        for alias in written {
            let name = alias.name.split_once('.').unwrap().1;
            let provider = match name {
                "safepoint_begin" | "safepoint_end" => "hs_private",
                "object_alloc_sample" | "deoptimize" | "exception" | "virtual_thread_pinned" | "io" => {
                    "jvmscope"
                }
                _ => "hotspot",
            };
            assert_eq!(alias.mark, Mark::new(provider, &name.replace('_', "__")));
        }
    }

    #[test]
    fn meanings_are_unique_and_an_end_is_paired_with_its_beginning() {
        let catalog = catalog();
        let meant = Vec::from_iter(catalog.aliases.iter().filter(|alias| alias.meaning != Meaning::Other));
        assert_eq!(meant.len(), 23);
        for alias in meant {
            assert_eq!(catalog.meaning(alias.meaning).unwrap().name, alias.name);
            if let Meaning::Ends(activity) = alias.meaning {
                let begin = catalog.meaning(Meaning::Begins(activity)).unwrap();
                assert_eq!(alias.pairing.as_ref().unwrap().begin, begin.name);
            }
        }
    }

    #[test]
    fn the_aliases_of_a_group_share_a_family_and_a_scope() {
        let catalog = catalog();
        for alias in &catalog.aliases {
            let first = catalog.aliases.iter().find(|other| other.group == alias.group).unwrap();
            assert_eq!((alias.family, alias.scope), (first.family, first.scope), "{}", alias.name);
        }
    }

    #[test]
    fn both_ends_of_a_span_share_a_group_and_have_its_keys() {
        let catalog = catalog();
        let ends: Vec<_> =
            catalog.aliases.iter().filter_map(|end| Some((end, end.pairing.as_ref()?))).collect();
        assert_eq!(ends.len(), 17 + 237);
        for (end, pairing) in ends {
            let begin = catalog.named(&pairing.begin).unwrap();
            assert_eq!(begin.group, end.group);
            assert!(pairing.keys.iter().all(|key| begin.field(key).is_some() && end.field(key).is_some()));
        }
    }
}
