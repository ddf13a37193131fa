//! Random scripts either run or get a located error. The seed is fixed, so a failure repeats.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::*;

const VALID: &str = "global n = 1, s # é\r\nprobe a = hotspot.method_e* { k = class . \"\\t𐐀\" }\n\
    probe a, process(\"libjvm.so\").mark(\"method__entry\")? { if (n++ % 2) s .= k; else next\n\
    \t/* 漢字 */ printf(\"%-5.*s %#x\\n\", $1, @2, $arg1) log(thread_indent(1) . user_string_n($arg2, $arg3)) }\n\
    @define two(x) %( @x * 2 %) global m%[3], h function f:long(v) { try { return 9 / v } catch (e) { log(e) } }\n\
    probe {end,timer.ms(5)} if (n) { for (i = 0; i < %( $# > 1 %? 5 %: 1 %); i++) { m[i, s] = f(@two(i)); h <<< i }\n\
    foreach (v = [j-, t] in m[*, s] limit 2) { if (t =~ \"[a-z]+\") continue; print(v) } delete m[1, *]\n\
    print(@hist_linear(h, 0, 4, 1)) }";

const DAMAGE: &[&str] = &[
    "", "\"", "\\", "/*", "#", "$", "@", "$1", "@9", "%", "*", ".", ",", "(", ")", "{", "}", "=", "0", "\n",
    "\r", "\t", "\0", "\x1b", "é", "漢", "\u{202e}", "\u{301}", "probe ", "else ", "n", "s", "[", "]", "%(",
    "%)", "%?", "%:", "@two", "@define ", " in ", "<<<", "break ", "return ", "next ", "!", "?", "-",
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
        "m[A]",
        "(m[A] += B)",
        "(t[A] .= s)",
        "(A in m)",
        "(h[A] <<< B)",
        "@variance(h[A])",
        "@hist_log(h[A])[B]",
        "sprint(@hist_log(h[A]))",
        "f(A)",
        "g(A)",
        "substr(s, A, B)",
        "stringat(s, A)",
        "strtol(class, A)",
        "text_strn(class, A, B)",
        "ctime(A)",
        "(A =~ \"(a)|b\")",
        "matched(A)",
        "@choose_defined($arg9, A)",
    ];
    select(leaves.to_vec()).prop_map(String::from).prop_recursive(3, 12, 2, move |inner| {
        let binary = select(operators.to_vec()).prop_map(|operator| format!("(A {operator} B)"));
        let form = prop_oneof![binary, select(forms.to_vec()).prop_map(String::from)];
        (form, inner.clone(), inner).prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

fn statement() -> impl Strategy<Value = String> {
    let leaves = [
        "E;",
        "print(E);",
        "break;",
        "continue;",
        "next;",
        "delete m[E];",
        "delete h;",
        "error(s);",
        "abort();",
    ];
    let forms = [
        "{ A B }",
        "if (n % 2) { A } else { B }",
        "try { A } catch (s) { B }",
        "for (i = 0; i < 3; i++) { A }",
        "while (n++ < 9) { A B }",
        "foreach (x = k in m- limit 2) { A }",
        "foreach (k in h @variance+) { A }",
    ];
    // Expressions that are all longs would never reach the string operations, and mixed ones seldom compile.
    let typed = select(vec!["n++", "f(n)", "1 / x", "m[n]++", "h[n] <<< n", "strlen(s .= g(n))"])
        .prop_map(String::from);
    let leaf = (select(leaves.to_vec()), prop_oneof![4 => typed, 1 => expression()]);
    leaf.prop_map(|(form, expression)| form.replace('E', &expression)).prop_recursive(
        3,
        10,
        2,
        move |inner| {
            (select(forms.to_vec()), inner.clone(), inner)
                .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
        },
    )
}

const DECLARATIONS: &str = r#"global n = 2, s = "", m%[4], t, h
    function f(v) { return 6 / v } function g(v) { try { return "<" . sprint(f(v)) } catch { return "!" } }
    probe begin { m[1] = 1; t[1] = "a"; h[1] <<< 1 }"#;

fn assert_runs_or_is_located(script: &str) {
    let arguments = vec!["3".into(), "two".into()];
    let options = Options { arguments, defines: pairs("MAXACTION=200 MAXERRORS=1"), ..Options::default() };
    let error = Run::with_options(script, &options).map_or_else(Some, |mut run| {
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
        let script = format!("{DECLARATIONS} probe hotspot.method_entry {{ {first}; print({second}) }}");
        assert_runs_or_is_located(&script);
    }

    #[test]
    fn random_statements_never_panic(first in statement(), second in statement()) {
        assert_runs_or_is_located(&format!(
            "{DECLARATIONS} function run() {{ for (j = 0; j < 2; j++) {{ {first} }} return s }}
             probe hotspot.method_entry, end {{ for (j = 0; j < 2; j++) {{ {second} }} print(run()) }}"
        ));
    }
}
