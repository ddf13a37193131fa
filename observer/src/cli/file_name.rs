//! The content that an output file's extension implies.

use std::path::Path;

use anyhow::{Result, ensure};
use observer_events::notice;
use observer_events::recording::Recording;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Text,
    /// A script may print any of the text formats.
    ScriptOutput,
    Json,
    Page,
    Folded,
    Pprof,
    Perfetto,
    Jfr,
    Recording,
}

const EXTENSIONS: [(&str, Content); 11] = [
    (".json", Content::Json),
    (".jsonl", Content::Json),
    (".html", Content::Page),
    (".htm", Content::Page),
    (".folded", Content::Folded),
    (".pb.gz", Content::Pprof),
    (".pprof", Content::Pprof),
    (".pftrace", Content::Perfetto),
    (".perfetto-trace", Content::Perfetto),
    (".jfr", Content::Jfr),
    (".jvms", Content::Recording),
];

impl Content {
    pub fn lines(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }

    pub fn implied_by(file: Option<&Path>) -> Option<Self> {
        let name = file?.file_name()?.to_string_lossy().to_ascii_lowercase();
        EXTENSIONS.into_iter().find_map(|(extension, content)| name.ends_with(extension).then_some(content))
    }

    /// Returns the content's name, and the option or command that produces it.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("text", "no option"),
            Self::ScriptOutput => ("what the script prints", "a script"),
            Self::Json => ("JSON", "--json"),
            Self::Page => ("a page", "`jvmscope profile` or `jvmscope report`, with no other format"),
            Self::Folded => ("folded stacks", "--format folded, of `profile` or `report`"),
            Self::Pprof => ("a pprof profile", "--format pprof, of `profile` or `report`"),
            Self::Perfetto => ("a Perfetto trace", "--format perfetto, of `profile` or `report`"),
            Self::Jfr => ("a JFR file", "`jvmscope profile` or `jvmscope report`, with no other format"),
            Self::Recording => ("a recording", "`jvmscope record` or `jvmscope profile`"),
        }
    }

    /// Warns of a misleading extension before the run, since the traced behaviour may not happen again.
    pub fn check_name(self, file: Option<&Path>) -> Result<()> {
        let Some((file, implied)) = file.zip(Self::implied_by(file)) else { return Ok(()) };
        if implied == self || self == Self::ScriptOutput && matches!(implied, Self::Json | Self::Folded) {
            return Ok(());
        }
        let (name, (given, _), (wanted, how)) = (file.display(), self.describe(), implied.describe());
        ensure!(
            implied != Self::Recording || !file.is_file() || Recording::open(file).is_err(),
            "-o would overwrite the recording {name} with {given}; read it with --replay, or name another file"
        );
        let remedy = match self {
            Self::Recording => "name it FILE.jvms, and turn that into others with `jvmscope report`".into(),
            _ => format!("for {wanted}, use {how}"),
        };
        notice::warn(format_args!("{name} gets {given}, despite its name; {remedy}"));
        Ok(())
    }
}
