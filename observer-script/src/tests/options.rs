//! What the command line adds: arguments, `-G`, `-D` and `-I`.

use super::*;

#[test]
fn arguments_are_also_globals() {
    let run =
        Run::with_arguments("probe begin { print(argc, argv[2], argv_1, argv[3], argv_3) }", &["a", "b"]);
    assert_eq!(run.unwrap().output(), "2ba");
}

#[test]
fn globals_take_their_first_values_and_bad_settings_are_refused() {
    let run = |globals, defines| {
        let options = Options { globals: pairs(globals), defines: pairs(defines), ..Options::default() };
        Run::with_options(
            "global rows = 1, label, a probe begin { a[1] = 1; log(sprint(rows, a[1]) . label) }",
            &options,
        )
    };
    assert_eq!(run("rows=-0x10 label=x", "").unwrap().output(), "-161x\n");
    for (globals, defines, message) in [
        ("row=1", "", "did you mean `rows`?"),
        ("rows=many", "", "is not a number"),
        ("a=1", "", "is neither"),
        ("", "MAXACTION=0", "takes a number from 1"),
    ] {
        assert!(run(globals, defines).err().unwrap().contains(message), "{message}");
    }
    assert!(run("", "MAXACTIONS=1").unwrap().said.take().contains("did you mean `MAXACTION`?"));
}

#[test]
fn only_the_libraries_that_a_script_uses_count() {
    let libraries = [
        (
            "used.stp",
            "private n = 5 global quiet function helper() { quiet++; return @ten + n } probe end { print(\"end\") }",
        ),
        ("unused.stp", "function other() { return 1 + \"a\" } probe begin { print(\"unused\") }"),
        ("broken.stp", "probe {"),
        ("old.stp", "probe hotspot.gc_end = end { print(\"twice\") }"),
        ("numbers.stpm", "%( 1 == 1 %? @define ten %( 10 %) %: @define ten %( 0 %) %)"),
    ];
    let options = Options {
        libraries: libraries.map(|(name, text)| (name.into(), text.into())).into(),
        ..Options::default()
    };
    let run = Run::with_options("probe begin, hotspot.gc_end { n = 1; print(helper(), n, @ten) }", &options)
        .unwrap();
    assert!(run.said.take().contains("broken.stp:1:8"));
    assert_eq!(run.output(), "15110end");
}

#[test]
fn the_kernel_release_and_the_user_come_from_the_host() {
    let host = crate::Host { kernel_release: "6.1.20-amd64".into(), uid: 7, gid: 8 };
    let script = r#"probe begin {
        printd(" ", uid(), gid(), %( kernel_v == "6.1.20" && kernel_vr == "*-amd64" %? "matched" %: "other" %))
    }"#;
    let run = Run::with_options(script, &Options { host, ..Options::default() }).unwrap();
    assert_eq!(run.out, b"7 8 matched");
}
