//! A native library for a JVM to load, and for a test to damage.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use super::{Finished, Jdk, Launch, Scratch, capped, repository};

pub struct NativeAgent {
    pub path: PathBuf,
    _folder: Scratch,
}

impl NativeAgent {
    /// Its thread spins in `symbol`. `assembly` is linked in.
    pub fn build(symbol: &str, assembly: &str) -> NativeAgent {
        let folder = Scratch::new();
        folder.write("more.s", &format!("{assembly}\n.section .note.GNU-stack\n"));
        let mut gcc = Jdk::jdk17().command("gcc", "-shared -fPIC -o libspin.so more.s");
        gcc.arg(format!("-DSYMBOL={symbol:?}")).arg(repository("tests/fixtures/spin.c"));
        gcc.current_dir(folder.path()).run().succeeded();
        NativeAgent { path: folder.join("libspin.so"), _folder: folder }
    }

    /// The native half of the fixture `Offspring`. Its symbols are bound at once, since its processes have small stacks.
    pub fn offspring() -> NativeAgent {
        let folder = Scratch::new();
        let mut gcc = Jdk::jdk17().command("gcc", "-shared -fPIC -Wl,-z,now -o liboffspring.so");
        gcc.arg(repository("tests/fixtures/offspring.c")).current_dir(folder.path()).run().succeeded();
        NativeAgent { path: folder.join("liboffspring.so"), _folder: folder }
    }

    /// Writes over the file, which then ends in a hole of 64 GB.
    pub fn damage(&self, offset: usize, bytes: &[u8]) {
        let file = File::options().write(true).open(&self.path).unwrap();
        file.write_all_at(bytes, offset as u64).unwrap();
        file.set_len(64 << 30).unwrap();
    }

    /// Where the header of each section of these types is, in a file that is not yet damaged.
    pub fn section_headers(&self, types: &[u8]) -> Vec<usize> {
        let bytes = fs::read(&self.path).unwrap();
        let first = usize::from_le_bytes(*bytes[0x28..].first_chunk().unwrap());
        let headers = (first..).step_by(64).take(bytes[0x3c].into());
        headers.filter(|at| types.iter().any(|kind| bytes[at + 4..at + 8] == [*kind, 0, 0, 0])).collect()
    }

    /// Makes each section of these types claim so many bytes.
    pub fn inflate(self, types: &[u8], bytes: u64) -> NativeAgent {
        self.section_headers(types).into_iter().for_each(|at| self.damage(at + 32, &bytes.to_le_bytes()));
        self
    }

    /// Profiles a JVM that has loaded them all.
    pub fn profile(agents: &[NativeAgent], options: &str) -> Finished {
        let loads =
            String::from_iter(agents.iter().map(|agent| format!("-agentpath:{} ", agent.path.display())));
        let jvm = Jdk::jdk17().java(&format!("{loads} Idlers")).start_ready();
        capped(&format!("profile --duration 1s {options} -p {}", jvm.pid())).run().succeeded()
    }
}
