//! Probe points, the capture plan, and what handlers see of events.

use observer_events::event::Loss;
use observer_events::probe::{Mark, PointerChain, Requirement};

use super::*;

fn marks(script: &str) -> Vec<(String, Requirement)> {
    Run::start(script).plan.iter().map(|(_, probe)| (probe.mark.to_string(), probe.requirement)).collect()
}

fn reads(script: &str) -> Vec<Read> {
    Run::start(script).plan.iter().flat_map(|(_, probe)| probe.reads.clone()).collect()
}

#[test]
fn thread_indent_nests_calls_for_each_thread() {
    let mut run = Run::start(
        r#"probe hotspot.method_entry {log(thread_indent(1) . "=> " . class . "." . method . sig)}
           probe hotspot.method_return {log(thread_indent(-1) . "<= " . class . "." . method . sig)}"#,
    );
    for (us, tid, mark, name) in [
        (100, 1, "method__entry", "main"),
        (109, 1, "method__entry", "inner"),
        (110, 2, "method__entry", "run"),
        (212, 1, "method__return", "inner"),
        (218, 1, "method__return", "main"),
        (300, 1, "method__entry", "again"),
    ] {
        (run.time.running_ns, run.thread) = (us * 1000, thread(tid, "t"));
        run.fire(mark, &method("a/B", name, "()V"));
    }
    run.evaluator.update(Update::ThreadEnded(&thread(1, "t")), &mut Vec::new());
    run.time.running_ns += 5000;
    run.fire("method__entry", &method("a/B", "reused", "()V"));
    let expected = [
        "     0 t(1):=> a/B.main()V",
        "     9 t(1): => a/B.inner()V",
        "     0 t(2):=> a/B.run()V",
        "   112 t(1): <= a/B.inner()V",
        "   118 t(1):<= a/B.main()V",
        "     0 t(1):=> a/B.again()V",
        "     0 t(1):=> a/B.reused()V",
    ];
    assert_eq!(run.output().lines().collect::<Vec<_>>(), expected);
}

#[test]
fn every_alias_has_its_name_and_lists_its_fields_in_probestr() {
    let mut run = Run::start(r#"probe hotspot.* { log(name . " " . probestr) }"#);
    let mut expected = String::new();
    for alias in catalog().aliases.iter().filter(|alias| alias.group != "jni" && alias.group != "io") {
        let (mut arguments, mut shown) = (Vec::new(), Vec::new());
        for field in
            alias.fields.iter().filter(|field| !matches!(field.read, Read::Pause(_) | Read::Derived(_)))
        {
            let (name, number) = (field.name.as_str(), arguments.len() as i64 + 20);
            let is_hex = matches!(name, "classloader_id" | "code" | "parker")
                || matches!((alias.group.as_str(), name), ("monitor", "id") | ("alloc", "size"));
            if let Read::Text { .. } = field.read {
                arguments.extend([Text(name), Int(name.len() as i64)]);
                shown.push(format!("{name}='{name}'"));
            } else {
                arguments.push(Int(number));
                let value = if is_hex { format!("{number:#x}") } else { number.to_string() };
                shown.extend((name != "success").then(|| format!("{name}={value}")));
            }
        }
        run.fire(&alias.mark.name, &arguments);
        let name = alias.name.strip_prefix("hotspot.").unwrap();
        let fields = if shown.is_empty() { String::new() } else { format!("({})", shown.join(",")) };
        expected += &format!("{name} {name}{fields}\n");
    }
    assert!(expected.contains("object_alloc(thread_id=20,class='class',size=0x17)\n"));
    assert_eq!(run.output(), expected);
}

#[test]
fn only_what_a_handler_uses_is_captured() {
    assert_eq!(reads("probe hotspot.method_entry { log(name) }"), []);
    assert_eq!(reads("probe hotspot.method_entry { log(method) }"), [Read::Text { pointer: 4, length: 5 }]);
    assert_eq!(reads("probe hotspot.method_entry { log(probestr) }").len(), 4);
    assert_eq!(reads("probe hotspot.method_entry { print(thread_id, $arg1) }"), [Read::Int { arg: 1 }]);
    let aliased = "probe mine = hotspot.method_entry { a = class; b = sig } probe mine { log(b) }";
    assert_eq!(reads(aliased), [Read::Text { pointer: 6, length: 7 }]);
}

#[test]
fn wildcards_and_optional_points_are_not_demanded() {
    let named = |mark: &str| (mark.to_string(), Requirement::Named);
    let default = |mark: &str| (mark.to_string(), Requirement::Default);
    assert_eq!(
        marks("probe hotspot.gc_*, hotspot.gc_end, hotspot.vm_shutdown?, nothing.such? { next }"),
        [default("hotspot:gc__begin"), named("hotspot:gc__end"), default("hotspot:vm__shutdown")]
    );
    assert_eq!(marks("probe a.b.c = hotspot.gc_end {} probe a.** { next }"), [default("hotspot:gc__end")]);
    assert_eq!(
        marks("probe hotspot.vm_init_end17, hotspot_vm_init_end { next }"),
        [named("hotspot:vm__init__end")]
    );
    assert_eq!(
        marks(
            r#"probe process("/opt/jdk/lib/server/libjvm.so").mark("gc-end"), process("libjvm.so").mark("Throw__entry"),
                     process("libjvm.so").mark("safepoint__end"), process("libjvm.so").mark("safe*begin"),
                     process("libjvm.so").provider("hs_private").mark("cms__initmark__begin") { next }"#
        ),
        [
            named("hotspot:gc__end"),
            named("hotspot_jni:Throw__entry"),
            named("hs_private:safepoint__end"),
            default("hs_private:safepoint__begin"),
            named("hs_private:cms__initmark__begin"),
        ]
    );
}

#[test]
fn prologues_run_innermost_first_and_handlers_in_source_order() {
    let script = r#"
        probe outer { log(label) }
        probe inner = hotspot.gc_begin { if (!is_full) next; label = name; unused = thread_indent(1) }
        probe outer, other = inner { label .= "!" }
        probe hotspot.gc_* { log(thread_indent(1)) }"#;
    let mut run = Run::start(script);
    run.fire("gc__begin", &[Int(0)]);
    run.fire("gc__begin", &[Int(1)]);
    assert_eq!(run.output(), "     0 main(101):\ngc_begin!\n     0 main(101):  \n");
}

#[test]
fn aliases_see_repaired_returns_and_raw_marks_the_jvms_own() {
    let script = r#"
        probe hotspot.method_return { print("a") }
        probe process("libjvm.so").mark("method__return") { print("r") }"#;
    let seen =
        [(Origin::Fired, "ar"), (Origin::Unwound, "a"), (Origin::EntryLost, "r"), (Origin::Unmatched, "r")];
    for (origin, output) in seen {
        let mut run = Run { origin, ..Run::start(script) };
        run.fire("method__return", &[]);
        assert_eq!(run.output(), output, "{origin:?}");
    }
}

#[test]
fn strings_are_read_through_arguments_and_their_copies() {
    let script = r#"probe process("libjvm.so").mark("class__loaded") {
        p = $arg1; n = $arg2; q = p
        log(user_string_n(q, n)); log(user_string($arg1)); log(user_string2(p, "?")); log(user_string_n(p, n - 1))
    }"#;
    let mut run = Run::start(script);
    run.fire("class__loaded", &[Text("Caféjunk"), Int(5)]);
    assert_eq!(run.output(), "Café\nCaféjunk\nCaféjunk\nCaf\n");
}

#[test]
fn context_functions_answer_for_the_event_and_jvm_text_is_escaped() {
    let script = r#"probe hotspot.method_entry { printf("%d %d %d %s %s", pid(), tid(), target(), execname(), class) }"#;
    let mut run = Run { thread: thread(7, "a\nb"), ..Run::start(script) };
    run.fire("method__entry", &method("\x1b[2J", "m", "()V"));
    assert_eq!(run.output(), r"100 7 99 a\nb \u{1b}[2J");
}

#[test]
fn a_script_shares_the_plan_with_other_consumers() {
    let mut run = Run::start("probe hotspot.gc_end { print(1) }");
    run.plan.subscribe(&Mark::new("hotspot", "gc__begin"), Requirement::Default);
    assert_eq!(run.fire("gc__begin", &[]), Flow::Continue);

    assert!(
        compile("", "probe hotspot.vm_shutdown { print($arg1) }", &Options::default(), &mut run.plan)
            .is_err()
    );
    assert_eq!(run.plan.iter().count(), 2);
    assert_eq!(run.output(), "");
}

#[test]
fn a_loss_is_warned_of_when_it_happens_and_at_the_end() {
    let mut run = Run::start("probe end { print(lost_events()) }");
    let loss = Loss { time: run.time, pid: Pid(100), thread: None, depth: 0, in_call_ns: 0, count: 3 };
    run.evaluator.update(Update::Loss(&loss), &mut run.out);
    run.evaluator.update(Update::Loss(&loss), &mut run.out);
    let said = run.said.clone();
    assert_eq!(
        said.take(),
        "warning: events of process 100 were lost, so the script's results are incomplete\n"
    );
    assert_eq!(run.output(), "6");
    assert_eq!(said.take(), "warning: the script's totals are short by 6 events\n");
}

#[test]
fn addresses_are_followed_through_constants_locals_and_pointers() {
    let script = r#"function at_eight() { return user_uint16($arg2 + 8) }
        probe native = process("libx.so").mark("m") { base = $arg1 + 2 * 8 }
        probe native { if (1) { inner = user_long(base - 4); println(user_char(inner + 1), user_string(user_long(inner)), at_eight()) } }"#;
    let chain = |arg, loads, offsets| PointerChain { arg, loads, offsets };
    let mut run = Run::start(script);
    let (_, probe) = run.plan.iter().next().unwrap();
    assert_eq!(probe.mark, Mark { library: Some("libx.so".into()), ..Mark::new("*", "m") });
    assert_eq!(
        probe.reads[1..],
        [
            Read::IntAt { address: chain(1, 0, [12, 0, 0, 0]), bytes: 8, signed: true },
            Read::IntAt { address: chain(1, 1, [12, 1, 0, 0]), bytes: 1, signed: true },
            Read::TextAt { address: chain(1, 2, [12, 0, 0, 0]) },
            Read::IntAt { address: chain(2, 0, [8, 0, 0, 0]), bytes: 2, signed: false },
        ]
    );
    run.fire("m", &[Int(1), Int(1)]);
    assert_eq!(run.output(), "1far8\n");
}

#[test]
fn a_bad_address_is_an_error_or_gives_the_fallback() {
    let mut run = Run::start(
        r#"probe process.mark("M") {
            try { print(user_int($arg1)) } catch (why) { print(substr(why, 0, 10), "|") }
            printdln("|", user_string2($arg1, "none"), user_string_n($arg1, 2, "n"), user_int_warn($arg1),
                     user_string_nofault($arg1), user_string_quoted($arg1), user_string_quoted($arg2))
            printf("%.3M\n", $arg2 + 0x4142)
            log(user_string($arg1))
        }"#,
    );
    run.fire("M", &[Bad, Text("a")]);
    assert_eq!(run.said.take(), "warning: an address in `M` could not be read\n");
    let (output, error) = run.finish();
    assert_eq!(output, "read fault|none|n|0||0x7f00|\"a\"\n424144\n");
    assert!(error.unwrap().contains("test.stp:6:17"));
}

#[test]
fn a_variable_that_copies_a_probes_string_is_a_variable_like_any_other() {
    for (body, expected) in [
        ("s = user_string($arg1); n[s, s]++; foreach ([a, b] in n) print(a . b . s)", r"a\na\na\n"),
        (r#"s = user_string($arg1); s .= "!"; print(s)"#, r"a\n!"),
        (r#"print(s . "|"); s = user_string($arg1); print(s)"#, r"|a\n"),
        (r#"if ($arg3) s = user_string($arg1); print(s . "|")"#, "|"),
        (r#"try { error("no"); s = user_string($arg1) } catch {} print(s . "|")"#, "|"),
        (r#"s = user_string($arg1); if (!$arg3) s = user_string($arg2); print(s)"#, "b"),
    ] {
        let global = if body.contains("n[") { "global n" } else { "" };
        let mut run = Run::start(&format!(r#"{global} probe process("libjvm.so").mark("M") {{ {body} }}"#));
        run.fire("M", &[Text("a\n"), Text("b"), Int(0)]);
        assert_eq!(run.finish(), (expected.into(), None), "{body}");
    }
}

#[test]
fn a_copy_of_a_probes_string_fails_or_is_cut_where_it_is_made() {
    let script = r#"probe process("libjvm.so").mark("M") { s = user_string($arg1); print("|"); print(s) }"#;
    let controls = "\x1f".repeat(30_000);
    for (passed, problem) in [(Bad, "read fault"), (Text(&controls), "MAXSTRINGLEN")] {
        let mut run = Run::start(script);
        run.fire("M", &[passed]);
        let (output, error) = run.finish();
        assert!(output.is_empty() && error.unwrap().contains(problem));
    }
    let mut run = Run::with_limits(script, "MAXSTRINGLEN=64");
    run.fire("M", &[Text(&"x".repeat(100))]);
    assert!(run.finish().0.len() <= 1 + 64);
}

#[test]
fn a_handler_knows_its_place() {
    let mut run = Run::start(
        r#"function first() { return @choose_defined($arg1, -1) }
           probe hotspot.gc_* { printdln(" ", pn(), pp(), $$name, $$vars, first(), kind)
                                if (@defined($arg1) && !@defined($arg2)) println($arg1) }"#,
    );
    run.fire("gc__begin", &[Int(16)]);
    run.fire("gc__end", &[]);
    let point = r#"process("libjvm.so").provider("hotspot").mark"#;
    let expected = format!(
        "hotspot.gc_begin {point}(\"gc__begin\") gc__begin $arg1=0x10 16 Kind\n16\nhotspot.gc_end {point}(\"gc__end\") gc__end  -1 Kind\n"
    );
    assert_eq!(run.output(), expected);
}

#[test]
fn points_take_braces_cuts_conditions_suffixes_and_epilogues() {
    let mut run = Run::start(
        r#"global on
           probe jvm = process("libjvm.so") { print("(") }, { print(")", @probewrite(x)) }
           probe late += jvm.mark("gc__end") { print(x) }
           probe late if (on) { x = 5 }
           probe nothing!, hotspot.{none?,gc_begin}!, hotspot.gc_end { print(".") }
           probe hotspot.{gc_begin,vm_shutdown} { on = 1 }"#,
    );
    for mark in ["gc__end", "gc__begin", "gc__end"] {
        run.fire(mark, &[]);
    }
    assert_eq!(run.output(), ".(5)1");
}
