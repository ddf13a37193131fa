//! Arrays, and the loops over them.

use super::*;

fn with_fruit(statements: &str) -> String {
    let fill = r#"a["pear", 2] = 5; a["fig", -1] = 9; a["pear", 1] = 7; a["apple", 2] = 5"#;
    output_of(&format!("global a probe begin {{ {fill}; {statements} }}"))
}

#[test]
fn foreach_follows_insertion_or_sorts_and_limits() {
    for (head, order) in [
        ("[s, n] in a", "pear2 fig-1 pear1 apple2 "),
        ("[s+, n] in a", "apple2 fig-1 pear2 pear1 "),
        ("[s, n-] in a", "pear2 apple2 pear1 fig-1 "),
        ("[s, n] in a- limit 1 + 2", "fig-1 pear1 pear2 "),
        ("v+ = [s, n] in a[*, 2]", "pear2 apple2 "),
        ("[s, n+] in a[\"pear\", *]", "pear1 pear2 "),
        ("[s, n] in a[\"fig\", -1]", "fig-1 "),
        ("[s, n] in a limit -1", ""),
    ] {
        assert_eq!(with_fruit(&format!(r#"foreach ({head}) print(s, n, " ")"#)), order, "{head}");
    }
    assert_eq!(
        with_fruit("foreach (v = [s, n] in a) { foreach ([t, m] in a[s, *]) print(m); print(v, \" \") }"),
        "215 -19 217 25 "
    );
}

#[test]
fn reading_adds_nothing_and_deleting_takes_slices() {
    let show = "foreach ([s, n] in a) print(s)";
    assert_eq!(with_fruit(r#"print(a["x", 1], ["x", 1] in a, ["fig", *] in a, [*, 3] in a)"#), "0010");
    assert_eq!(
        with_fruit(&format!(r#"delete a[*, 2]; delete a["fig", -1]; a["new", 0] += 0; {show}"#)),
        "pearnew"
    );
    assert_eq!(with_fruit(&format!(r#"delete a; print(a["fig", -1]++); {show}"#)), "0fig");
}

#[test]
fn keys_do_not_run_together() {
    let script = r#"global t probe begin { t["a", "bc"] = "1"; t["ab", "c"] .= "2"; print(t["a", "bc"] .= "3", t["ab", "c"]) }"#;
    assert_eq!(output_of(script), "132");
}

#[test]
fn a_full_array_overflows_or_drops_its_oldest() {
    let fill = "probe begin { for (i = 0; i < 3000; i++) a[i] = 1; foreach (k in a limit 2) println(k) }";
    assert_eq!(output_of(&format!("global a%[3] {fill}")), "2997\n2998\n");
    assert_eq!(output_of(&format!("global a% {fill}")), "952\n953\n");
    assert!(error_of(&format!("global a[2999] {fill}")).contains("`a` is at its limit of 2999 elements"));
}

#[test]
fn globals_that_are_never_read_print_as_in_systemtap() {
    let script = r#"global n, s, a, none, stat, empty, stats, texts
        probe begin {
            n = 42; s = "te\"xt"; a["low", 1] = 1; a["key", 7] = 42; stat <<< 1; stat <<< 2; stat <<< 9
            stats["one"] <<< 5; stats["key"] <<< 1; stats["key"] <<< 4; texts[1] = "a"; texts[2] = "b"
        }
        probe never { none[1] = 1; empty <<< 1 }"#;
    let expected = r#"n=42
s="te"xt"
a["key",7]=42
a["low",1]=1
stat @count=3 @min=1 @max=9 @sum=12 @avg=4
empty @count=0x0
stats["key"] @count=2 @min=1 @max=4 @sum=5 @avg=2
stats["one"] @count=1 @min=5 @max=5 @sum=5 @avg=5
texts[2]="b"
texts[1]="a"
"#;
    assert_eq!(output_of(script), expected);
}
