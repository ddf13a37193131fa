//! What statements, operators and formats compute.

use super::*;

#[test]
fn operators_have_systemtaps_precedence_and_wrap() {
    for (expression, value) in [
        ("1 + 2 * 3 - 4 / 2", "5"),
        ("10 - 3 - 2", "5"),
        ("-7 / 2, -7 % 2", "-3-1"),
        ("1 << 2 + 1", "8"),
        ("-8 >> 1", "-4"),
        ("1 << 65", "2"),
        ("6 & 3 == 3", "0"),
        ("1 | 6 ^ 3 & 2", "5"),
        ("2 == 2 < 2", "1"),
        ("1 <= 1, 1 >= 2, 1 != 2, 1 > 1", "1010"),
        ("!5, !0, ~0, +3", "01-13"),
        ("1 || 0 && 0, 5 && 7", "11"),
        ("0 && 1 / 0, 1 || 1 / 0", "01"),
        ("0 ? 1 : 0 ? 2 : 3", "3"),
        ("0x7fffffffffffffff + 1", "-9223372036854775808"),
        ("-9223372036854775808 / -1", "-9223372036854775808"),
        ("0xffffffffffffffff, 010", "-18"),
        (r#""a" . "b" == "a" "b", "a" < "b", "b" < "ab""#, "110"),
        (r#"1 ? "yes" : "no""#, "yes"),
        (r#""\x41\101\t\"\\\q\0cut""#, "AA\t\"\\q"),
    ] {
        assert_eq!(printed(&format!("print({expression})")), value, "{expression}");
    }
}

#[test]
fn assignments_have_values() {
    assert_eq!(printed("a = b = 5; print(a++, a, ++a, a--, --a, b)"), "567755");
    assert_eq!(
        printed("a = 7 a += 3 a -= 1 a *= 4 a /= 3 a %= 7 a <<= 3 a >>= 1 a |= 3 a &= 14 print(a ^= 1)"),
        "7"
    );
    assert_eq!(printed(r#"s .= "a"; t = s; s .= s . "b"; print(s, t)"#), "aaba");
}

#[test]
fn if_takes_one_branch_and_next_leaves_the_handler() {
    let script = r#"
        probe hotspot.gc_begin {
            if (is_full == 0) print("a"); else if (is_full == 1) { print("b"); if (1) next } else print("c")
            if (is_full) if (0) print("x") else print("y")
            print(";")
        }"#;
    let mut run = Run::start(script);
    (0..3).for_each(|is_full| _ = run.fire("gc__begin", &[Int(is_full)]));
    assert_eq!(run.output(), "a;bcy;");
}

#[test]
fn globals_last_and_locals_do_not() {
    let script = r#"
        global n = -1, label = "n" "="
        probe hotspot.gc_end { n++; local++; text .= "x"; println(label, n, " ", local, text) }"#;
    let mut run = Run::start(script);
    run.fire("gc__end", &[]);
    run.fire("gc__end", &[]);
    assert_eq!(run.output(), "n=0 1x\nn=1 1x\n");
}

#[test]
fn a_later_handler_can_settle_a_type() {
    let script = r#"probe end { copy = g; println(copy) } probe begin { g = h = "text" } global g global h"#;
    assert_eq!(Run::start(script).output(), "text\n");
}

#[test]
fn globals_that_are_never_read_are_printed_last() {
    let script =
        r#"global n, seen, s, unused probe begin { s = "x"; n += 2; seen++ } probe end { println(seen) }"#;
    assert_eq!(Run::start(script).output(), "1\nn=2\ns=\"x\"\n");
}

#[test]
fn printf_converts_and_pads() {
    for (arguments, text) in [
        (r#""%d %i %u %ld%%", -1, 2, -1, 3"#, "-1 2 18446744073709551615 3%"),
        (r#""%x %X %o %#x %#X %#o", 255, 255, 8, 0, 255, 8"#, "ff FF 10 0x0 0XFF 010"),
        (r#""%p %x %c%3c", 4096, -1, 65, 66"#, "0x1000 ffffffffffffffff A  B"),
        (r#""[%5d][%-5d][%05d][%-05d]", 42, 42, -42, 42"#, "[   42][42   ][-0042][42   ]"),
        (r#""[%+d][% d][%6.3d][%#06x]", 1, 1, -7, 10"#, "[+1][ 1][  -007][0x000a]"),
        (r#""[%5s][%-5s][%.2s][%4.1s][%.s]", "ab", "ab", "abc", "abc", "a""#, "[   ab][ab   ][ab][   a][]"),
        (r#""[%*d][%*d][%.*s]", 3, 1, -3, 1, 1, "xy""#, "[  1][1  ][x]"),
        (r#""%#c%#c%#c %2b%1b", 1, 9, 42, 0x6261, 99"#, r"\001\t* abc"),
        (r#""<%6s>", sprintf("%s%2d", "a" . "b", 1)"#, "<  ab 1>"),
    ] {
        assert_eq!(printed(&format!("printf({arguments})")), text);
        assert_eq!(printed(&format!("s = sprintf({arguments}); print(s)")), text);
    }
}

#[test]
fn arguments_are_pasted_or_quoted() {
    let script = r#"global n = $1 probe $3 { println(n * 2, " ", @2, " ", $#, @#) }"#;
    let run = Run::with_arguments(script, &["-21", "two \"words", "begin"]).unwrap();
    assert_eq!(run.output(), "-42 two \"words 33\n");
}

#[test]
fn comments_crlf_and_a_byte_order_mark_are_skipped() {
    let script =
        "\u{feff}#!/usr/bin/stap\r\n// é\r\nprobe /**/ begin { # }\r\n /* }\r\n */ log(\"#//\") }\r\n";
    assert_eq!(Run::start(script).output(), "#//\n");
    assert_eq!(Run::start(&script.replace('\n', "")).output(), "#//\n");
    assert!(error_of("# a\r# b\rprobe nothing {}").contains("test.stp:3:7"));
}

#[test]
fn exit_finishes_its_handler_and_then_runs_only_end() {
    let script = r#"
        probe hotspot.gc_end { exit(); print("a") }
        probe hotspot.gc_end { print("b") }
        probe end { print("c"); exit() }
        probe end { print("d") }"#;
    let mut run = Run::start(script);
    assert_eq!(run.fire("gc__end", &[]), Flow::Stop);
    assert_eq!(run.fire("gc__end", &[]), Flow::Stop);
    assert_eq!(run.output(), "acd");
}

#[test]
fn a_run_time_error_stops_everything_and_is_located() {
    let mut run =
        Run::start("probe hotspot.gc_begin {\n  println(\"is \", 6 / is_full)\n}\nprobe end { print(0) }");
    assert_eq!(run.fire("gc__begin", &[Int(2)]), Flow::Continue);
    assert_eq!(run.fire("gc__begin", &[Int(0)]), Flow::Stop);
    let (output, error) = run.finish();
    assert_eq!(output, "is 3\n");
    assert!(error.unwrap().starts_with("error: division by 0\n --> test.stp:2:18\n"));
}

#[test]
fn macros_expand_and_conditionals_choose() {
    let script = r#"
        @define twice(x) %( ((@x) * 2) %)
        @define greeting %( %( systemtap_v >= "3.10" && guru_mode == 0 %? "new" %: %{ C %} %) %)
        probe begin {
            print(@twice(@twice(strpos("ab", "b") + 1)), @greeting, %( $# > 0 || "a" > "b" %? @1 %: "-" %))
            %( arch == "nothing*" %? never parsed ) %)
        }"#;
    assert_eq!(output_of(script), "8new-");
}

#[test]
fn patterns_are_posix_and_their_groups_can_be_read() {
    let groups = r#"if ("a/Bee" =~ "^([a-z]+)/(x)?([[:upper:]].*)$") printd("|", ngroups(), matched(1), matched(2), matched(3))"#;
    assert_eq!(printed(groups), "4|a||Bee");
    assert_eq!(
        printed(r#"print("[I" =~ "^[[]", "a.b" !~ "a\\.b", "]-" =~ "^[]&&-]+$", "é" =~ "^..$", "é" =~ "é")"#),
        "10111"
    );
    assert!(error_of(r#"probe begin { if ("a" !~ "b") log(matched(0)) }"#).contains("did not match"));
}
