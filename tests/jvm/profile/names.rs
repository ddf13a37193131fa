//! What a profile calls threads, generated classes, native frames and Kotlin's lines.

use std::fs;

use super::attached::{assert_near, profile};
use super::{Profiled, row, rows};
use crate::harness::{Jdk, Launch, repository};

on_jdks!(threads_classes_and_native_frames: jdk8, jdk17, jdk25, jdk27);
fn threads_classes_and_native_frames(jdk: Jdk) {
    let (jvm, profiled) = profile(jdk, "Guises", "--wall --frequency 499");
    let threads = profiled.json("--view threads");
    for name in ["heavy", "light"] {
        assert_near(
            row(&threads["threads"], "thread", name)["cpu_ns"].as_u64().unwrap(),
            jvm.number(name) as u64,
        );
    }

    let real = Vec::from_iter(jvm.facts("PROXY"));
    let stable = if jdk.version == 8 { "com.sun.proxy.$Proxy" } else { "jdk.proxy.$Proxy" };
    for mode in ["user", "expert"] {
        let stacks = profiled.folded(&format!("--by cpu --mode {mode}")).in_ns(499);
        assert_near(
            stacks.time_in(&format!("{stable}.getAsLong")),
            (jvm.number("heavy") + jvm.number("light")) as u64,
        );
        assert_eq!(stacks.time_where(|stack| stack.contains("$Lambda$") || stack.contains("$Lambda+")), 0);
    }
    let machine = profiled.folded("--mode machine");
    assert!(
        real[0] != real[1] && real.iter().all(|class| machine.time_where(|stack| stack.contains(class)) > 0)
    );

    for thread in ["in-pipe", "in-selector", "in-stream"] {
        let stacks = profiled.folded(&format!("--thread {thread} --mode expert"));
        assert!(stacks.time_where(|stack| stack.contains(";java.lang.Thread.run;")) > 0);
        assert_eq!(stacks.time_where(|stack| stack.contains("<unknown")), 0, "{stacks:?}");
    }
}

#[test]
fn kotlins_inlined_code_has_the_lines_of_its_source() {
    let (jdk, profiled, file) = (Jdk::jdk17(), Profiled::new(), repository("tests/fixtures/Inlined.kt"));
    let source = fs::read_to_string(&file).unwrap();
    let line_of = |marker: &str| source.lines().position(|line| line.ends_with(marker)).unwrap() + 1;
    jdk.command("kotlinc", "-d app.jar").arg(file).current_dir(profiled.0.path()).run().succeeded();
    fs::create_dir(profiled.0.join("classes")).unwrap();
    jdk.command("jar", "xf ../app.jar").current_dir(profiled.0.join("classes")).run().succeeded();
    for place in ["app.jar", "classes"] {
        let java = format!("java -Xint -cp {place}:/usr/share/java/kotlin-stdlib.jar InlinedKt");
        profiled.jvmscope(jdk, &format!("profile --frequency 499 -o run.jvms -- {java}")).run().succeeded();
        let findings = profiled.json("")["findings"].to_string();
        assert!(
            findings.contains(&format!("InlinedKt.stuck, line {}.", line_of("// GUARDED"))),
            "{findings}"
        );
        for (function, marker) in [("own", "// WRITTEN"), ("borrowed", "// CALLED")] {
            let view = profiled.json(&format!("--view source --function InlinedKt.{function}"));
            let heaviest = rows(&view["functions"][0]["lines"]).max_by_key(|line| line["cpu_ns"].as_u64());
            assert_eq!(heaviest.unwrap()["line"], line_of(marker), "{function} from {place}");
            assert!(
                rows(&view["functions"][0]["lines"])
                    .all(|line| line["line"].as_u64() <= Some(source.lines().count() as u64))
            );
        }
    }
}

on_jdks!(a_class_in_the_place_of_an_unloaded_one_has_its_own_name: jdk17, jdk25);
fn a_class_in_the_place_of_an_unloaded_one_has_its_own_name(jdk: Jdk) {
    let stacks = profile(jdk, "-Dnanos=300000000 -Dturns=7 Successors", "").1.folded("");
    for (caller, own, other) in [("even", "Even", "Odds"), ("odd", "Odds", "Even")] {
        let caller = format!("Successors.{caller}");
        let time_in = |class| {
            stacks.time_where(|stack| stack.contains(&caller) && stack.contains(&format!("${class}.run")))
        };
        assert!(time_in(own) * 10 > stacks.time_in(&caller) * 8 && time_in(other) == 0, "{stacks:?}");
    }
}

/// After the delay, samples wait for their names in long batches, within which a class comes and goes.
#[test]
fn a_class_that_has_gone_before_its_samples_are_named_does_not_get_its_successors_name() {
    let stacks =
        profile(Jdk::jdk17(), "-Ddelay=3500 -Dnanos=40000000 -Dturns=25 Successors", "").1.folded("");
    for (caller, other) in [("Successors.even", "$Odds.run"), ("Successors.odd", "$Even.run")] {
        assert_eq!(
            stacks.time_where(|stack| stack.contains(caller) && stack.contains(other)),
            0,
            "{stacks:?}"
        );
        let without_callee =
            stacks.time_where(|stack| stack.contains(&format!("{caller};java.lang.System.nanoTime")));
        assert!(stacks.time_in(caller) > 10 * without_callee, "{stacks:?}");
    }
}
