//! The source view.

use std::rc::Rc;

use anyhow::Result;
use observer_events::event::escape_controls;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::files::SourceFiles;
use super::places::{by_place, push_functions};
use crate::model::Totals;
use crate::views::context::Context;
use crate::views::json::{self, Figures, Row};
use crate::views::subject;

#[skip_serializing_none]
#[derive(Serialize)]
struct Source {
    file: Option<Rc<str>>,
    #[serde(skip)]
    is_found: bool,
    lines: Vec<Line>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Line {
    #[serialize_always]
    line: Option<u32>,
    text: Option<String>,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip)]
    totals: Totals,
}

fn source(context: &Context<'_>, function: u32, files: &mut SourceFiles) -> Source {
    let line = |line, text, totals| Line { line, text, figures: context.figures_with_own(totals), totals };
    let mut times = by_place(context.projection, false, |frame| {
        (frame.function == function).then_some(frame.line.unwrap_or(0))
    });
    let mut lines = Vec::from_iter(times.remove(&0).map(|totals| line(None, None, totals)));
    let excerpt = files.excerpt(context.profile, function, times.keys().copied());
    let (file, is_found) = (
        excerpt.as_ref().map(|excerpt| excerpt.path.clone()),
        excerpt.as_ref().is_some_and(|excerpt| excerpt.text.is_some()),
    );
    for (number, text) in
        excerpt.into_iter().flat_map(|excerpt| excerpt.lines.zip(excerpt.text.unwrap_or_default()))
    {
        lines.push(line(Some(number), Some(text), times.remove(&number).unwrap_or_default()));
    }
    lines.extend(times.into_iter().map(|(number, totals)| line(Some(number), None, totals)));
    Source { file, is_found, lines }
}

pub fn push(context: &Context<'_>, mut files: SourceFiles, out: &mut Vec<u8>) -> Result<()> {
    let symbols = &context.profile.symbols;
    let functions = subject::choose(context, |function| symbols.functions[function as usize].file.is_some())?;
    if context.request.json {
        let row = |function: &u32| Row {
            name: context.function_name(*function),
            rest: source(context, *function, &mut files),
        };
        json::push_list("functions", functions.iter().map(row), out);
        return Ok(());
    }
    push_functions(context, &functions, out, |function| {
        let Source { file, is_found, lines } = source(context, function, &mut files);
        let heading = match file.as_deref().map(escape_controls) {
            None => "it has no line numbers that can be read".into(),
            Some(file) if is_found => file.into_owned(),
            Some(file) => format!("{file} was not found; name its folder or jar with --source-path"),
        };
        let row = |Line { line, text, totals, .. }| {
            (totals, vec![line.map_or("?".into(), |line| line.to_string()), text.unwrap_or_default()])
        };
        context.table(&["line", &heading], lines.into_iter().map(row))
    });
    Ok(())
}
