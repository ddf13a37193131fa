//! Commands that run with one JDK as `java`, the fixtures as its class path, and nothing of the user's.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{Launch, Scratch, binary, fixture_classes, setting};

#[derive(Clone, Copy)]
pub struct Jdk {
    pub version: u32,
    variable: &'static str,
}

impl Jdk {
    pub fn jdk8() -> Jdk {
        Jdk { version: 8, variable: "JVMSCOPE_JDK_8" }
    }

    pub fn jdk11() -> Jdk {
        Jdk { version: 11, variable: "JVMSCOPE_JDK_11" }
    }

    /// Debian's: it has `javac`, and every user can read it.
    pub fn jdk17() -> Jdk {
        Jdk { version: 17, variable: "JVMSCOPE_JDK_17" }
    }

    pub fn jdk21() -> Jdk {
        Jdk { version: 21, variable: "JVMSCOPE_JDK_21" }
    }

    /// It has no USDT probes.
    pub fn jdk23() -> Jdk {
        Jdk { version: 23, variable: "JVMSCOPE_JDK_23" }
    }

    /// It has no USDT probes.
    pub fn jdk24() -> Jdk {
        Jdk { version: 24, variable: "JVMSCOPE_JDK_24" }
    }

    pub fn jdk25() -> Jdk {
        Jdk { version: 25, variable: "JVMSCOPE_JDK_25" }
    }

    pub fn jdk26() -> Jdk {
        Jdk { version: 26, variable: "JVMSCOPE_JDK_26" }
    }

    pub fn jdk27() -> Jdk {
        Jdk { version: 27, variable: "JVMSCOPE_JDK_27" }
    }

    pub fn without_probes() -> Jdk {
        Jdk { version: 21, variable: "JVMSCOPE_JDK_NO_PROBES" }
    }

    pub fn jdk11_without_probes() -> Jdk {
        Jdk { version: 11, variable: "JVMSCOPE_JDK_NO_PROBES_11" }
    }

    pub fn jdk17_without_probes() -> Jdk {
        Jdk { version: 17, variable: "JVMSCOPE_JDK_NO_PROBES_17" }
    }

    pub fn jdk25_without_probes() -> Jdk {
        Jdk { version: 25, variable: "JVMSCOPE_JDK_NO_PROBES_25" }
    }

    /// It has neither USDT probes nor symbols.
    pub fn stripped() -> Jdk {
        Jdk { version: 21, variable: "JVMSCOPE_JDK_STRIPPED" }
    }

    pub fn java_path(self) -> PathBuf {
        setting(self.variable).join("bin/java")
    }

    pub fn libjvm_path(self) -> PathBuf {
        let folder = if self.version == 8 { "jre/lib/amd64" } else { "lib" };
        setting(self.variable).join(folder).join("server/libjvm.so")
    }

    /// Puts a copy of it in `scratch`, unless one is there, with this for its libjvm. Returns the copy's `java`.
    pub fn copy_with(self, libjvm: &[u8], scratch: &Scratch) -> PathBuf {
        let copy = scratch.join("jdk");
        if !copy.exists() {
            self.command("cp", "--recursive --dereference")
                .arg(setting(self.variable))
                .arg(&copy)
                .run()
                .succeeded();
        }
        fs::write(copy.join("lib/server/libjvm.so"), libjvm).unwrap();
        copy.join("bin/java")
    }

    /// `arguments` are split at spaces, with no quoting. Add any that hold a space with `arg`.
    pub fn command(self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let home = setting(self.variable);
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir("/").env_clear();
        command.env("PATH", format!("{}/bin:/usr/sbin:/usr/bin:/sbin:/bin", home.display()));
        command.env("JAVA_HOME", home).env("CLASSPATH", fixture_classes()).env("LANG", "C.UTF-8");
        // A refusal must have no backtrace even for those who keep this set.
        command.env("RUST_BACKTRACE", "1");
        command
    }

    pub fn java(self, arguments: &str) -> Command {
        self.command(self.java_path(), arguments)
    }

    pub fn jvmscope(self, arguments: &str) -> Command {
        self.command(binary(), arguments)
    }

    /// jvmscope, launching a shell script.
    pub fn jvmscope_sh(self, options: &str, script: &str) -> Command {
        let mut command = self.jvmscope(options);
        command.args(["--", "sh", "-c", script]);
        command
    }
}
