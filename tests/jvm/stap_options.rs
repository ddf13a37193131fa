//! stap's own options do what they do there.

use crate::harness::{Jdk, Launch, NOBODY, Scratch};

fn jvmscope(options: &str, script: &str) -> std::process::Command {
    let mut command = Jdk::jdk17().jvmscope(options);
    command.args(["-e", script]);
    command
}

#[test]
fn a_script_comes_from_standard_input_with_its_arguments() {
    let mut run = Jdk::jdk17().jvmscope("- 41 word").start();
    run.send_line("\u{feff}probe oneshot {\r\n println($1 + 1, @2) }\r");
    assert_eq!(run.finish().succeeded().stdout, "42word\n");
}

#[test]
fn globals_are_set() {
    let run =
        jvmscope("-G n=7 -G s=a=b", r#"global n = 1, s = "" probe oneshot { println(n * 2, s) }"#).run();
    assert_eq!(run.succeeded().stdout, "14a=b\n");
    jvmscope("-G n", "global n probe oneshot { println(n) }").run().assert_refused(2, &["-G n=VALUE"]);
}

#[test]
fn limits_are_changed() {
    let script = "global a probe oneshot { for (i = 0; i < 9; i++) a[i] = i; println(a[8]) }";
    assert_eq!(jvmscope("", script).run().succeeded().stdout, "8\n");
    jvmscope("-DMAXMAPENTRIES=4", script).run().assert_refused(1, &["MAXMAPENTRIES"]);
}

#[test]
fn folders_add_functions_and_aliases() {
    let scratch = Scratch::new();
    scratch.write("mine.stp", "function twice(n) { return 2 * n }\r\nprobe mine.start = begin { half = 21 }");
    let mut command = jvmscope("-I .", "probe mine.start { println(twice(half)) exit() }");
    assert_eq!(command.current_dir(scratch.path()).run().succeeded().stdout, "42\n");
    jvmscope("-I /no/such/folder", "probe begin {}").run().assert_refused(2, &["/no/such/folder"]);
}

#[test]
fn a_time_limit_ends_the_run_through_its_end_probe() {
    assert_eq!(jvmscope("-T 1", r#"probe end { log("over") }"#).run().succeeded().stdout, "over\n");
}

#[test]
fn warnings_are_silenced() {
    let script = "probe oneshot { println(never_set + 1) }";
    assert!(jvmscope("", script).run().succeeded().stderr.contains("never_set"));
    assert_eq!(jvmscope("-w", script).run().succeeded().stderr, "");
}

#[test]
fn module_options_get_one_note_and_guru_mode_a_refusal() {
    let run = jvmscope("-k -m name -r 6.1 -s16 --ldd --runtime=kernel", r#"probe oneshot { log("ran") }"#)
        .run()
        .succeeded();
    run.assert_says_once(&["ignoring -m -r -s --runtime -k --ldd"]);
    assert_eq!(run.stdout, "ran\n");
    jvmscope("-g", "probe begin {}").run().assert_refused(2, &["guru mode"]);
}

#[test]
fn verbose_logs_the_start() {
    let run = Jdk::jdk17().jvmscope("-vv --events gc -- java Hello").run().succeeded();
    assert!(run.stderr.contains("attached") && run.stderr.contains("following pid"));
}

#[test]
fn checking_needs_no_root() {
    let scratch = Scratch::for_nobody();
    std::fs::copy(crate::harness::binary(), scratch.join("jvmscope")).unwrap();
    let check = |script: &str| {
        let mut command = Jdk::jdk17().command("setpriv", &format!("--reuid {NOBODY} ./jvmscope --check -e"));
        command.arg(script).current_dir(scratch.path()).run()
    };
    assert_eq!(check("probe hotspot.gc_end { log(kind) }").succeeded().stdout, "");
    check("probe hotspot.gc_edn { log(kind) }").assert_refused(2, &["hotspot.gc_end"]);
}

#[test]
fn the_script_is_never_the_output() {
    let scratch = Scratch::new();
    scratch.write("s.stp", "probe oneshot { log(\"x\") }");
    let run =
        |output: &str| Jdk::jdk17().jvmscope(&format!("s.stp -o {output}")).current_dir(scratch.path()).run();
    run("./s.stp").assert_refused(2, &["overwrite"]);
    assert_eq!(run("-").succeeded().stdout, "x\n");
}
