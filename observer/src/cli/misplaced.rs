//! The first word is a script's file unless it is a command, so a mistyped command would pass for a missing file.

use std::ffi::OsStr;
use std::path::Path;

use observer_events::suggest::nearest;

use super::{help, tools};

/// Words that people know from other tools, and the command that does that job here.
const SYNONYMS: [(&str, &str); 15] = [
    ("jps", "ps"),
    ("jstat", "top"),
    ("dashboard", "top"),
    ("jstack", "threads"),
    ("dump", "threads"),
    ("stack", "threads"),
    ("deadlock", "threads"),
    ("cpu", "profile"),
    ("flamegraph", "profile"),
    ("profiler", "profile"),
    ("heap", "profile --live"),
    ("leak", "profile --live"),
    ("replay", "report"),
    ("help", "--help"),
    ("version", "--version"),
];

/// Says what is wrong with `word`. `None` if it is a file, or looks like the name of one.
pub fn explain(word: &OsStr) -> Option<String> {
    if Path::new(word).metadata().is_ok_and(|file| !file.is_dir()) {
        return None;
    }
    let word = word.to_str().filter(|word| !word.starts_with('-') && !word.contains(['.', '/']))?;
    if help::command_names().any(|name| name == word) {
        return Some(format!("the command comes before its options: `jvmscope {word} [OPTIONS]`"));
    }
    let known = || help::command_names().chain(tools::names()).chain(SYNONYMS.map(|(synonym, _)| synonym));
    let command_for = |name: &str| match SYNONYMS.iter().find(|(synonym, _)| *synonym == name) {
        Some((_, command)) => (*command).to_owned(),
        None if help::command_names().any(|command| command == name) => name.to_owned(),
        None => format!("tool {name}"),
    };
    let begun = || known().find(|name| word.len() > 2 && name.starts_with(word));
    let advice = match nearest(word, known()).or_else(begun) {
        _ if word.parse::<u32>().is_ok() => {
            format!("a pid goes after -p, as in `jvmscope profile -p {word}`")
        }
        _ if word == "java" => "a command to launch goes after --, as in `jvmscope -- java Hello`".into(),
        Some(name) => format!("did you mean `jvmscope {}`?", command_for(name)),
        None => "`jvmscope --help` lists the commands; a command to launch goes after -- or in -c".into(),
    };
    Some(format!("there is no command or script `{word}`; {advice}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_that_is_no_command_gets_the_one_that_was_meant() {
        for (word, advice) in [
            ("profil", "`jvmscope profile`?"),
            ("Profile", "`jvmscope profile`?"),
            ("prof", "`jvmscope profile`?"),
            ("thread", "`jvmscope threads`?"),
            ("gc", "`jvmscope tool gc`?"),
            ("lock", "`jvmscope tool locks`?"),
            ("jps", "`jvmscope ps`?"),
            ("4242", "-p 4242`"),
            ("java", "`jvmscope -- java Hello`"),
            ("report", "comes before its options"),
            ("banana", "lists the commands"),
        ] {
            let message = explain(word.as_ref()).unwrap();
            assert!(message.contains(advice), "{message}");
        }
    }

    #[test]
    fn a_name_of_a_file_is_left_alone() {
        for word in ["profil.stp", "./profil", "-"] {
            assert_eq!(explain(word.as_ref()), None);
        }
    }
}
