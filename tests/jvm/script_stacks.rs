//! Stacks in scripts and tools, and probes outside the JVM, on JVMs that were started with no flag.

use rustix::process::Signal;

use crate::harness::{Finished, Jdk, Launch, attach_to};

/// Attaches with `options` and `script`, and stops tracing while the fixture still lives.
fn trace_opens(jdk: Jdk, options: &str, script: Option<&str>) -> (Finished, Finished) {
    let mut jvm = jdk.java("Opens").start_ready();
    let mut command = jdk.jvmscope(&format!("{options} -p {}", jvm.pid()));
    let tracer = command.args(script.iter().flat_map(|script| ["-e", script])).start_tracing();
    jvm.send_line("");
    jvm.await_output("DONE\n");
    tracer.signal(Signal::INT);
    let traced = tracer.wait().succeeded();
    (jvm.finish().succeeded(), traced)
}

fn printed(jdk: Jdk, script: &str) -> String {
    trace_opens(jdk, "", Some(script)).1.stdout
}

const OPENING: [&str; 6] = [
    "java/io/FileInputStream.open0",
    "java/io/FileInputStream.open",
    "java/io/FileInputStream.<init>",
    "java/io/FileInputStream.<init>",
    "Opens.open",
    "Opens.main",
];

on_jdks!(a_system_call_shows_the_java_code_behind_it);
fn a_system_call_shows_the_java_code_behind_it(jdk: Jdk) {
    let script = r#"probe syscall.openat { if (filename == "/dev/zero") { println(argstr); print_jstack() } }
                    probe syscall.openat.return { if (filename == "/no/such/file") println(name, " ", retval) }"#;
    let output = printed(jdk, script);
    let (first, rest) = output.split_once('\n').unwrap();
    assert!(first.starts_with("-100, \"/dev/zero\", 0"), "{output}");
    assert_eq!(rest, format!("{}\nopenat -2\n", OPENING.join("\n")));
}

#[test]
fn the_jstack_family_has_icedteas_forms() {
    let script = r#"global n
        probe syscall.openat {
            if (filename != "/dev/zero") next
            log(jstack()); log(jstack_n(2)); log(jstack_n(6)); log(jstack_full_n(1)); log(jstack_call(1, 1, 0, 0))
            print(jstack_call(1, 0, 0, 1))
            n[jstack_n(1)]++
        }
        probe begin { print(jstack()) }"#;
    let output = printed(Jdk::jdk17(), script);
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[0], OPENING.join(" "));
    assert_eq!(lines[1], format!("{} <stack_truncated>", OPENING[..2].join(" ")));
    assert_eq!(lines[2], format!("{} <stack_truncated>", OPENING.join(" ")));
    let signed = "java/io/FileInputStream.open0(Ljava/lang/String;)V";
    assert!(
        lines[3].starts_with(&format!("{signed}<Interpreter@0x"))
            && lines[3].ends_with("> <stack_truncated>")
    );
    let keyed = format!("n[\"{} <stack_truncated>\"]=1", OPENING[0]);
    assert_eq!(lines[4..], [&format!("{signed} <stack_truncated>"), OPENING[0], "<stack_truncated>", &keyed]);
}

#[test]
fn a_native_function_and_a_tracepoint_have_the_same_stacks() {
    let script = format!(
        r#"global opening
        probe process("libjava.so").function("Java_java_io_FileInputStream_open0") {{ log("function " . jstack()); opening = tid() }}
        probe kernel.trace("sys_enter") {{ if ($arg2 == {} && tid() == opening) {{ log("tracepoint " . jstack()); opening = 0 }} }}"#,
        257 // openat
    );
    let stack = OPENING.join(" ");
    assert_eq!(printed(Jdk::jdk17(), &script), format!("function {stack}\ntracepoint {stack}\n").repeat(2));
}

#[test]
fn other_processes_system_calls_are_not_seen() {
    let jdk = Jdk::jdk17();
    let jvm = jdk.java("Opens").start_ready();
    let tracer =
        attach_to(&jvm, "-e").arg("probe syscall.openat { println(pid(), filename) }").start_tracing();
    jdk.command("cat", "/dev/null").run().succeeded();
    let own = jvm.pid().to_string();
    jvm.finish().succeeded();
    let output = tracer.finish().succeeded().stdout;
    assert!(output.contains("/dev/zero") && output.lines().all(|line| line.starts_with(&own)), "{output}");
}

#[test]
fn a_launched_jvms_scheduling_is_traced() {
    let script = r#"global n probe kernel.trace("sched:sched_switch") { if (isinstr(jstack(), "EveryGroup.waits")) n++ }
                    probe end { println(n > 0) }"#;
    let run = Jdk::jdk17().jvmscope("-e").arg(script).args(["--", "java", "EveryGroup"]).run().succeeded();
    assert!(run.stdout.ends_with("\n1\n"), "{}", run.stdout);
}

#[test]
fn a_probe_that_could_never_fire_is_refused_with_the_reason() {
    let run = |script: &str| Jdk::jdk17().jvmscope("-e").arg(script).args(["--", "java", "Hello"]).run();
    run("probe syscall.opnat { log(name) }").assert_refused(2, &["syscall.openat"]);
    run(r#"probe process("libc.so.6").function("memcpy") { log("x") }"#)
        .exited(1)
        .assert_says_once(&["error", "resolved at run time"]);
    run(r#"probe kernel.trace("sched_swich") { log("x") }"#)
        .assert_refused(1, &["did you mean sched_switch"]);
}

#[test]
fn system_calls_are_listed() {
    let listed = Jdk::jdk17().jvmscope("-L syscall.close.*").run().succeeded().stdout;
    assert_eq!(listed, "syscall.close.return name:string fd:long argstr:string retval:long retstr:string\n");
}

on_jdks!(the_locks_tool_shows_a_concurrent_lock_by_stack);
fn the_locks_tool_shows_a_concurrent_lock_by_stack(jdk: Jdk) {
    let output = trace_opens(jdk, "tool locks", None).1.stdout;
    let (_, section) =
        output.split_once("ReentrantLock$NonfairSync:\n").unwrap_or_else(|| panic!("{output}"));
    assert!(
        section.split("\n\n").next().unwrap().contains("\tat Opens.acquire(Opens.java:18)\n"),
        "{output}"
    );
}

on_jdks!(the_locks_tool_names_the_holder);
fn the_locks_tool_names_the_holder(jdk: Jdk) {
    let jvm = jdk.java("Contention 5").start_ready();
    let tracer = jdk.jvmscope(&format!("tool locks -p {}", jvm.pid())).start_tracing();
    jvm.finish().succeeded();
    let output = tracer.finish().succeeded().stdout;
    let mut rows =
        output.lines().skip_while(|row| !row.ends_with("Contention$Lock")).map(str::split_whitespace);
    assert_eq!(rows.next().and_then(|mut row| row.next()), Some("5"), "{output}");
    assert_eq!(rows.next().unwrap().skip(3).collect::<Vec<_>>(), ["held", "by", "main"], "{output}");
}

#[test]
fn the_other_tools_show_their_top_stacks() {
    for (tool, fixture, heading, frame) in [
        ("gc", "Garbage", "for System.gc():\n", "\tat Garbage.main("),
        ("allocs", "Garbage", "bytes of [B:\n", "\tat Garbage.churn("),
        ("classes -G stacks=10000", "com.acme.Shop", "loads caused by:\n", "\tat com.acme.Shop."),
    ] {
        let output =
            Jdk::jdk25().jvmscope(&format!("tool {tool} -- java {fixture}")).run().succeeded().stdout;
        assert!(output.split_once(heading).is_some_and(|(_, stacks)| stacks.contains(frame)), "{output}");
    }
}

#[test]
fn the_allocs_tool_labels_estimates() {
    let jvm = Jdk::jdk17().java("Garbage").start_ready();
    let tracer = Jdk::jdk17().jvmscope(&format!("tool allocs -p {}", jvm.pid())).start_tracing();
    jvm.finish().succeeded();
    let run = tracer.finish().succeeded();
    run.assert_says_once(&["sampled", "estimates"]);
    assert!(
        run.stdout.starts_with("Estimates, from ") && run.stdout.lines().nth(2).unwrap().ends_with(" [B")
    );
}
