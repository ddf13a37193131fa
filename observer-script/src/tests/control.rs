//! Loops, functions, and what errors do.

use super::*;

#[test]
fn loops_break_and_continue() {
    assert_eq!(
        printed("for (i = 0; ; i++) { if (i == 1) continue; if (i > 3) break; j = i; while (j--) print(i) }"),
        "22333"
    );
}

#[test]
fn functions_recurse_with_their_own_locals() {
    let script = r#"global n = 7
        function fib(n) { if (n < 2) return n; a = fib(n - 1); return a + fib(n - 2) }
        function reverse:string(s:string) { if (s == "") return s; first = substr(s, 0, 1); return reverse(substr(s, 1, 99)) . first }
        function nothing:long() { } function unused() { return 1 + "wrong" }
        probe begin { print("<" . reverse("abc") . ">", fib(10), nothing(), n) }"#;
    assert_eq!(output_of(script), "<cba>5507");
}

#[test]
fn overloads_are_chosen_by_count_and_priority_and_passed_on_by_next() {
    let script = r#"function f(n):2 { return sprint("late", n) } function f(n):1 { if (n++) next; return "early" }
        function f() { return "none" } function strlen(s) { return -1 }
        probe begin { printd(" ", f(0), f(1), f(), strlen("a")) }"#;
    assert_eq!(output_of(script), "early late1 none -1");
}

#[test]
fn an_error_unwinds_calls_loops_and_half_built_strings() {
    let script = r#"global a
        function fail(n) { foreach (k in a) if (n) return "x" . fail(n - 1); error("deep") }
        function first() { foreach (k in a) try { return k } catch { } }
        probe begin {
            a[4] = 1; a[5] = 1
            foreach (k in a) { try { print("lost", fail(3)) } catch (why) { print(k, why, first()) } }
            for (;;) try { break } catch { print("stale") }
            try { try { print(1 / 0) } catch { error("again") } } catch (why) { print(why) }
            error("last")
        }
        probe end { print("end") } probe error { print("!") }"#;
    let (output, error) = Run::start(script).finish();
    assert_eq!(output, "4deep45deep4again!");
    assert!(error.unwrap().starts_with("error: last\n"));
}

#[test]
fn a_script_survives_as_many_errors_as_it_is_allowed() {
    let mut run = Run::with_limits("probe hotspot.gc_end { print(1); print(2, 1 / 0) }", "MAXERRORS=1");
    assert_eq!([run.fire("gc__end", &[]), run.fire("gc__end", &[])], [Flow::Continue, Flow::Stop]);
    assert_eq!(run.said.take().matches("error: division by 0").count(), 1);
    assert_eq!(run.finish().0, "11");
}

#[test]
fn sequence_numbers_order_handlers_and_abort_leaves_at_once() {
    let script = r#"function stop() { abort() }
        probe end(1) { print("e") } probe end { print("d") } probe begin(2) { print("never") }
        probe begin(1) { print("c"); try { print("x", stop() + 1) } catch { } print("y") }
        probe begin { print("b") } probe begin(-1) { print("a") }"#;
    assert_eq!(output_of(script), "abcde");
    assert_eq!(
        Run::start("probe oneshot { print(1) } probe hotspot.gc_end { next }").fire("gc__end", &[]),
        Flow::Stop
    );
}
