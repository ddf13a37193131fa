//! What a bad script is told, and where.

use super::*;

/// The error of a one-line script must hold `message`, and point where the script has its `»`.
fn assert_refused(marked: &str, message: &str) {
    let column = marked.chars().position(|c| c == '»').unwrap() + 1;
    let error = error_of(&marked.replace('»', ""));
    assert!(
        error.contains(message) && error.contains(&format!("test.stp:1:{column}\n")),
        "{marked}\n{error}"
    );
}

#[test]
fn an_error_shows_the_line_a_caret_and_a_suggestion() {
    let expected = "\
error: no probe matches `hotspot.method_entyr`
 --> test.stp:2:7
  |
2 | probe hotspot.method_entyr { log(class) }
  |       ^^^^^^^^^^^^^^^^^^^^
  |
  = help: did you mean `hotspot.method_entry`?";
    assert_eq!(error_of("\u{feff}# calls\r\nprobe hotspot.method_entyr { log(class) }\r\n"), expected);
}

#[test]
fn syntax_errors_are_located() {
    for (script, message) in [
        ("»prob begin {}", "did you mean `probe`?"),
        ("probe begin »{ log(\"a\")", "never closed"),
        ("probe begin »{ log(\"a\") probe end {}", "never closed"),
        ("probe begin { log(»\"é) }", "no closing quote"),
        ("probe begin { log(»'a') }", "double quotes"),
        ("probe begin {} »/* é", "no closing `*/`"),
        ("probe begin { x = »09 }", "base 8"),
        ("probe begin { x = »18446744073709551616 }", "not a 64-bit number"),
        ("probe begin { x = »}", "expected an expression, found `}`"),
        ("probe begin { print(1 »2) }", "expected `,` or `)`"),
        ("probe begin { »1 = 2 }", "only a variable"),
        ("probe begin { print(»$2) }", "no argument `$2`"),
        ("probe begin { »return }", "`next`"),
        ("probe begin { »%{ C %} }", "embedded C"),
        ("probe begin»", "found the end of the script"),
    ] {
        assert_refused(script, message);
    }
    assert!(error_of("").contains("the script has no probes"));
}

#[test]
fn wrong_names_and_types_are_located() {
    for (script, message) in [
        ("probe begin { »prinft(\"a\") }", "did you mean `printf`?"),
        ("probe hotspot.method_entry { println(»clas) }", "did you mean `class`?"),
        ("probe begin { »log() }", "takes 1 argument, not 0"),
        ("probe begin { log(»1) }", "expected a string, found a long"),
        ("probe begin { print(»log(\"a\")) }", "gives no value"),
        ("probe begin { x = 1; »x = \"a\" }", "`x` is a long elsewhere"),
        ("global g = \"\" probe begin { »g++ }", "the global `g` is a string"),
        ("global g, »g probe begin {}", "declared twice"),
        ("probe begin { log(»\"a\" + \"b\") }", "joined with `.`"),
        ("probe begin { if (»\"a\") next }", "expected a long"),
        ("probe begin { print(1 == »\"a\") }", "expected a long"),
        ("probe hotspot.method_entry { printf(\"%d\", »class) }", "expected a long, found a string"),
        ("probe begin { printf(»\"%d %s\", 1) }", "takes 2 arguments, not 1"),
        ("probe begin { printf(»\"%f\", 1) }", "`%f` is not a conversion"),
        ("probe begin { f = \"a\"; printf(»f) }", "string literal"),
    ] {
        assert_refused(script, message);
    }
}

#[test]
fn impossible_probes_and_reads_are_explained() {
    for (script, message) in [
        ("probe »gc_begin {}", "did you mean `hotspot.gc_begin`?"),
        ("probe »hotspot.nothing* {}", "`jvmscope list`"),
        ("probe »nothing? {}", "none of the script's probe points"),
        ("probe »hotspot.gc_collect_g1_begin {}", "no JDK since 7"),
        ("probe »process(\"libjvm.so\").mark(\"gc_begin\") {}", "mark(\"gc__begin\")"),
        ("probe »process(\"/bin/ls\").mark(\"a*\") {}", "named in full"),
        ("probe »process(1).library(\"libc.so.6\").function(\"f\") {}", "choose the process with -p"),
        ("probe »process.library.function(\"f\") {}", "`library` takes the path"),
        ("probe syscall.read { print(»@entry(1)) }", "only for return probes"),
        ("probe syscall.read.return { print(@entry(»@entry(1))) }", "cannot be nested"),
        ("function f() { return »@entry(1) } probe syscall.read.return { print(f()) }", "in a function"),
        ("probe syscall.read.return { x = 1; print(»@entry(x)) }", "own locals are not set"),
        ("probe syscall.read.return { print(@entry(»$arg7)) }", "`@entry` has 6 arguments"),
        ("probe syscall.read.return { log(@entry(»fd)) }", "expected a string"),
        ("probe process.function(\"f\").return { print(»$arg1) }", "use `@entry($arg1)`"),
        ("probe hotspot.gc_end { print(»returnval()) }", "needs a return"),
        ("probe a = b {} probe b = »a {} probe a {}", "in terms of itself"),
        ("probe begin { print(»$arg1) }", "`begin` has 0 arguments"),
        ("probe hotspot.gc_begin { print(»$arg2) }", "`hotspot.gc_begin` has 1 argument"),
        ("probe hotspot.class_loaded { log(user_string(»$arg1 + $arg2)) }", "cannot be read"),
        ("probe hotspot.class_loaded { p = $arg1; p++; log(user_string(»p)) }", "cannot be read"),
        ("probe hotspot.class_loaded { if ($arg4) p = $arg1; log(user_string(»p)) }", "cannot be read"),
    ] {
        assert_refused(script, message);
    }
}

#[test]
fn misused_arrays_statistics_and_functions_are_located() {
    for (script, message) in [
        ("probe begin { »a[1] = 2 }", "add `global a`"),
        ("global a probe begin { a[1] = 2; »a[1, 2] = 3 }", "has 1 key elsewhere"),
        ("global a probe begin { a[1] = 2; a[»\"k\"] = 3 }", "expected a long"),
        ("global a probe begin { print(a[»*] + 1) }", "`*` is a key only"),
        ("global a probe begin { a[1]++; foreach (k in a) delete »a[k] }", "inside a `foreach`"),
        (
            "global a function f() { g() } function g() { a[1]++ } probe begin { foreach (k in a) »f() }",
            "inside a `foreach`",
        ),
        ("global s probe begin { s <<< 1; print(»s) }", "use `@count`"),
        ("global s probe begin { print(»@cuont(s)) }", "did you mean `@count`?"),
        ("global s probe begin { print(@hist_linear(s», 0, 1000, 1)) }", "limit of 128 buckets"),
        ("function twice(n) { return 2 * n } probe begin { print(twice(»\"a\")) }", "expected a long"),
        ("function twice(n) { return 2 * n } probe begin { print(»twise(1)) }", "did you mean `twice`?"),
        ("function f(n) { print(n) } probe begin { »f() }", "takes 1 argument, not 0"),
        ("function f() { print(1) } probe begin { print(»f()) }", "`f` gives no value"),
        ("probe begin { »break }", "not inside a loop"),
        ("probe begin { print(»\"a\" =~ \"(\") }", "unclosed group"),
        ("probe begin if (»pid()) { next }", "only read globals"),
        ("probe »timer.us(1) { next }", "100 microseconds"),
        ("probe »begin { x = 1 }", "has any effect"),
        ("probe begin { print(»gc_kind()) }", "not a collection pause"),
        ("probe begin { »print_backtrace() }", "does not support"),
        ("@define a %( »@a %) probe begin { print(@a) }", "cannot use itself"),
        ("probe begin { »assert(0, \"broken\") }", "error: broken"),
    ] {
        assert_refused(script, message);
    }
}

#[test]
fn likely_mistakes_are_warned_of_once() {
    let warnings = |script| {
        compile("test.stp", script, &Options::default(), &mut Plan::default()).unwrap().warnings().join("\n")
    };
    let misspelt = warnings("probe hotspot.method_e*, hotspot.method_r* { log(clas . clas) }");
    assert_eq!(misspelt.matches("warning: `clas` is never set in `hotspot.method_entry`").count(), 1);
    assert_eq!(misspelt.matches("did you mean `class`?").count(), 1);
    assert!(
        warnings("global size probe hotspot.object_alloc { size += 1 }").contains("overwrites this global")
    );
    assert_eq!(warnings("global n probe hotspot.* { log(probestr); x = n + 1 }"), "");
}
