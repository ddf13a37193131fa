//! Statistics and histograms.

use super::*;

const HISTOGRAMS: &str = "\
value |-------------------------------------------------- count
    0 |                                                     0
    1 |@                                                    3
    2 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@           120
    4 |                                                     0
    8 |                                                     0
      ~
 1024 |                                                     0
 2048 |                                                     0
 4096 |@@                                                   7
 8192 |                                                     0
16384 |                                                     0

value |-------------------------------------------------- count
   <0 |@                                                  1
    0 |@@                                                 2
   10 |                                                   0
   20 |                                                   0
   30 |@@@                                                3
  >30 |@@@@                                               4

";

#[test]
fn histograms_are_systemtaps_byte_for_byte() {
    let script = "global log, linear
        function add_log(value, times) { while (times--) log <<< value }
        function add_linear(value, times) { while (times--) linear <<< value }
        probe begin {
            add_log(1, 3) add_log(3, 120) add_log(5000, 7)
            add_linear(-1, 1) add_linear(5, 2) add_linear(35, 3) add_linear(40, 4)
            print(@hist_log(log)) println(@hist_linear(linear, 0, 30, 10))
        }";
    assert_eq!(output_of(script), HISTOGRAMS);
}

#[test]
fn histograms_label_negative_and_extreme_values() {
    let labels = |values: &str| {
        let table = output_of(&format!("global s probe begin {{ {values}; print(@hist_log(s)) }}"));
        Vec::from_iter(table.lines().filter_map(|row| row.split_whitespace().next())).join(" ")
    };
    assert_eq!(labels("s <<< -3"), "value -8 -4 -2 -1 0");
    let ends = labels("s <<< 1 << 63; s <<< ~(1 << 63)");
    assert!(
        ends.starts_with("value -9223372036854775808 ") && ends.ends_with(" 4611686018427387904"),
        "{ends}"
    );
}

#[test]
fn extractors_summarise_and_sort() {
    let script = r#"global s probe begin {
        for (i = 1; i <= 5; i++) s["a"] <<< 1000000000000 + 3 * i
        s["b"] <<< 9000000000000
        printdln(" ", @count(s["a"]), @sum(s["a"]) % 100, @min(s["a"]) % 100, @max(s["a"]) % 100, @avg(s["a"]) % 100)
        printdln(" ", @variance(s["a"]), @variance(s["b"]), @count(s["c"]), @sum(s["c"]))
        foreach (k in s-) print(k)
        foreach (k in s @sum-) print(k)
        try { print(@min(s["c"])) } catch (why) { print(why) }
    }"#;
    assert_eq!(output_of(script), "5 45 3 15 9\n22 0 0 0\nabbaempty aggregate");
}

#[test]
fn buckets_can_be_walked_and_a_statistic_reset() {
    let script = "global s probe begin {
        s <<< -100; s <<< 1; s <<< 3; s <<< 3; s <<< 100
        foreach (b in @hist_linear(s, 1, 3, 1)) print(b, @hist_linear(s, 1, 3, 1)[b], \" \")
        delete s; s <<< 2; print(@count(s), @min(s), @hist_linear(s, 1, 3, 1)[0])
    }";
    assert_eq!(output_of(script), "01 11 20 32 41 120");
}
