//! Scripts on live events. The language itself is tested without a JVM, beside its source.

use rustix::process::Signal;

use crate::harness::{Jdk, Launch, NOBODY, Scratch, attach_to};

const COUNTING_SCRIPT: &str = r#"
    global steps, mixes
    probe calls.entry = hotspot.method_entry { callee = class . "." . method }
    probe calls.entry {
        if (callee == "Calls$Work.step") { steps++; next }
        if (callee == "Calls$Util.mix") mixes += 1
    }
    probe hotspot.method_return {
        if (class == "Calls" && method == "round") printf("COUNTED %d %d %s\n", steps, mixes, sig)
    }"#;

#[test]
fn globals_count_across_the_threads_of_a_launched_jvm() {
    let run =
        Jdk::jdk17().jvmscope("-e").args([COUNTING_SCRIPT, "-c", "java Calls 1000 3"]).run().succeeded();
    assert_eq!(run.fact("COUNTED"), "3000 27000 (II)V");
}

#[test]
fn a_script_file_runs_on_an_attached_jvm() {
    let scratch = Scratch::new();
    scratch.write("count.stp", COUNTING_SCRIPT);
    let mut jvm = Jdk::jdk21().java("-XX:+DTraceMethodProbes Calls 100 2 wait").start_ready();
    let tracer = attach_to(&jvm, "count.stp").current_dir(scratch.path()).start_tracing();
    jvm.send_line("");
    jvm.finish().succeeded();
    assert_eq!(tracer.wait().succeeded().stdout, "COUNTED 200 1800 (II)V\n");
}

#[test]
fn a_script_gets_the_flags_of_its_probes_and_no_others() {
    let script = "probe hotspot.monitor_contended_enter { next }";
    let run = Jdk::jdk17().jvmscope("-e").args([script, "-c", "java Flags"]).run().succeeded();
    let flags = ["DTraceMonitorProbes", "DTraceMethodProbes", "DTraceAllocProbes"].map(|flag| run.fact(flag));
    assert_eq!(flags, ["true", "false", "false"]);
}

#[test]
fn probestr_has_the_tapsets_format() {
    let script = r#"probe hotspot.gc_begin, hotspot.gc_end { log(name . " " . probestr) }"#;
    let run =
        Jdk::jdk17().jvmscope("-e").args([script, "-c", "java -XX:+UseG1GC com.acme.Shop"]).run().succeeded();
    assert_eq!(run.stdout, "gc_begin gc_begin(is_full=1)\ngc_end gc_end\n");
}

#[test]
fn timers_fire_on_time_while_the_jvm_is_idle() {
    let script = r#"global began, n
        probe begin { began = gettimeofday_ms() }
        probe timer.ms(50) { printf("%d ", gettimeofday_ms() - began); if (++n == 4) exit() }"#;
    let jvm = Jdk::jdk17().java("Calls 1 1 wait").start_ready();
    let tracer = attach_to(&jvm, "-e").arg(script).run().succeeded();
    assert_eq!(tracer.stdout, "50 100 150 200 ");
}

#[test]
fn a_global_set_on_one_thread_is_seen_by_the_threads_that_it_then_starts() {
    let script = r#"global in_round, inside, outside, threads
        probe hotspot.method_entry { if (class == "Calls" && method == "round") in_round = 1 }
        probe hotspot.method_return { if (class == "Calls" && method == "round") in_round = 0 }
        probe hotspot.method_return {
            if (class != "Calls$Work" || method != "step") next
            if (in_round) inside++; else outside++
            threads[java_thread_name()] = 1
        }
        probe end { foreach (thread+ in threads) names .= " " . thread; printf("SEEN %d %d%s\n", inside, outside, names) }"#;
    let run = Jdk::jdk17().jvmscope("-e").args([script, "-c", "java Calls 2000 3"]).run().succeeded();
    assert_eq!(run.fact("SEEN"), "6000 0 calls-0 calls-1 calls-2");
}

#[test]
fn integers_are_read_from_the_jvms_memory() {
    let script = r#"probe hotspot.class_loaded {
        if (class != "Hello") next
        printf("READ %c %x %x %.5M ", user_char($arg1 + 4), user_int($arg1), user_uint16($arg1 + 1), $arg1)
        try { print(user_int(user_long($arg1))) } catch { println("fault") }
    }"#;
    let run = Jdk::jdk17().jvmscope("-e").args([script, "-c", "java Hello"]).run().succeeded();
    assert_eq!(run.fact("READ"), "o 6c6c6548 6c65 48656c6c6f fault");
}

#[test]
fn the_cpu_and_the_user_are_the_threads_own() {
    let scratch = Scratch::for_nobody();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
    let last_cpu = allowed.rsplit(['\t', ',', '-']).next().unwrap();
    let script = r#"probe hotspot.vm_init_end { printf("WHO %d %d %d\n", cpu(), uid(), gid()) }"#;
    let java = format!(
        "taskset -c {last_cpu} setpriv --reuid {NOBODY} --regid 4321 --clear-groups java -cp classes Hello"
    );
    let run =
        Jdk::jdk17().jvmscope("-e").args([script, "-c", &java]).current_dir(scratch.path()).run().succeeded();
    assert_eq!(run.fact("WHO"), format!("{last_cpu} {NOBODY} 4321"));
}

#[test]
fn lost_events_are_warned_of_and_counted() {
    let script = r#"probe hotspot.method_entry { next } probe end { printf("LOST %d\n", lost_events()) }"#;
    let mut jvm = Jdk::jdk17().java("-XX:+DTraceMethodProbes -XX:-Inline Storm").start_ready();
    let tracer = attach_to(&jvm, "--ring-size 256K -e").arg(script).start_tracing();
    tracer.signal(Signal::STOP);
    jvm.send_line("");
    jvm.await_output("CALM");
    tracer.signal(Signal::CONT);
    jvm.finish().succeeded();
    let tracer = tracer.finish().succeeded();
    let (_, lost) = tracer.summary();
    assert!(lost > 0);
    assert_eq!(tracer.number("LOST"), lost as i64);
    tracer.assert_says_once(&["results are incomplete"]);
    tracer.assert_says_once(&[&format!("totals are short by {lost} events")]);
}
