//! Libraries, globs, optional points, `syscall_any`, `@entry` and encodings, as existing scripts use them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::harness::{Finished, Jdk, Launch, Scratch, attach_to, repository};

/// The fixture `Nests`, with its library built. `FOLDER` in a script stands for that library's folder.
struct Nests(Scratch);

impl Nests {
    fn build() -> Nests {
        let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
        let include = jdk.java_path().parent().unwrap().with_file_name("include");
        let mut gcc = jdk.command("gcc", &format!("-shared -fPIC -O1 -I{0} -I{0}/linux", include.display()));
        gcc.args(["-o", "libnests.so.1"]).arg(repository("tests/fixtures/nests.c"));
        gcc.current_dir(scratch.path()).run().succeeded();
        // A glob matches these too.
        std::os::unix::fs::symlink("libnests.so.1", scratch.join("libnests.so")).unwrap();
        scratch.write("libnests.txt", "no library");
        Nests(scratch)
    }

    fn arguments(&self) -> String {
        format!("Nests {}", self.0.join("libnests.so.1").display())
    }

    fn script(&self, script: &str) -> String {
        script.replace("FOLDER", self.0.path().to_str().unwrap())
    }

    fn launch(&self, script: &str) -> Finished {
        let mut jvmscope = Jdk::jdk17().jvmscope("-e");
        jvmscope.arg(self.script(script)).args(["-c", &format!("java {}", self.arguments())]).run()
    }

    /// The fixture's output is added to the script's, as it is for a launch.
    fn attach(&self, script: &str) -> Finished {
        let jvm = Jdk::jdk17().java(&self.arguments()).start_ready();
        let tracer = attach_to(&jvm, "-e").arg(self.script(script)).start_tracing();
        let output = jvm.finish().succeeded().stdout;
        let traced = tracer.finish().succeeded();
        Finished { stdout: output + &traced.stdout, ..traced }
    }

    fn launch_and_attach(&self, script: &str) -> [Finished; 2] {
        [self.launch(script).succeeded(), self.attach(script)]
    }
}

#[test]
fn libraries_are_found_by_name_and_by_glob() {
    let script = r#"global pauses, descents, mallocs, writes
        probe process("/usr/bin/java").library("libjvm.so").mark("gc__begin"),
              process("java").library("*libjvm*").provider("hotspot").mark("gc__begin"),
              process("/usr/lib/jvm/*/lib/server/libjvm.so").mark("gc__begin"),
              process("java").library("libjvm.so").function("JVM_GC") { pauses++ }
        probe process("FOLDER*/libnest?.*").function("Java_Nests_descend") { descents += $arg3 >= 0 }
        probe process("java").library("libc.so.6").function("malloc") { mallocs += $arg1 == 12345 }
        probe process("java").library("libjava.so").function("Java_java_io_FileOutputStream_writeBytes"),
              process("java").library("libj*").function("Java_java_io_FileOutputStream_writeBytes") {
          writes += ($arg5 & 0xffffffff) == 12345
        }
        probe end { printf("SEEN %d %d %d %d\n", pauses, descents, mallocs, writes) }"#;
    for run in Nests::build().launch_and_attach(script) {
        // The JDK copies each large write to a buffer from malloc.
        let (descents, writes) = (run.number("DESCENTS"), run.number("WRITES"));
        assert_eq!(run.fact("SEEN"), format!("4 {descents} {writes} {}", 2 * writes));
    }
}

#[test]
fn an_optional_point_may_be_missing_and_its_fallback_then_runs() {
    let script = r#"global missing, fallback, preferred, pauses
        probe process("/no/such.so").mark("m")?, process("libnone.so").function("f")?,
              process("/no/*/lib*.so").function("f")?, process("libc.so.6").function("none")? { missing++ }
        probe process("/no/such.so").function("escape")!, process("FOLDER/libnests.so").function("escape") { fallback++ }
        probe process("FOLDER/libnests.so").function("Java_Nests_jump")!, process("FOLDER/libnests.so").function("escape"),
              process("/no/such.so").mark("needed"), hotspot.gc_begin { preferred++ }
        probe process("/no/such.so").mark("m")!, hotspot.gc_begin { pauses++ }
        probe end { printf("SEEN %d %d %d %d\n", missing, fallback, preferred, pauses) }"#;
    let nests = Nests::build();
    for run in nests.launch_and_attach(script) {
        assert_eq!(run.fact("SEEN"), "0 6 1 1");
        assert!(run.messages_with(&["warning"]).is_empty());
    }
    let alone = r#"probe process("/no/such.so").mark("m")? { log("hit") } probe end { log("SEEN the end") }"#;
    for run in nests.launch_and_attach(alone) {
        assert_eq!(run.fact("SEEN"), "the end");
        run.assert_says_once(&["warning", "none of the script's optional points"]);
    }
    let needed = nests.launch(&alone.replace('?', "")).exited(1);
    needed.assert_says_once(&["error", "it has no library /no/such.so"]);
}

#[test]
fn syscall_any_sees_each_call_with_its_result() {
    let script = r#"global entries, returns, named, wrong
        probe syscall_any { entries += name == "write" && syscall_nr == 1 && $arg3 == 12345 }
        probe syscall_any.return {
          returns += syscall_name(syscall_nr) == "write" && retval == 12345 && @entry($arg3) == 12345
          wrong += @entry(name) != name || @entry(tid()) != tid() || @entry(local_clock_ns()) > local_clock_ns()
        }
        probe syscall.write.return { named += @entry($arg3) == 12345 }
        probe end { printf("SEEN %d %d %d %d\n", entries, returns, named, wrong) }"#;
    for run in Nests::build().launch_and_attach(script) {
        assert_eq!(run.fact("SEEN"), format!("{0} {0} {0} 0", run.number("WRITES")));
    }
}

#[test]
fn entry_follows_recursion_and_skips_a_call_that_began_before_the_attach() {
    let script = r#"global level, jni, native, outermost, escapes
        probe hotspot.jni.CallStaticLongMethod.return {
          jni += @entry(++level[tid()]) + ret == 20
          outermost += ret == -1
        }
        probe process("FOLDER/libnests.so").function("Java_Nests_descend").return {
          native += $return >= 0 && @entry($arg3) == $return
          outermost += $return == -1
        }
        probe process("FOLDER/libnests.so").function("escape").return { escapes .= sprintf(" %d:%d", @entry($arg1), returnval()) }
        probe end { printf("SEEN %d %d%s\nOUTERMOST %d\n", jni, native, escapes, outermost) }"#;
    let [launched, attached] = Nests::build().launch_and_attach(script);
    for run in [&launched, &attached] {
        assert_eq!(run.fact("SEEN"), format!("{0} {0} 3:103 4:104 5:105", run.number("DESCENTS")));
    }
    assert_eq!((launched.number("OUTERMOST"), attached.number("OUTERMOST")), (2, 0));
    assert!(launched.messages_with(&["@entry"]).is_empty());
    attached.assert_says_once(&["@entry", "skipped 2 times"]);
}

#[test]
fn entry_follows_java_methods() {
    let script = r#"global level, right, wrong
        probe hotspot.method_entry { level[tid()]++ }
        probe hotspot.method_return {
          wrong += @entry(class . method) != class . method || @entry(level[tid()]) != level[tid()]--
          right += class == "Nests" && method == "back"
        }
        probe end { printf("SEEN %d %d\n", right, wrong) }"#;
    let run = Nests::build().launch(script).succeeded();
    assert_eq!(run.fact("SEEN"), format!("{} 0", run.number("DESCENTS") + 1));
}

#[test]
fn the_return_of_a_function_that_ends_in_a_tail_call_is_refused() {
    let script = r#"probe process("FOLDER/libnests.so").function("Java_Nests_jump").return { log("x") }"#;
    Nests::build().launch(script).exited(1).assert_says_once(&["error", "tail call"]);
}

#[test]
fn a_script_in_another_encoding_is_refused_however_it_is_read() {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    let latin1 = b"probe oneshot {\r\n log(\"caf\xe9\") }";
    fs::write(scratch.join("s.stp"), latin1).unwrap();
    let marked = "\u{feff}probe oneshot {\r\n log(\"caf\u{e9}\") }".encode_utf16().flat_map(u16::to_le_bytes);
    fs::write(scratch.join("utf16"), Vec::from_iter(marked)).unwrap();
    let run = |command: &mut std::process::Command| command.current_dir(scratch.path()).run();
    assert_eq!(run(&mut jdk.jvmscope("utf16")).succeeded().stdout, "caf\u{e9}\n");

    let mut from_stdin = jdk.command("sh", "-c");
    from_stdin.arg("exec \"$0\" - < s.stp").arg(crate::harness::binary());
    for (refusal, origin) in [
        (run(&mut jdk.jvmscope("s.stp")), "s.stp"),
        (run(&mut jdk.jvmscope("-I . utf16")), "s.stp"),
        (run(&mut from_stdin), "standard input"),
        (run(jdk.jvmscope("-e").arg(OsStr::from_bytes(latin1))), "-e"),
    ] {
        refusal.assert_refused(2, &[origin, "line 2 is not valid UTF-8"]);
    }
    run(jdk.jvmscope("utf16").arg(OsStr::from_bytes(b"\xe9"))).assert_refused(2, &["argument 1", "UTF-8"]);
}
