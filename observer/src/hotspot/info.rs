//! A JVM's version, options and main class.

use observer_events::event::jvm::{JvmInfo, without_secrets};

use super::memory::{Address, Memory};
use super::{Flags, PROBE_FLAGS, Vm};
use crate::target::Process;

const MAX_VERSION_BYTES: usize = 64;
const MAX_COMMAND_BYTES: usize = 4096;
const MAX_OPTIONS: u64 = 1024;
const MAX_OPTION_BYTES: usize = 256;
const MAX_MAIN_CLASS_CHARACTERS: usize = 256;

impl Vm {
    /// The JVM's options must have been parsed.
    pub fn info(&self, flags: &Flags, process: &Process, has_probes: bool) -> JvmInfo {
        let executable = process.executable();
        let command = self.static_text("Arguments::_java_command", MAX_COMMAND_BYTES);
        let main_class =
            command.and_then(|command| main_class(&command, &process.proc.cmdline().unwrap_or_default()));
        let main_class =
            main_class.unwrap_or_else(|| executable.file_name().unwrap_or_default().display().to_string());
        JvmInfo {
            pid: process.pid,
            uid: process.proc.status().map_or(u32::MAX, |status| status.euid),
            version: self.version(),
            main_class: main_class.chars().take(MAX_MAIN_CLASS_CHARACTERS).collect(),
            executable,
            collector: flags.collector(self).into(),
            flags: self.notable_flags(flags),
            unavailable_probes: Vec::new(),
            container: process.container(),
            has_probes,
        }
    }

    /// The options from the command line, the environment and files alike.
    fn options(&self) -> impl Iterator<Item = String> {
        let array = self.static_value(&["Arguments::_jvm_args_array"]).unwrap_or(Address(0));
        let count = self.static_value::<u32>(&["Arguments::_num_jvm_args"]).unwrap_or(0);
        let option = move |index| {
            self.memory.c_string(self.memory.read(array.element(index, 8)).ok()?, MAX_OPTION_BYTES).ok()
        };
        (0..MAX_OPTIONS.min(count.into())).filter_map(option)
    }

    /// Whether its options require a CDS or AOT archive, which an agent that sees the first classes would disable.
    pub fn requires_class_archive(&self) -> bool {
        let requiring = ["-XX:AOTCache=", "-XX:AOTMode=on", "-XX:AOTMode=required", "-Xshare:on"];
        self.options().any(|option| requiring.iter().any(|start| option.starts_with(start)))
    }

    fn notable_flags(&self, flags: &Flags) -> Vec<String> {
        let given = self.options().filter(|option| option.starts_with("-X") && !option.starts_with("-XX:On"));
        let mut notable = Vec::from_iter(given.map(|option| without_secrets(&option)));
        let probes = PROBE_FLAGS
            .into_iter()
            .chain(["DebugNonSafepoints"])
            .filter(|flag| flags.is_on(self, flag))
            .map(|flag| format!("-XX:+{flag}"));
        for flag in probes.chain((flags.get(self, "Inline") == Some(false)).then(|| "-XX:-Inline".into())) {
            if !notable.contains(&flag) {
                notable.push(flag);
            }
        }
        notable
    }

    fn version(&self) -> Option<String> {
        let release = self.static_text("Abstract_VM_Version::_s_vm_release", MAX_VERSION_BYTES)?;
        let number = release.split(['+', '-']).next()?;
        // JDK 8's VM calls itself 25.UPDATE.
        Some(match (self.release(), number.strip_prefix("25.")) {
            (Ok(8), Some(update)) => format!("1.8.0_{update}"),
            _ => number.into(),
        })
    }

    fn static_text(&self, field: &str, limit: usize) -> Option<String> {
        self.memory.c_string(self.static_value::<Address>(&[field]).ok()?, limit).ok()
    }
}

/// The VM has the class or jar and its arguments joined by spaces, which a jar's path may hold too.
fn main_class(command: &str, words: &[String]) -> Option<String> {
    let after_jar = words.iter().skip_while(|word| *word != "-jar");
    let jar = after_jar.map(String::as_str).find(|word| {
        command.strip_prefix(word).is_some_and(|arguments| arguments.is_empty() || arguments.starts_with(' '))
    });
    let first = jar.or(command.split(' ').next()).filter(|first| !first.is_empty())?;
    let is_file = jar.is_some() || first.ends_with(".jar");
    // Otherwise what comes before a slash is a module, or the class was written with slashes.
    Some(match first.rsplit_once('/') {
        Some((_, file)) if is_file => file.into(),
        _ => first.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_class_comes_without_the_programs_arguments() {
        let of = |command: &str, words: &[&str]| {
            main_class(command, &Vec::from_iter(words.iter().map(|word| word.to_string())))
        };
        assert_eq!(of("com.acme.Main secret x.jar", &["java", "com.acme.Main"]).unwrap(), "com.acme.Main");
        assert_eq!(
            of("/my apps/a b.jar secret", &["java", "-jar", "-ea", "/my apps/a b.jar", "secret"]).unwrap(),
            "a b.jar"
        );
        assert_eq!(of("/opt/app.jar secret", &["java", "@arguments"]).unwrap(), "app.jar");
        assert_eq!(
            of("shop/com.acme.Main", &["java", "-m", "shop/com.acme.Main"]).unwrap(),
            "shop/com.acme.Main"
        );
        assert_eq!(of("", &["launcher"]), None);
    }
}
