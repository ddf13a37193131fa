//! Points in other files, optional ones and their fallbacks, and `syscall_any`.

use observer_events::event::jvm::JvmInfo;
use observer_events::probe::Requirement;

use super::*;

fn planned(points: &str) -> Vec<(Mark, Requirement)> {
    let run = Run::start(&format!("probe {points} {{ next }}"));
    run.plan.iter().map(|(_, probe)| (probe.mark.clone(), probe.requirement)).collect()
}

#[test]
fn every_spelling_of_libjvm_is_the_targets_own() {
    for point in [
        r#"process("/usr/bin/java").library("libjvm.so").mark("gc__begin")"#,
        r#"process("java").library("*libjvm*").provider("hotspot").mark("gc-begin")"#,
        r#"process.library("/opt/jdk/lib/server/libjvm.so").mark("gc__begin")"#,
        r#"process("java").library("*").mark("gc__begin")"#,
        r#"process("/opt/jdk/lib/server/*.so").mark("gc__begin")"#,
        r#"process("/usr/lib/jvm/*/lib/server/libjvm.so").mark("gc__begin")"#,
    ] {
        assert_eq!(planned(point), [(Mark::new("hotspot", "gc__begin"), Requirement::Named)], "{point}");
    }
}

#[test]
fn other_files_are_left_for_the_target_to_find() {
    for (point, expected) in [
        (r#"process("java").library("libc.so.6").function("malloc")"#, r#"function("malloc") in libc.so.6"#),
        (r#"process.library("libc*").function("f").return"#, r#"function("f").return in libc*"#),
        (r#"process("java").library("lib*").provider("p").mark("m")"#, "p:m in lib*"),
        (r#"process("/opt/jvm/*.so").mark("m")"#, "*:m in /opt/jvm/*.so"),
    ] {
        for (suffix, requirement) in
            [("", Requirement::Named), ("?", Requirement::Optional), ("!", Requirement::Optional)]
        {
            let [(mark, given)] = &planned(&[point, suffix].concat())[..] else { panic!("{point}") };
            assert_eq!((&*mark.to_string(), *given), (expected, requirement));
        }
    }
}

#[test]
fn a_fallback_in_a_file_names_the_points_before_it() {
    let marks = planned(r#"process("a").mark("m")!, process("b").mark("m")!, process("c").mark("m")"#);
    let unless =
        marks.iter().map(|(mark, _)| Vec::from_iter(mark.unless.iter().map(Mark::to_string)).join(","));
    assert_eq!(Vec::from_iter(unless), ["", "*:m in a", "*:m in a,*:m in b"]);
    assert_eq!(marks[2].1, Requirement::Named);

    let long = String::from_iter((0..33).map(|n| format!(r#"process("{n}").mark("m")!, "#)));
    assert!(error_of(&format!("probe {long} end {{ next }}")).contains("limit of 32 points"));
}

#[test]
fn another_fallback_runs_only_for_a_jvm_that_lacks_the_points_before_it() {
    let mut run = Run::start(
        r#"probe process("a").mark("m")!, hotspot.gc_end, end { print(pid(), " ") }
           probe hotspot.gc_end { print(". ") }"#,
    );
    run.evaluator.update(Update::JvmBegan(&JvmInfo::example(1, "Has")), &mut Vec::new());
    run.evaluator.update(
        Update::JvmBegan(&JvmInfo {
            unavailable_probes: vec!["*:m in a".into()],
            ..JvmInfo::example(2, "Lacks")
        }),
        &mut Vec::new(),
    );
    for pid in [1, 2] {
        run.thread.pid = Pid(pid);
        run.fire("gc__end", &[]);
    }
    assert_eq!(run.output(), ". 2 . ");
}

#[test]
fn syscall_any_shares_each_calls_probe() {
    let mut run = Run::start(
        r#"probe syscall_any { printdln(" ", pn(), name, syscall_nr, syscall_name(syscall_nr), $arg1) }
           probe syscall_any.return { printdln(" ", name, syscall_nr == syscall_num(name), retval) }
           probe syscall.close { println(fd) }"#,
    );
    run.fire("syscall.close", &[Int(9)]);
    run.fire("syscall.close.return", &[Int(-2); 7]);
    assert_eq!(
        run.output(),
        format!("syscall_any close {} close 9\n9\nclose 1 -2\n", ::syscalls::Sysno::close.id())
    );
    assert_eq!(printed(r#"print(syscall_name(-1), syscall_name(1 << 32), syscall_num("none"))"#), "-1");
}
