//! `java(...)` probes, and `tool sql`, which is made of them.

use super::rewriting::H2;
use crate::harness::{Jdk, Launch, attach_to, fixture_classes, trace_until_done, trace_until_done_with};

on_jdks!(java_probes_read_and_filter_on_values: jdk8, jdk25);
fn java_probes_read_and_filter_on_values(jdk: Jdk) {
    let jvm = jdk.java("Specimens").start_ready();
    let subject = format!(r#"probe java({}).class("Specimens$Subject")"#, jvm.pid());
    let script = format!(
        r#"{subject}.method("primitives") {{ printf("%s %s %d %s\n", arg1, arg3, java_long("arg6") + 1, arg9) }}
        {subject}.method("echo(Object)").return {{ if (arg1 == "plain") println("echo ", result) }}
        {subject}.method("echo(int)") {{ println("no such overload") }}
        {subject}.method("order") {{ println(java_value("arg1.items[0]")) }}
        {subject}.method("fail").return {{ if (java_long("arg1") == 0) println(thrown) }}"#
    );
    let mut tracer = attach_to(&jvm, "--instrument -e");
    let (_, tracer) = trace_until_done_with(jvm, tracer.arg(script));
    assert_eq!(tracer.stdout, "echo plain\ntrue € 1099511627777 é\ntea\nSpecimens$Rude\n");
    tracer.assert_says_once(&["never fired"]);
    tracer.assert_says_once(&["echo(int)", "other parameters: echo(java.lang.Object)"]);
}

#[test]
fn a_java_probe_needs_the_agent() {
    let script = r#"probe java("Hello").class("Hello").method("main") { println(arg1) }"#;
    Jdk::jdk17()
        .jvmscope("-e")
        .args([script, "--", "java", "Hello"])
        .run()
        .assert_refused(2, &["--instrument"]);
}

on_jdks!(tool_sql_counts_each_statement_once_by_its_text: jdk17, jdk25);
fn tool_sql_counts_each_statement_once_by_its_text(jdk: Jdk) {
    let jvm =
        jdk.java("Queries").env("CLASSPATH", format!("{}:{H2}", fixture_classes().display())).start_ready();
    let (jvm, tool) = trace_until_done(jvm, "tool sql --instrument");
    let row = |text: &str| {
        let line = tool.stdout.lines().find(|line| line.ends_with(&format!("  {text}")));
        let cells = line.unwrap_or_else(|| panic!("no {text} in {}", tool.stdout)).split_whitespace();
        Vec::from_iter(cells.take(4).map(|cell| cell.parse::<f64>().unwrap()))
    };
    assert_eq!(row("insert into t\\n values(?, ?)")[..2], [1000.0, 0.0]);
    assert_eq!(row("(no text: prepared before tracing began, closed or empty)")[..2], [3.0, 0.0]);
    assert_eq!(row("(a batch that begins with) delete from t where id = 1")[..2], [1.0, 0.0]);
    let long = tool.stdout.lines().filter(|line| line.contains("  select /*xxx"));
    let mut counts = Vec::from_iter(long.map(|line| line.split_whitespace().next().unwrap()));
    counts.sort_unstable();
    assert_eq!(counts, ["1", "2"]);
    assert_eq!([tool.messages_with(&["never fired"]), tool.messages_with(&["not captured"])], [[""; 0]; 2]);
    assert_eq!(row("select missing")[..2], [1.0, 1.0]);
    assert_eq!(row("select 'C:\\new' from nowhere")[..2], [1.0, 1.0]);
    assert!(
        (300.0..=jvm.number("SLOW_NS") as f64 / 1e6).contains(&row("call nap(300)")[3]),
        "{}",
        tool.stdout
    );
    let slowest = tool.stdout.split("\n\n").find(|part| part.contains("the longest of call nap(300)"));
    assert!(
        slowest.unwrap().contains("at Queries.slowReport(") && !tool.stdout.contains("hunter2"),
        "{}",
        tool.stdout
    );
}

#[test]
fn a_lambda_has_the_parameters_of_its_interface() {
    let jvm = Jdk::jdk17().java("Lambdas").start_ready();
    let script = r#"probe java("*").class("Lambdas$Job").method("run(String)") { if (arg1 == "linked") println(arg1, arg2, java_value("this.field")) }
        probe java("*").class("Lambdas$Job").method("run(int)") { println("no such overload") }
        probe java("*").class("Lambdas$Job").method("run") { print(arg2) }"#;
    let mut tracer = attach_to(&jvm, "--instrument -e");
    let (_, tracer) = trace_until_done_with(jvm, tracer.arg(script));
    assert_eq!(tracer.stdout, "linkedfield\n");
    assert_eq!(tracer.messages_with(&["not captured"]), [""; 0]);
}
