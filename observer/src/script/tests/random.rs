//! Random scripts either run or get a located error. The seed is fixed, so a failure repeats.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;

const VALID: &str = "global n = 1, s # é\r\nprobe a = hotspot.method_e* { k = class . \"\\t𐐀\" }\n\
    probe a, process(\"libjvm.so\").mark(\"method__entry\")? { if (n++ % 2) s .= k; else next\n\
    \t/* 漢字 */ printf(\"%-5.*s %#x\\n\", $1, @2, $arg1) log(thread_indent(1) . user_string_n($arg2, $arg3)) }";

const DAMAGE: &[&str] = &[
    "", "\"", "\\", "/*", "#", "$", "@", "$1", "@9", "%", "*", ".", ",", "(", ")", "{", "}", "=", "0", "\n",
    "\r", "\t", "\0", "\x1b", "é", "漢", "\u{202e}", "\u{301}", "probe ", "else ", "n", "s",
];

fn expression() -> impl Strategy<Value = String> {
    let leaves =
        ["0", "1", "-1", "64", "(1 << 63)", "n", "n++", "x", "s", "\"é\"", "class", "$arg1", "tid()"];
    let operators = ["+", "-", "*", "/", "% ", "<<", ">>", "&", "==", "<", "&&", "||", "."];
    let forms = [
        "-(A)",
        "(A ? B : A)",
        "(x = A)",
        "(n /= A)",
        "(s .= A)",
        "thread_indent(A)",
        "sprintf(\"%0*d\", A, B)",
        "sprintf(\"%-3.*s\", A, B)",
        "user_string_n($arg2, A)",
    ];
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(3, 12, 2, move |inner| {
        let binary = select(operators.to_vec()).prop_map(|operator| format!("(A {operator} B)"));
        let form = prop_oneof![binary, select(forms.to_vec()).prop_map(String::from)];
        (form, inner.clone(), inner).prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

fn assert_runs_or_is_located(script: &str) {
    let error = Run::with_arguments(script, &["3", "two"]).map_or_else(Some, |mut run| {
        if run.plan.iter().any(|(_, probe)| probe.mark.name == "method__entry") {
            run.fire("method__entry", &method("é/B", "m", "()V"));
        }
        run.finish().1
    });
    if let Some(error) = error {
        assert!(
            error.starts_with("error: ") && error.contains("test.stp:") && !error.contains('\x1b'),
            "{error}"
        );
    }
}

#[test]
fn the_script_that_gets_damaged_is_valid() {
    let mut run = Run::with_arguments(VALID, &["3", "two"]).unwrap();
    run.fire("method__entry", &method("é/B", "m", "()V"));
    assert!(run.output().starts_with("two   0x1\n"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_scripts_never_panic(
        edits in prop::collection::vec((any::<Index>(), 0..4usize, select(DAMAGE)), 1..4),
        one_line in any::<bool>(),
    ) {
        // The renderer trims a long line, which is another path through it.
        let mut script = if one_line { VALID.replace("# é\r", "").replace('\n', " ") } else { VALID.into() };
        for (at, removed, inserted) in edits {
            let start = script.floor_char_boundary(at.index(script.len()));
            script.replace_range(start..script.floor_char_boundary(start + removed), inserted);
        }
        assert_runs_or_is_located(&script);
    }

    #[test]
    fn random_expressions_never_panic(first in expression(), second in expression()) {
        let script = format!("global n = 2, s = \"\" probe hotspot.method_entry {{ {first}; print({second}) }}");
        assert_runs_or_is_located(&script);
    }
}
