//! What `profile` and `report` are to show, and in which form.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use observer_report::cost::Measure;
use observer_report::model::Mode;
use observer_report::{Output, Request, View};

use super::calls::Shape;
use super::file_name::Content;
use crate::writer::Writer;

#[derive(Args)]
#[command(next_help_heading = "Report")]
pub struct Presentation {
    #[arg(
        long,
        hide_possible_values = true,
        help = "overview, threads, functions, tree, timeline, source or disassembly"
    )]
    view: Option<View>,
    #[arg(long, default_value = "user", hide_possible_values = true, help = "user, expert or machine")]
    mode: Mode,
    #[arg(
        long,
        hide_possible_values = true,
        help = "text, json, html, folded, pprof, perfetto or jfr [default: text; *.html, *.jfr]"
    )]
    format: Option<Format>,
    /// The subject of the source, disassembly and functions views: Db.query
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Folders and jars of sources, joined by colons; may be repeated [default: .]
    #[arg(long, value_name = "PATHS", value_delimiter = ':')]
    source_path: Vec<PathBuf>,
    /// elapsed, cpu, alloc, live, nativemem, lock, holder or exceptions
    #[arg(long, value_name = "MEASURE", hide_possible_values = true)]
    pub by: Option<Measure>,
    #[command(flatten)]
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
    Folded,
    Pprof,
    Perfetto,
    Jfr,
}

impl Presentation {
    pub fn is_given(&self) -> bool {
        self.view.is_some()
            || self.format.is_some()
            || self.function.is_some()
            || !self.source_path.is_empty()
    }

    pub fn has_subject(&self) -> bool {
        self.view.is_some() || self.by.is_some()
    }

    /// `json` is `--json`, and `file` is `-o`.
    pub fn request(&self, json: bool, file: Option<&Path>) -> Result<Request> {
        ensure!(
            !json || self.format.is_none_or(|format| format == Format::Json),
            "--json does not go with another --format"
        );
        let by_name = match Content::implied_by(file) {
            Some(Content::Page) => Format::Html,
            Some(Content::Jfr) => Format::Jfr,
            _ => Format::Text,
        };
        let format = self.format.unwrap_or(if json { Format::Json } else { by_name });
        let default = if self.function.is_some() { View::Functions } else { View::Overview };
        let output = match format {
            Format::Text | Format::Json => Output::View(self.view.unwrap_or(default)),
            Format::Html => Output::Page,
            Format::Folded => Output::Folded,
            Format::Pprof => Output::Pprof,
            Format::Perfetto => Output::Perfetto,
            Format::Jfr => Output::Jfr,
        };
        ensure!(
            output == Output::View(View::Tree) || self.shape.path.is_none() && !self.shape.fold_cycles,
            "--path and --fold-cycles go only with --view tree, as text or JSON"
        );
        let has_subject = matches!(output, Output::View(View::Functions | View::Source | View::Disassembly));
        ensure!(
            has_subject || self.function.is_none(),
            "--function goes only with --view functions, source or disassembly, as text or JSON"
        );
        if self.view.is_some() && !matches!(output, Output::View(_)) {
            observer_events::notice::warn(
                "--view has no effect on this format, which holds the whole recording",
            );
        }
        Ok(Request {
            json: format == Format::Json,
            mode: self.mode,
            measure: self.by.unwrap_or_default(),
            function: self.function.clone(),
            source_path: self.source_path.clone(),
            path: self.shape.path,
            fold_cycles: self.shape.fold_cycles,
            min_ns: self.shape.min_ns(),
            max_nodes: self.shape.max_nodes(),
            ..Request::new(output)
        })
    }
}

/// `writer` writes to `file`.
pub fn check_output(request: &Request, writer: &Writer, file: Option<&Path>) -> Result<()> {
    let content = match request.output {
        Output::View(_) => Content::lines(request.json),
        Output::Page => Content::Page,
        Output::Folded => Content::Folded,
        Output::Pprof => Content::Pprof,
        Output::Perfetto => Content::Perfetto,
        Output::Jfr => Content::Jfr,
    };
    content.check_name(file)?;
    let is_for_programs =
        matches!(content, Content::Page | Content::Pprof | Content::Perfetto | Content::Jfr);
    ensure!(
        !(is_for_programs && writer.is_terminal()),
        "this format is not text; name a file for it with -o"
    );
    Ok(())
}
