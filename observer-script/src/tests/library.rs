//! The library functions.

use super::*;

#[test]
fn string_and_time_functions_compute() {
    for (arguments, text) in [
        (
            r#"strlen("é"), substr("abcd", 1, 2), substr("a", -1, 2), substr("ab", 1, 9), stringat("a", 0)"#,
            "2|bc||b|97",
        ),
        (
            r#"isinstr("abc", "bc"), isinstr("a", "b"), strpos("abc", "c"), isdigit("9x"), isdigit("")"#,
            "1|0|2|1|0",
        ),
        (r#"str_replace("a/b/c", "/", "::"), str_replace("ab", "", "x")"#, "a::b::c|ab"),
        (
            r#"strtol("-12x", 10), strtol("0xff", 16), strtol("017", 0), strtol("102", 2), strtol("", 10)"#,
            "-12|255|15|2|0",
        ),
        (r#"tokenize(",a,,b c", ", "), tokenize("", ","), tokenize(","), tokenize("z", "")"#, "a|b c||z"),
        (
            r#"text_str("a\n\"\1"), string_quoted("a"), text_strn("abcdefgh", 8, 1)"#,
            r#"a\n\"\001|"a"|"abc"..."#,
        ),
        ("ctime(0), ctime(-2147483648)", "Thu Jan  1 00:00:00 1970|Fri Dec 13 20:45:52 1901"),
        ("msecs_to_string(61005), usecs_to_string(7), bytes_to_string(1536)", "1m1.005s|0m0.000007s| 1.5K"),
        (
            r#"sprint(1, "a"), sprintln(2), sprintd("-", 1, 2), sprintf("a%cb", 0), randint(1)"#,
            "1a|2\n|1-2|a|0",
        ),
        ("indent(1), indent_depth(1), indent(-1), thread_indent_depth(1)", "     0 :|1|     0 : |0"),
    ] {
        assert_eq!(printed(&format!("printd(\"|\", {arguments})")), text);
    }
}

#[test]
fn clocks_and_identities_are_the_events() {
    let mut run = Run::start(
        r#"probe begin { start_stopwatch("w") }
           probe hotspot.gc_end { printd(" ", gettimeofday_s(), gettimeofday_us(), local_clock_ms(), cpu_clock_ns(0),
                                         read_stopwatch_us("w"), cpu(), uid(), gid(), java_thread_name()) }"#,
    );
    run.time = Time { unix_ns: 5_000_001_000, running_ns: 7_000_000 };
    run.fire("gc__end", &[]);
    assert_eq!(run.output(), "5 5000001 7 7000000 7000 1 1000 1000 the Java name");
}

#[test]
fn a_warning_is_given_once() {
    let run = Run::start(r#"probe begin { for (i = 0; i < 4; i++) warn(sprint("odd ", i % 2)) }"#);
    assert_eq!(run.said.take(), "warning: odd 0\nwarning: odd 1\n");
}
