//! The JNI tapset, generated from `tapsets/jni.table`.
//!
//! One [`JniFunction`] gives both the catalogue's entries and the aliases' text, so the two cannot disagree.
//! The catalogue does not go through the parser, which would cost every run several milliseconds.

use std::fmt::Write;

use observer_events::probe::{Alias, Field, Mark, Pairing, Read, TextPart};

const TABLE: &str = include_str!("../../tapsets/jni.table");

/// How a value is read and printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Hex,
    Decimal,
    /// `JNI_OK` or an error code, which some marks get wrong.
    Status,
    Text,
}

impl Style {
    fn parse(letter: &str) -> Option<Self> {
        match letter {
            "x" => Some(Self::Hex),
            "d" => Some(Self::Decimal),
            "e" => Some(Self::Status),
            "s" => Some(Self::Text),
            _ => None,
        }
    }

    fn read(self, arg: u8) -> Read {
        match self {
            Self::Text => Read::NulTerminated { pointer: arg },
            Self::Status => Read::Corrected { arg },
            Self::Hex | Self::Decimal => Read::Int { arg },
        }
    }

    fn expression(self, arg: u8) -> String {
        match self {
            Self::Text => format!("user_string($arg{arg})"),
            Self::Status => format!("__corrected($arg{arg})"),
            Self::Hex | Self::Decimal => format!("$arg{arg}"),
        }
    }

    fn conversion(self) -> &'static str {
        match self {
            Self::Hex => "0x%x",
            Self::Decimal | Self::Status => "%d",
            Self::Text => "%s",
        }
    }

    fn quote(self) -> &'static str {
        if self == Self::Text { "'" } else { "" }
    }
}

pub struct Variable {
    pub name: &'static str,
    pub style: Style,
    /// This is false for a variable that IcedTea's tapset lacks, so that `probestr` matches IcedTea's.
    pub in_probestr: bool,
}

#[derive(Clone, Copy)]
pub enum ReturnKind {
    Value(Style),
    /// The mark has no argument: the result is void, a float or a double.
    Nothing,
    NeverReturns,
}

/// One row of the table: functions of the same shape.
pub struct Row {
    pub pattern: &'static str,
    /// One for each of the entry mark's arguments, in order.
    pub variables: Vec<Variable>,
    pub return_kind: ReturnKind,
    pub summary: &'static str,
    pub since: Option<u32>,
}

pub struct Table {
    /// Names that stand for several alternatives inside braces.
    pub sets: Vec<(&'static str, &'static str)>,
    pub rows: Vec<Row>,
}

impl Table {
    pub fn embedded() -> Self {
        let mut table = Self { sets: Vec::new(), rows: Vec::new() };
        for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match (Row::parse(line), line.split_once('=')) {
                (Some(row), _) => table.rows.push(row),
                (None, Some((name, members))) => table.sets.push((name.trim(), members.trim())),
                (None, None) => panic!("tapsets/jni.table is broken at `{line}`"),
            }
        }
        table
    }

    pub fn aliases(&self) -> impl Iterator<Item = Alias> {
        self.functions().flat_map(|function| [Some(function.entry()), function.exit()]).flatten()
    }

    /// The same aliases, in the script language.
    pub fn source(&self) -> String {
        self.functions().map(|function| function.source()).collect()
    }

    fn functions(&self) -> impl Iterator<Item = JniFunction<'_>> {
        self.rows
            .iter()
            .flat_map(|row| self.expand(row.pattern).into_iter().map(move |name| JniFunction { name, row }))
    }

    fn expand(&self, pattern: &str) -> Vec<String> {
        let braces = pattern.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
        let Some((before, (choices, after))) = braces else { return vec![pattern.into()] };
        let endings = self.expand(after);
        choices
            .split(',')
            .flat_map(|choice| {
                self.sets.iter().find(|set| set.0 == choice).map_or(choice, |set| set.1).split(',')
            })
            .flat_map(|choice| endings.iter().map(move |ending| [before, choice, ending].concat()))
            .collect()
    }
}

impl Row {
    fn parse(line: &'static str) -> Option<Self> {
        let [pattern, variables, result, summary] = *line.split('|').map(str::trim).collect::<Vec<_>>()
        else {
            return None;
        };
        let variable = |word: &'static str| {
            let (name, letter) = word.split_once(':').unwrap_or((word, "x"));
            let (style, in_probestr) = (Style::parse(letter)?, !name.starts_with('+'));
            Some(Variable { name: name.trim_start_matches('+'), style, in_probestr })
        };
        let return_kind = match result {
            "-" => ReturnKind::Nothing,
            "!" => ReturnKind::NeverReturns,
            letter => ReturnKind::Value(Style::parse(letter)?),
        };
        let (summary, since) = match summary.split_once(" @since ") {
            Some((summary, release)) => (summary, Some(release.parse().ok()?)),
            None => (summary, None),
        };
        let variables = variables.split_whitespace().map(variable).collect::<Option<_>>()?;
        Some(Self { pattern, variables, return_kind, summary, since })
    }
}

struct JniFunction<'a> {
    name: String,
    row: &'a Row,
}

impl JniFunction<'_> {
    fn alias(&self, suffix: &str, mark_suffix: &str, summary: String) -> Alias {
        let name = ["hotspot.jni.", &self.name, suffix].concat();
        let mark = Mark::new("hotspot_jni", &[&self.name, mark_suffix].concat());
        Alias { since: self.row.since, ..Alias::new(name, summary, "jni", mark) }
    }

    fn entry(&self) -> Alias {
        let mut alias = self.alias("", "__entry", self.row.summary.into());
        for (arg, Variable { name, style, .. }) in (1..).zip(&self.row.variables) {
            // `env` only stands for the thread, which the line already names.
            if *name != "env" {
                let space = if alias.text.is_empty() { "" } else { " " };
                show(&mut alias, [space, name, "="], *style);
            }
            alias.fields.push(Field { name: (*name).into(), read: style.read(arg) });
        }
        alias
    }

    fn exit(&self) -> Option<Alias> {
        let mut alias = self.alias(".return", "__return", [&self.name, " returned."].concat());
        let begin = ["hotspot.jni.", &self.name].concat();
        alias.pairing = Some(Pairing { begin, keys: Vec::new(), any_thread: false });
        match self.row.return_kind {
            ReturnKind::Value(style) => {
                show(&mut alias, ["", "ret", "="], style);
                alias.fields.push(Field { name: "ret".into(), read: style.read(1) });
            }
            ReturnKind::Nothing => {}
            ReturnKind::NeverReturns => return None,
        }
        Some(alias)
    }

    fn source(&self) -> String {
        let name = &self.name;
        let head = |suffix: &str, mark_suffix: &str| {
            format!(
                "probe hotspot.jni.{name}{suffix} = \
                 process(\"libjvm.so\").provider(\"hotspot_jni\").mark(\"{name}{mark_suffix}\") {{\n  \
                 name = \"{name}\"\n"
            )
        };
        let mut source = head("", "__entry");
        let (mut formats, mut values) = (Vec::new(), Vec::new());
        for (arg, Variable { name, style, in_probestr }) in (1..).zip(&self.row.variables) {
            let _ = writeln!(source, "  {name} = {}", style.expression(arg));
            if *in_probestr {
                formats.push([name, "=", style.quote(), style.conversion(), style.quote()].concat());
                values.push(*name);
            }
        }
        let (formats, values) = (formats.join(","), values.join(", "));
        let _ = writeln!(source, "  probestr = sprintf(\"%s({formats})\", name, {values})\n}}");

        let result = match self.row.return_kind {
            ReturnKind::Value(style) => {
                format!("ret = {}\n  retstr = sprintf(\"{}\", ret)", style.expression(1), style.conversion())
            }
            ReturnKind::Nothing => "retstr = \"\"".into(),
            ReturnKind::NeverReturns => return source,
        };
        let _ = writeln!(source, "{}  {result}\n}}", head(".return", "__return"));
        source
    }
}

/// Adds the alias's next field to its line in the text trace.
fn show(alias: &mut Alias, label: [&str; 3], style: Style) {
    alias.text.push(TextPart::Literal(label.concat() + style.quote()));
    alias.text.push(TextPart::Field { index: alias.fields.len(), hex: style == Style::Hex });
    alias.text.extend((style == Style::Text).then(|| TextPart::Literal(style.quote().into())));
}
