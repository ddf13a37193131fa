//! Each tool's figures agree with a source of truth outside jvmscope.

use std::collections::BTreeMap;

use crate::harness::{Finished, Jdk, Launch, Scratch};

/// Launches `java` under the tool. Returns the run, the tool's output, and the file `log`.
fn run_tool(jdk: Jdk, tool: &str, java: &str) -> (Finished, String, String) {
    let scratch = Scratch::new();
    scratch.write("log", "");
    let run = jdk
        .jvmscope(&format!("tool {tool} -o out -- java {java}"))
        .current_dir(scratch.path())
        .run()
        .succeeded();
    assert_eq!(run.summary().1, 0);
    (run, scratch.read("out"), scratch.read("log"))
}

fn rows(output: &str) -> Vec<Vec<&str>> {
    output.lines().map(|line| line.split_whitespace().collect()).collect()
}

/// The numbers at the start of the row that ends with `label`.
fn figures(output: &str, label: &str) -> Vec<f64> {
    let line = output.lines().find(|line| line.trim_end().ends_with(label));
    let line = line.unwrap_or_else(|| panic!("no row for {label} in:\n{output}"));
    line.split_whitespace().map_while(|word| word.parse().ok()).collect()
}

#[test]
fn the_tools_are_listed_and_each_source_checks() {
    let jdk = Jdk::jdk17();
    let listing = jdk.jvmscope("tool").run().succeeded().stdout;
    let names: Vec<_> = rows(&listing).iter().map(|row| row[0]).collect();
    assert_eq!(
        names,
        [
            "gc",
            "safepoints",
            "locks",
            "io",
            "sql",
            "allocs",
            "methods",
            "classes",
            "jit",
            "jni",
            "threads",
            "exceptions",
            "deopts",
            "pinning"
        ]
    );
    for name in names {
        let source = jdk.jvmscope(&format!("tool {name} --source")).run().succeeded().stdout;
        assert_eq!(jdk.jvmscope("--check -e").arg(source).run().succeeded().stderr, "", "{name}");
    }
    jdk.jvmscope("tool lock -p 1").run().assert_refused(2, &["did you mean `locks`"]);
}

on_jdks!(gc: jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn gc(jdk: Jdk) {
    let (_, output, log) =
        run_tool(jdk, "gc", "-XX:+UseG1GC -Xmx256m -Xmn16m -Xlog:gc:file=log:none Garbage");
    let logged: Vec<_> = log.lines().filter(|line| line.contains(" Pause ")).collect();
    let shown: Vec<_> = rows(&output).into_iter().filter(|row| row.get(2) == Some(&"G1")).collect();
    assert_eq!(shown.len(), logged.len());
    for (row, line) in shown.iter().zip(&logged) {
        assert!(line.to_lowercase().contains(&format!("pause {} ", row[3])), "{row:?} for {line}");
        assert!(line.contains(&format!("({})", row[7..].join(" "))), "{row:?} for {line}");
        let sizes = line.split(' ').find(|word| word.contains("->")).unwrap();
        let sizes = sizes.split(['M', '-', '>']).filter_map(|size| size.parse::<f64>().ok());
        for (shown, logged) in row[5..7].iter().zip(sizes) {
            // The pools count whole regions, and leave out the one being filled.
            assert!((shown.parse::<f64>().unwrap() - logged).abs() <= 2.0, "{row:?} for {line}");
        }
    }
    assert!(output.contains(&format!("\n{} pauses, ", logged.len())) && output.contains("value |---"));
}

on_jdks!(gc_shows_a_concurrent_cycles_heap: jdk17, jdk25, jdk25_without_probes);
fn gc_shows_a_concurrent_cycles_heap(jdk: Jdk) {
    let (_, output, log) = run_tool(jdk, "gc", "-XX:+UseZGC -Xmx256m -Xlog:gc:file=log:none Garbage");
    let logged = log.lines().filter(|line| line.contains(" Collection (") && line.contains("->")).count();
    let cycles =
        rows(&output).iter().filter(|row| row.get(2) == Some(&"ZGC") && row.contains(&"cycle")).count();
    // A cycle that the JVM's exit cuts short has a row, and no line.
    assert!(logged >= 3 && (logged..=logged + 2).contains(&cycles), "{logged} logged:\n{output}");
}

on_jdks!(safepoints: jdk17, jdk21, jdk25, ..without_probes);
fn safepoints(jdk: Jdk) {
    let (_, output, log) = run_tool(jdk, "safepoints", "-Xmn16m -Xlog:safepoint:file=log:none Garbage");
    let mut logged = BTreeMap::new();
    let name_in = |line| {
        let on_jdk11 = str::strip_prefix(line, "Entering safepoint region: ");
        on_jdk11.or_else(|| line.strip_prefix("Safepoint \"")?.split('"').next())
    };
    // JDK 11 logs a safepoint as it begins, and the last one never ends.
    for name in log.lines().filter_map(name_in).filter(|name| *name != "Halt") {
        *logged.entry(if name == "Cleanup" { "(no operation)" } else { name }).or_insert(0.0) += 1.0;
    }
    assert!(logged.len() >= 2);
    for (name, count) in logged {
        assert_eq!(figures(&output, &format!("  {name}"))[0], count, "{name}");
    }
}

on_jdks!(locks: jdk8, jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn locks(jdk: Jdk) {
    let (run, output, _) = run_tool(jdk, "locks", "Contention 20");
    let [waits, total, longest] = figures(&output, "Contention$Lock")[..] else { panic!("{output}") };
    assert_eq!(waits, run.number("ENTERED") as f64);
    assert!(longest > 0.0 && longest <= total && total <= waits * (longest + 0.001));
}

on_jdks!(allocs: jdk21, jdk25);
fn allocs(jdk: Jdk) {
    // Each of its 16,384 blocks has a 16-byte header and 8,192 elements, and starting up adds a little.
    let (_, output, _) = run_tool(jdk, "allocs", "Garbage");
    let [count, bytes] = figures(&output, " [B")[..] else { panic!("{output}") };
    assert!(
        count >= 16384.0 && (1.0..1.05).contains(&(bytes / (16384.0 * 8208.0))),
        "{count} of {bytes} bytes"
    );

    let (_, output, _) = run_tool(jdk, "allocs --include java.util.Random", "Churn");
    assert_eq!(figures(&output, "java/util/Random"), [1.0, 32.0]);
}

on_jdks!(allocs_are_sampled: ..without_probes);
fn allocs_are_sampled(jdk: Jdk) {
    let (run, output, _) = run_tool(jdk, "allocs --thread main", "-XX:+UseG1GC -Xmx128m Allocator");
    let sampled = figures(&output, " [J")[1] + figures(&output, " [I")[1];
    assert!(
        output.starts_with("Estimates") && (sampled / run.number("ALLOCATED") as f64 - 1.0).abs() < 0.05,
        "{output}"
    );
}

on_jdks!(methods: jdk8, jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn methods(jdk: Jdk) {
    let (_, output, _) = run_tool(jdk, "methods --include Calls$*", "Calls 2000 3");
    let (step, mix) = (figures(&output, "Calls$Work.step(J)J"), figures(&output, "Calls$Util.mix(J)J"));
    assert_eq!((step[0], mix[0]), (3.0 * 2000.0, 3.0 * 2000.0 * 9.0));
    assert_eq!(mix[1], mix[2], "a leaf's time is all its own");
    assert!((step[1] - step[2] - mix[1]).abs() < 0.003, "{output}");
}

#[test]
fn methods_counts_recursion_once() {
    let (_, output, _) = run_tool(Jdk::jdk17(), "methods --include Recursion::descend", "Recursion");
    let row = figures(&output, "Recursion.descend(I)V");
    assert!(row[0] == 11.0 && row[1] >= 22.0 && row[1] == row[2], "{output}");
}

on_jdks!(classes: jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn classes(jdk: Jdk) {
    let (_, output, log) = run_tool(jdk, "classes", "-Xlog:class+load:file=log:none com.acme.Shop");
    let (loaded, shared) = (log.matches(" source: ").count(), log.matches("shared objects file").count());
    assert!(
        output.contains(&format!("\n{loaded} loaded, {shared} of them")),
        "{loaded}, {shared}:\n{output}"
    );
    assert!(rows(&output).iter().any(|row| row.ends_with(&["main", "com/acme/Db"])));
}

on_jdks!(jit: jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn jit(jdk: Jdk) {
    let (_, output, log) = run_tool(
        jdk,
        "jit --include Calls*",
        "-Xbatch -Xlog:jit+compilation=debug:file=log:none Calls 50000 1",
    );
    let logged =
        log.lines().filter(|line| line.contains(" Calls") && line.trim_end().ends_with("bytes)")).count();
    let rows = rows(&output);
    let totals = rows.iter().filter(|row| matches!(row.first(), Some(&"C1" | &"C2")));
    assert!(logged >= 4);
    assert_eq!(totals.map(|row| row[1].parse::<usize>().unwrap()).sum::<usize>(), logged);
    assert_eq!(
        rows.iter().filter(|row| row.last().is_some_and(|last| last.starts_with("Calls"))).count(),
        logged
    );
}

on_jdks!(jni);
fn jni(jdk: Jdk) {
    // Each write copies its bytes once, and looks at the stream's descriptor at least once.
    let calls = |writes: u32| {
        let (_, output, _) = run_tool(jdk, "jni -G rows=1000", &format!("Writes {writes}"));
        let count = |function: &str, member: &str| -> u32 {
            let rows = rows(&output);
            let wanted = rows
                .iter()
                .filter(|row| row.get(2) == Some(&function) && row[3..].join(" ").contains(member));
            wanted.map(|row| row[0].parse::<u32>().unwrap()).sum()
        };
        (count("GetByteArrayRegion", ""), count("GetIntField", "fd?"))
    };
    let (none, many) = (calls(0), calls(500));
    assert_eq!(many.0 - none.0, 500);
    assert!([500, 1000].contains(&(many.1 - none.1)), "{none:?}, {many:?}");
}

on_jdks!(threads: jdk8, jdk11, jdk17, jdk21, jdk25, ..without_probes);
fn threads(jdk: Jdk) {
    let (run, output, _) = run_tool(jdk, "threads --thread a-worker-*", "Workers 12");
    assert!(output.ends_with("\n12 started, 12 stopped\n"));
    for row in rows(&output).iter().filter(|row| row.get(1) == Some(&"stop")) {
        assert_eq!(format!("{} {} {}", row[3], row[2], u8::from(row[4] == "yes")), run.fact(row[6]));
    }
}
