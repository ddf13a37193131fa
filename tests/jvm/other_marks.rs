//! Marks outside libjvm, and the operand forms and reads that only a hand-made note can exercise.

use crate::harness::{Finished, Jdk, Launch, Scratch};

/// `LIB` in `script` stands for the library's probe point.
fn trace_agent(script: &str) -> Finished {
    let (jdk, scratch) = (Jdk::jdk17(), Scratch::new());
    scratch.write("marks.c", include_str!("../fixtures/marks.c"));
    let mut compile = jdk.command("gcc", "-shared -fPIC -O1 -Wall -Wextra -Werror -o libmarks.so marks.c");
    compile.current_dir(scratch.path()).run().succeeded();
    let library = scratch.join("libmarks.so");
    let mut command = jdk.jvmscope("-e");
    command.arg(script.replace("LIB", &format!("process({library:?})")));
    command.args(["--", "java", &format!("-agentpath:{}", library.display()), "Writes", "0"]).run()
}

#[test]
fn every_operand_form_is_evaluated() {
    let script = r#"probe LIB.mark("forms") { printf("%d %d %d %d %d %d\n", $arg1, $arg2, $arg3, $arg4, $arg5, $arg6) }"#;
    assert_eq!(trace_agent(script).succeeded().stdout, "-12 13 18 -16 -5 5\n");
}

#[test]
fn reads_follow_pointers_and_a_bad_one_is_caught() {
    let script = r#"probe LIB.provider("fixture").mark("forms") {
        second = user_long($arg7)
        printf("%s, %d\n", user_string(user_long(second + 8)), user_short(second + 16))
        try { println(user_int(user_long(second))) } catch { println("bad address") }
    }"#;
    assert_eq!(trace_agent(script).succeeded().stdout, "the last, -7\nbad address\n");
}

#[test]
fn a_semaphore_is_raised() {
    assert_eq!(trace_agent(r#"probe LIB.mark("guarded") { log("heard") }"#).succeeded().stdout, "heard\n");
}

#[test]
fn an_unreadable_operand_disables_its_probe_alone() {
    let script =
        r#"probe LIB.mark("floating")? { println($arg1) } probe LIB.mark("guarded") { log("heard") }"#;
    let run = trace_agent(script).succeeded();
    run.assert_says_once(&["warning", "floating in", "is disabled", "floating point"]);
    assert_eq!(run.stdout, "heard\n");
}

#[test]
fn a_misspelt_mark_gets_the_nearest() {
    trace_agent(r#"probe LIB.mark("gaurded") { log("heard") }"#).assert_refused(1, &["did you mean guarded"]);
}
