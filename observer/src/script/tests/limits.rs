//! Each limit lets a large script through, and stops a larger one with an error that names it.

use super::*;
use crate::script::limits::*;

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
    for opening in ["(", "{", "!", "if (1) ", "a = ", "1 ? 1 : ", "1 ? ", "print(", "1 + (", "++("] {
        assert_over(&in_begin(&opening.repeat(2000)), NESTING);
    }
    assert_over(&in_begin(&format!("1{}", "+1".repeat(2000))), EXPRESSION_HEIGHT);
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
fn strings_and_output_are_limited() {
    let doubled = |times| format!("s = \"a\"\n{}", "s .= s\n".repeat(times));
    assert_eq!(printed(&format!("{} print(s)", doubled(17))).len(), STRING_BYTES);
    assert_over(&in_begin(&doubled(18)), STRING_BYTES);
    assert_over(&in_begin("thread_indent(0x7fffffffffffffff)"), STRING_BYTES);
    assert_over(&in_begin(&(doubled(17) + &"print(s)\n".repeat(200))), HANDLER_OUTPUT_BYTES);
    assert_over(&in_begin("printf(\"%99999999999999999999d\", 1)"), FORMAT_WIDTH);
    assert_over(&in_begin("printf(\"%*d\", 1 << 63, 1)"), FORMAT_WIDTH);
}
