//! The benchmark's one table.

pub struct Row {
    measure: String,
    result: String,
    /// The target, and whether it was met.
    verdict: Option<(&'static str, bool)>,
}

impl Row {
    pub fn new(measure: impl Into<String>, result: String) -> Row {
        Row { measure: measure.into(), result, verdict: None }
    }

    /// A figure of jvmscope's, and the same figure of a peer's.
    pub fn beside(measure: impl Into<String>, peer: &str, [own, peers]: [String; 2]) -> Row {
        Row::new(measure, format!("jvmscope {own}, {peer} {peers}"))
    }

    pub fn target(self, target: &'static str, met: bool) -> Row {
        Row { verdict: Some((target, met)), ..self }
    }
}

pub const HEADING: &str = "| Measure | Result | Target | Verdict |\n|---|---|---|---|\n";

pub fn markdown(rows: &[Row]) -> String {
    let mut table = String::new();
    for Row { measure, result, verdict } in rows {
        let (target, verdict) = match verdict {
            Some((target, true)) => (*target, "met"),
            Some((target, false)) => (*target, "**missed**"),
            None => ("", ""),
        };
        table += &format!("| {measure} | {result} | {target} | {verdict} |\n");
    }
    table
}
