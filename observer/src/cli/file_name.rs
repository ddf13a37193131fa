//! What the name of an output file promises.

use std::path::Path;

use crate::notice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Text,
    Json,
    Page,
    Folded,
    Pprof,
    Perfetto,
    Recording,
}

const ENDINGS: [(&str, Content); 10] = [
    (".json", Content::Json),
    (".jsonl", Content::Json),
    (".html", Content::Page),
    (".htm", Content::Page),
    (".folded", Content::Folded),
    (".pb.gz", Content::Pprof),
    (".pprof", Content::Pprof),
    (".pftrace", Content::Perfetto),
    (".perfetto-trace", Content::Perfetto),
    (".jvms", Content::Recording),
];

impl Content {
    pub fn lines(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }

    pub fn promised_by(file: Option<&Path>) -> Option<Self> {
        let name = file?.file_name()?.to_string_lossy().to_ascii_lowercase();
        ENDINGS.into_iter().find_map(|(ending, content)| name.ends_with(ending).then_some(content))
    }

    /// What it is called, and what gives it.
    fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("text", "no option"),
            Self::Json => ("JSON", "--json"),
            Self::Page => ("a page", "`jvmscope profile` or `jvmscope report`, with no other format"),
            Self::Folded => ("folded stacks", "--format folded, of `profile` or `report`"),
            Self::Pprof => ("a pprof profile", "--format pprof, of `profile` or `report`"),
            Self::Perfetto => ("a Perfetto trace", "--format perfetto, of `profile` or `report`"),
            Self::Recording => ("a recording", "`jvmscope record` or `jvmscope profile`"),
        }
    }

    /// Comes before the run, since what a run saw may not happen again.
    pub fn check_name(self, file: Option<&Path>) {
        if let Some((file, promised)) = file.zip(Self::promised_by(file).filter(|promised| *promised != self))
        {
            let ((given, _), (wanted, how)) = (self.describe(), promised.describe());
            notice::warn(format_args!(
                "{} gets {given}, despite its name; for {wanted}, use {how}",
                file.display()
            ));
        }
    }
}
