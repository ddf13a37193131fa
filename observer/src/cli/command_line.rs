//! Splits `-c CMD` into arguments. No shell runs the command, so shell operators are refused.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};

pub fn split(line: &str) -> Result<Vec<OsString>> {
    if let Some(operator) = unquoted_operator(line) {
        let quoted = shlex::try_quote(line)?;
        bail!(
            "-c runs no shell, so it cannot act on the unquoted {operator:?}; quote it, or use: -- sh -c {quoted}"
        );
    }
    let arguments = shlex::split(line.trim()).context("-c has an unclosed quote, or ends in a backslash")?;
    ensure!(!arguments.is_empty(), "-c needs a command, such as -c 'java Hello'");
    Ok(arguments.into_iter().map(OsString::from).collect())
}

fn unquoted_operator(line: &str) -> Option<char> {
    let mut quote = None;
    let mut characters = line.chars();
    while let Some(c) = characters.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(c),
            (None, '|' | '&' | ';' | '<' | '>' | '(' | ')' | '`') => return Some(c),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_operators_and_nested_class_names_are_words() {
        assert_eq!(
            split(r#"java -cp "a b" A$B 'x|y' \; "#).unwrap(),
            ["java", "-cp", "a b", "A$B", "x|y", ";"]
        );
    }

    #[test]
    fn an_unquoted_operator_gets_a_command_that_works() {
        assert!(split("java A > out").unwrap_err().to_string().ends_with("-- sh -c 'java A > out'"));
    }
}
