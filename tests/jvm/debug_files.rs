//! A stripped library gets its names from a separate debug file, which must be of the same build.

use std::fs;
use std::path::Path;

use crate::harness::{Jdk, Launch, Scratch, repository, trace_until_done};

/// Builds a stripped `libspin.so`, whose thread spins in `symbol`, with `libspin.debug` beside it.
fn build(folder: &Path, symbol: &str, build_id: &str) {
    let script = format!(
        "echo '{{ global: Agent_*; local: *; }};' > exports &&
         gcc -g -shared -fPIC -Wl,--version-script=exports,--build-id={build_id} '-DSYMBOL=\"{symbol}\"' -o libspin.so \"$0\" &&
         objcopy --only-keep-debug --compress-debug-sections libspin.so libspin.debug &&
         strip libspin.so && objcopy --add-gnu-debuglink=libspin.debug libspin.so"
    );
    let mut sh = Jdk::jdk17().command("sh", "-c");
    sh.arg(script).arg(repository("tests/fixtures/spin.c")).current_dir(folder).run().succeeded();
}

/// The JVM sees `debug` as `/usr/lib/debug`, and nothing else does.
fn source_view(scratch: &Scratch) -> String {
    let (jdk, folder) = (Jdk::jdk17(), scratch.path().display());
    fs::create_dir_all(scratch.join("debug")).unwrap();
    let script = format!(
        "mount --bind {folder}/debug /usr/lib/debug && exec java -agentpath:{folder}/libspin.so Idlers"
    );
    let jvm = jdk.command("unshare", "--mount sh -c").arg(script).start_ready();
    jdk.jvmscope(&format!("profile --duration 0.5s --view source --json -p {}", jvm.pid()))
        .run()
        .succeeded()
        .stdout
}

fn has_names_and_lines(view: &str) -> bool {
    view.contains("hidden_spin") && view.contains("spin.c")
}

#[test]
fn by_debug_link_with_its_checksum() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    build(scratch.path(), "hidden_spin", "none");
    assert!(has_names_and_lines(&source_view(&scratch)));
    build(other.path(), "stranger", "none");
    fs::copy(other.join("libspin.debug"), scratch.join("libspin.debug")).unwrap();
    assert!(!source_view(&scratch).contains("stranger"));
}

#[test]
fn by_build_id_in_the_targets_own_root() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let place = scratch.join("debug/.build-id/ab/cdef0123.debug");
    fs::create_dir_all(place.parent().unwrap()).unwrap();
    build(scratch.path(), "hidden_spin", "0xabcdef0123");
    fs::rename(scratch.join("libspin.debug"), &place).unwrap();
    assert!(has_names_and_lines(&source_view(&scratch)));
    build(other.path(), "stranger", "0xabcdef9999");
    fs::copy(other.join("libspin.debug"), &place).unwrap();
    assert!(!source_view(&scratch).contains("stranger"));
}

#[test]
fn a_stripped_libjvm_gets_back_what_needs_its_symbols() {
    let (jdk, scratch) = (Jdk::jdk21(), Scratch::new());
    let java = jdk.copy_with(&fs::read(jdk.libjvm_path()).unwrap(), &scratch);
    let strip = "objcopy --only-keep-debug libjvm.so libjvm.debuginfo && strip libjvm.so &&
        objcopy --remove-section .gnu_debuglink libjvm.so && objcopy --add-gnu-debuglink=libjvm.debuginfo libjvm.so";
    jdk.command("sh", "-c").arg(strip).current_dir(scratch.join("jdk/lib/server")).run().succeeded();
    let (jvm, tracer) =
        trace_until_done(jdk.command(java, "Queues 3").start_ready(), "--json --events monitor");
    let waits = tracer
        .trace()
        .of("monitor_contended_entered")
        .into_iter()
        .filter(|wait| wait.text("class").starts_with("Queues$"))
        .count();
    assert_eq!(waits, jvm.facts("WAITED").count());
}
