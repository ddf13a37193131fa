//! Names are exact: whole, decoded, escaped in text, and never stale.

use crate::harness::{Finished, Jdk, Launch, Scratch};

const LIMIT: usize = 4096;

/// Gives each name to a thread, a class and a method. All must start with `Odd_`.
fn trace_names(jdk: Jdk, options: &str, names: &[&str]) -> Finished {
    let scratch = Scratch::new();
    scratch.write("names", &names.join("\t"));
    let mut command = jdk
        .jvmscope(&format!("{options} --events method,class,thread --include Odd_* -- java OddNames names"));
    command.current_dir(scratch.path()).run().succeeded()
}

/// `name` must have no character that modified UTF-8 lengthens, if it is to be cut.
#[track_caller]
fn assert_shown_as(shown: &str, name: &str) {
    if name.len() <= LIMIT {
        assert_eq!(shown, name);
    } else {
        let kept = &name[..name.floor_char_boundary(LIMIT)];
        assert_eq!(shown, format!("{kept}…[cut from {} bytes]", name.len()));
    }
}

fn assert_names_arrive(jdk: Jdk, names: &[&str]) {
    let trace = trace_names(jdk, "--json", names).trace();
    trace.assert_nested();
    let (calls, loads) = (trace.matching("method_entry", "depth", 1), trace.of("class_loaded"));
    assert_eq!((calls.len(), loads.len()), (names.len(), names.len()));
    for ((name, call), load) in names.iter().zip(calls).zip(loads) {
        let start = trace.only("thread_start", "tid", call.int("tid"));
        for shown in [call.text("class"), call.text("method"), load.text("class"), start.text("thread_name")]
        {
            assert_shown_as(shown, name);
        }
        assert_shown_as(call.text("sig"), &format!("(L{name};)V"));
        if name.len() <= LIMIT {
            assert_eq!(call.text("thread"), *name);
        }
    }
}

on_jdks!(long_names_are_whole_to_the_limit_and_visibly_cut_beyond);
fn long_names_are_whole_to_the_limit_and_visibly_cut_beyond(jdk: Jdk) {
    let names = [63, 64, 255, 256, 257, 1000, LIMIT - 5, LIMIT, LIMIT + 1, 20_000]
        .map(|length| format!("Odd_{}!", "n".repeat(length - 5)));
    assert_names_arrive(jdk, &names.each_ref().map(String::as_str));
}

#[test]
fn a_threads_label_is_visibly_cut() {
    let name = format!("Odd_{}", "n".repeat(5000));
    let trace = trace_names(Jdk::jdk17(), "--json", &[&name]).trace();
    // The JVM hands this name over with no length.
    assert_eq!(trace.only("method_entry", "depth", 1).text("thread"), format!("{}…[cut]", &name[..4096]));
}

#[test]
fn a_cut_does_not_split_a_character() {
    assert_names_arrive(Jdk::jdk17(), &[&format!("Odd_x{}", "é".repeat(3000))]);
}

on_jdks!(modified_utf8_is_decoded);
fn modified_utf8_is_decoded(jdk: Jdk) {
    assert_names_arrive(jdk, &["Odd_Café", "Odd_線", "Odd_𐐀😀", "Odd_\0nul", "Odd_\n\r\x1b\"\\"]);
}

#[test]
fn text_escapes_control_characters() {
    let run = trace_names(Jdk::jdk17(), "", &["Odd_\n\r\0\x1bc\u{9b}é"]);
    let escaped = r"Odd_\n\r\u{0}\u{1b}c\u{9b}é";
    assert_eq!(run.stdout.chars().find(|&c| c.is_control() && c != '\n'), None);
    let lines = run.lines();
    assert_eq!(lines.len(), run.stdout.lines().count());
    let call = format!("=> {escaped}.{escaped}(L{escaped};)V");
    assert!(lines.iter().any(|line| line.event == call && line.thread == escaped));
}

on_jdks!(a_reused_address_gives_the_new_name);
fn a_reused_address_gives_the_new_name(jdk: Jdk) {
    // Unloading must be noticed although the class group is not selected.
    let run = jdk
        .jvmscope("--json --events method --include Reused*::call* -- java NameReuse 2000")
        .run()
        .succeeded();
    assert!(run.number("UNLOADED") >= 1000);
    let trace = run.trace();
    let calls = trace.of("method_entry");
    assert_eq!(calls.len(), 2000);
    for (call, n) in calls.iter().zip(10_000..) {
        assert_eq!(call.callee() + call.text("sig"), format!("Reused{n}.call{n}(LReused{n};)V"));
    }
    trace.assert_nested();
}

on_jdks!(a_reused_address_does_not_inherit_a_filters_verdict: jdk17, jdk25);
fn a_reused_address_does_not_inherit_a_filters_verdict(jdk: Jdk) {
    let run = jdk
        .jvmscope("--json --events method --include Reused*7::call* -- java NameReuse 2000")
        .run()
        .succeeded();
    let trace = run.trace();
    let classes: Vec<&str> = trace.of("method_entry").iter().map(|call| call.text("class")).collect();
    assert_eq!(classes, (10_007..12_000).step_by(10).map(|n| format!("Reused{n}")).collect::<Vec<_>>());
}
