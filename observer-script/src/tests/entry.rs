//! `@entry`: each return gets its own entry's values, or its handler does not run.

use observer_events::event::Loss;

use super::*;
use crate::limits;

const FIND_CLASS: &str = r#"probe hotspot.jni.FindClass.return { print(@entry(clazz), $return, " ") }"#;

fn enter(run: &mut Run, class: &str) {
    run.fire("FindClass__entry", &[Int(0), Text(class)]);
}

fn leave(run: &mut Run, result: i64) {
    run.fire("FindClass__return", &[Int(result)]);
}

#[test]
fn values_are_those_of_the_entry() {
    let mut run = Run::start(
        r#"global n
           probe syscall.read.return {
             printdln(" ", local_clock_ns() - @entry(local_clock_ns()), @entry(fd), @entry(++n), @entry(pn()), returnval())
             println(@defined(@entry($arg6)), @defined(@entry($arg7)), @entry(@defined($arg7)))
           }
           probe syscall_any.return { println(@entry(name), @entry($arg1)) }"#,
    );
    run.fire("syscall.read", &[Int(3)]);
    run.time.running_ns += 40;
    run.fire("syscall.read.return", &[Int(8); 7]);
    assert_eq!(run.output(), "40 3 1 syscall.read.return 8\n100\nread3\n");
}

#[test]
fn the_entrys_alias_leaves_globals_alone() {
    let mut run = Run::start(&format!(r#"global env = "mine" {FIND_CLASS} probe end {{ print(env) }}"#));
    enter(&mut run, "a");
    leave(&mut run, 1);
    assert_eq!(run.output(), "a1 mine");
}

#[test]
fn calls_nest_on_each_thread_and_an_unseen_entry_skips_the_handler() {
    let mut run = Run::start(FIND_CLASS);
    enter(&mut run, "a");
    enter(&mut run, "b");
    run.thread.tid = Tid(7);
    leave(&mut run, 0);
    enter(&mut run, "c");
    run.thread.tid = Tid(101);
    for result in 1..=3 {
        leave(&mut run, result);
    }
    run.thread.tid = Tid(7);
    leave(&mut run, 4);
    let said = run.said.clone();
    assert_eq!(run.output(), "b1 a2 c4 ");
    assert!(said.take().contains("skipped 2 times"));
}

#[test]
fn a_loss_or_the_end_of_a_thread_forgets_its_calls() {
    let mut run = Run::start(FIND_CLASS);
    let thread = run.thread.clone();
    for thread in [Some(&thread), None] {
        enter(&mut run, "lost");
        let loss = Loss { time: run.time, pid: Pid(100), thread, depth: 0, in_call_ns: 0, count: 2 };
        run.evaluator.update(Update::Loss(&loss), &mut run.out);
        leave(&mut run, 1);
    }
    enter(&mut run, "ended");
    run.evaluator.update(Update::ThreadEnded(&thread), &mut Vec::new());
    leave(&mut run, 2);
    assert_eq!(run.output(), "");
}

#[test]
fn an_entry_that_fails_does_not_hand_its_return_an_outer_value() {
    let mut run = Run::with_limits(FIND_CLASS, "MAXERRORS=1");
    enter(&mut run, "outer");
    run.fire("FindClass__entry", &[Int(0), Bad]);
    leave(&mut run, 1);
    leave(&mut run, 2);
    assert_eq!(run.output(), "outer2 ");
}

#[test]
fn a_functions_return_is_paired_by_its_stack_pointer() {
    let mut run = Run::start(r#"probe process.function("f").return { print(@entry($arg1), $return, " ") }"#);
    let (entry, exit) = (r#"function("f")"#, r#"function("f").return"#);
    for (mark, value, stack_pointer) in
        [(entry, 1, 900), (entry, 2, 800), (entry, 3, 700), (exit, 2, 800), (exit, 1, 900), (exit, 0, 1000)]
    {
        let mut arguments = [Int(value); 8];
        arguments[7] = Int(stack_pointer);
        run.fire(mark, &arguments);
    }
    assert_eq!(run.output(), "22 11 ");
}

#[test]
fn a_methods_return_is_paired_by_its_depth() {
    let mut run = Run::start(r#"probe hotspot.method_return { print(@entry(method), method, " ") }"#);
    for (mark, name, depth, origin) in [
        ("method__entry", "a", 0, Origin::Resumed),
        ("method__entry", "b", 1, Origin::Fired),
        ("method__entry", "c", 2, Origin::Fired),
        ("method__return", "c", 2, Origin::Unwound),
        ("method__return", "b", 1, Origin::Fired),
        ("method__return", "a", 0, Origin::Fired),
    ] {
        (run.depth, run.origin) = (depth, origin);
        run.fire(mark, &method("C", name, "()V"));
    }
    assert_eq!(run.output(), "cc bb ");
}

#[test]
fn past_a_limit_the_outer_calls_are_forgotten() {
    let script = r#"global n, text
        probe begin { text = sprintf("%*s", $1, ""); text .= text . text . text . text . text . text . text }
        probe hotspot.jni.FindClass.return { if (@entry(++n) == ret && @entry(text) == text) print(".") else print("!") }"#;
    let most_texts = limits::ENTRY_BYTES / (32 << 10);
    for (width, kept) in [("1", 4096..4097), ("4096", most_texts - 20..most_texts)] {
        let mut run = Run::with_arguments(script, &[width]).unwrap();
        (0..5000).for_each(|_| enter(&mut run, ""));
        (1..=5000).rev().for_each(|call| leave(&mut run, call));
        let output = run.output();
        assert!(kept.contains(&output.len()) && !output.contains('!'), "{}", output.len());
    }
    let many = "print(@entry(1)) ".repeat(65);
    assert!(error_of(&format!("probe syscall.read.return {{ {many} }}")).contains("limit of 64 times"));
}
