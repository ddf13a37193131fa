//! Each limit lets a large script through, and stops a larger one with an error that names it.

use super::*;
use crate::limits::*;

fn assert_over(script: &str, limit: usize) {
    let error = error_of(script);
    assert!(error.lines().next().unwrap().contains(&format!("limit of {limit}")), "{error}");
}

fn in_begin(statements: &str) -> String {
    format!("probe begin {{ {statements} }}")
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// A test thread has a quarter of the main thread's stack, and a debug build's frames are the largest.
#[test]
fn the_deepest_scripts_fit_the_stack() {
    let levels = NESTING - 5;
    let sum = format!("1{}", "+1".repeat(EXPRESSION_HEIGHT - 1));
    assert_eq!(printed(&format!("{} print({sum})", "if (1) ".repeat(levels))), EXPRESSION_HEIGHT.to_string());
    let joined = format!("\"a\"{}", ".\"\"".repeat(EXPRESSION_HEIGHT - levels - 1));
    assert_eq!(
        printed(&format!("print({}{joined}{})", "sprintf(\"%1s\", ".repeat(levels), ")".repeat(levels))),
        "a"
    );
    assert_eq!(printed(&format!("print(1{})", "&&1".repeat(EXPRESSION_HEIGHT - 1))), "1");
    assert_eq!(printed(&format!("{} print(7)", "if (0) next else ".repeat(5000))), "7");
}

#[test]
fn depth_is_limited() {
    for opening in [
        "(",
        "{",
        "!",
        "if (1) ",
        "a = ",
        "1 ? 1 : ",
        "1 ? ",
        "print(",
        "1 + (",
        "++(",
        "a[",
        "while (1) ",
        "try {",
        "@count(a[",
    ] {
        assert_over(&in_begin(&opening.repeat(2000)), NESTING);
    }
    assert_over(&in_begin(&format!("1{}", "+1".repeat(2000))), EXPRESSION_HEIGHT);
    assert_over(&format!("probe {}", "{".repeat(2000)), NESTING);
    assert_over(&in_begin(&("%( 1 == 1 %? ".repeat(200) + &"%)".repeat(200))), NESTING);
    let chain = numbered(100, |n| format!("probe a{n} = a{} {{}}\n", n + 1));
    assert_over(&format!("{chain} probe a0 {{}}"), ALIAS_DEPTH);
}

#[test]
fn expansion_is_limited() {
    let doubling = |levels| numbered(levels, |n| format!("probe a{n} = a{0}, a{0} {{}}\n", n + 1));
    assert_over(&format!("{} probe a20 = begin {{}} probe a0 {{}}", doubling(20)), HANDLERS);
    assert_over(&format!("{} probe a0? {{}}", doubling(30)), EXPANSION_STEPS);
    let long_body = "1 ".repeat(1000);
    assert_over(
        &format!("{} probe a13 = begin {{}} probe a0 {{ {long_body} }}", doubling(13)),
        EXPANDED_TOKENS,
    );
    let macros = numbered(40, |n| format!("@define m{n} %( @m{0} @m{0} %)\n", n + 1));
    assert_over(&format!("{macros} @define m40 %( %) @m0"), TOKENS);
    assert_over(&format!("probe a{} {{}}", ".{a,b}".repeat(40)), BRACE_EXPANSIONS);
    let marks = numbered(2100, |n| format!("probe process.mark(\"M{n}\") {{}}\n"));
    assert_over(&marks, Plan::MAX_PROBES);
}

#[test]
fn size_is_limited() {
    assert_over(&"\n".repeat(SOURCE_BYTES + 1), SOURCE_BYTES);
    assert_over(&in_begin(&"a".repeat(NAME_BYTES + 1)), NAME_BYTES);
    assert_over(&format!("probe a{} {{}}", ".a".repeat(NAME_BYTES)), NAME_BYTES);
    assert_over(&in_begin(&numbered(VARIABLES + 1, |n| format!("v{n} = 1\n"))), VARIABLES);
    let pasted = Run::with_arguments(&in_begin(&"$1 ".repeat(2000)), &[&"(".repeat(1000)]);
    assert!(pasted.err().unwrap().contains(&format!("over {TOKENS} tokens")));
}

#[test]
fn lists_are_limited() {
    let parameters = numbered(MACRO_PARAMETERS, |n| format!("p{n}, "));
    assert_over(&format!("@define m({parameters} last) %( %)"), MACRO_PARAMETERS);
    assert_over(&format!("global a {}", in_begin(&format!("a[{}0] = 1", "0, ".repeat(KEYS)))), KEYS);
    assert_over(&(numbered(VARIABLES + 1, |n| format!("global g{n}\n")) + &in_begin("")), VARIABLES);
    let matches = numbered(PATTERNS + 1, |n| format!("print(execname() =~ \"a{n}\")\n"));
    assert_over(&in_begin(&matches), PATTERNS);
    assert_over(&in_begin("print(execname() =~ \"((a{200}){200}){200}\")"), PATTERN_BYTES);
    assert_over(r#"probe process.mark("gc__begin") { printf("%.65m", $arg1) }"#, MEMORY_DUMP_BYTES);
}

#[test]
fn strings_and_output_are_limited() {
    let doubled = |times| format!("s = \"a\"\n{}", "s .= s\n".repeat(times));
    assert_eq!(printed(&format!("{} print(s)", doubled(17))).len(), STRING_BYTES);
    assert_over(&in_begin(&doubled(18)), STRING_BYTES);
    assert_over(&in_begin("log(thread_indent(0x7fffffffffffffff))"), STRING_BYTES);
    assert_over(&in_begin(&(doubled(17) + "while (1) print(s)")), RunLimits::DEFAULT.output_bytes);
    assert_over(&in_begin("printf(\"%99999999999999999999d\", 1)"), FORMAT_WIDTH);
    assert_over(&in_begin("printf(\"%*d\", 1 << 63, 1)"), FORMAT_WIDTH);
}

#[test]
fn a_runaway_stops_even_inside_try() {
    assert_over(&in_begin("try { while (1) {} } catch { }"), RunLimits::ACTIONS as usize);
    let long_strings = in_begin("s = sprintf(\"%4096d\", 1) for (;;) n += strtol(s, 10) + strlen(s)");
    assert!(error_of(&long_strings).contains("did more work than the limit"));
    assert_over("function f(n) { return f(n + 1) } probe begin { f(0) }", RunLimits::DEFAULT.call_depth);
    assert_over("global a probe begin { for (;;) a[i++] = 1 }", RunLimits::MAP_ENTRIES);
}

#[test]
fn recursion_takes_no_native_stack() {
    let script = "function depth(n) { return n ? 1 + depth(n - 1) : 0 } probe begin { print(depth(500000)) }";
    assert_eq!(Run::with_limits(script, "MAXNESTING=500001").output(), "500000");
}

#[test]
fn each_limit_can_be_set() {
    for (script, define, message) in [
        ("probe begin { for (i = 0; i < 51; i++) {} }", "MAXACTION=5", "limit of 50 loop turns"),
        ("probe begin { for (i = 0; i < 8; i++) {} }", "MAXACTION_INTERRUPTIBLE=7", "limit of 7 loop turns"),
        ("global a probe begin { for (;;) a[i++] = 1 }", "MAXMAPENTRIES=9", "limit of 9 elements"),
        ("function f() { f() } probe begin { f() }", "MAXNESTING=3", "limit of 3"),
        ("probe begin { print(\"abc\") }", "MAXOUTPUT=2", "limit of 2 bytes"),
        (
            "global a probe begin { for (;;) a[i++] = sprintf(\"%999d\", 1) }",
            "STP_MAXMEMORY=64",
            "limit of 64 KiB",
        ),
        ("function f(s) { f(s . \"a\") } probe begin { f(\"\") }", "STP_MAXMEMORY=64", "limit of 64 KiB"),
    ] {
        let error = Run::with_limits(script, define).finish().1.unwrap();
        assert!(error.contains(message), "{error}");
    }
    let run = Run::with_limits(
        "probe begin { s = \"ab\" . \"cd\"; s .= \"e\"; t = \"a\"; t .= s; print(s, t) }",
        "MAXSTRINGLEN=4",
    );
    assert_eq!(run.said.take(), "warning: a string was cut to the 3 bytes that -D MAXSTRINGLEN allows\n");
    assert_eq!(run.output(), "abcaab");
}

#[test]
fn deleting_gives_memory_back() {
    let script = r#"global a probe begin {
        for (round = 0; round < 100; round++) { for (i = 0; i < 20; i++) a[i] = sprintf("%999d", i); delete a[3]; delete a }
        print("done") }"#;
    assert_eq!(Run::with_limits(script, "STP_MAXMEMORY=64").output(), "done");
}
