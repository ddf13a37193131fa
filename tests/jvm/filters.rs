//! `--include`, `--exclude` and `--thread`.

use crate::harness::{Jdk, Launch, Trace};

fn trace_shop(options: &str) -> Trace {
    Jdk::jdk17().jvmscope(&format!("--json {options} -- java com.acme.Shop")).run().succeeded().trace()
}

/// Asserts the calls that `options` select, each written as `DEPTH:CLASS.METHOD` without the package.
#[track_caller]
fn assert_selects(options: &str, expected: &str) {
    let trace = trace_shop(&format!("--events method {options}"));
    let entries = trace.of("method_entry");
    let calls = entries
        .iter()
        .map(|entry| format!("{}:{}", entry.int("depth"), entry.callee().replace("com/acme/", "")));
    assert_eq!(calls.collect::<Vec<_>>().join(" "), expected, "with {options}");
    trace.assert_nested();
}

#[test]
fn a_class_is_named_with_dots_or_slashes() {
    assert_selects("--include com.acme.Db", "0:Db.query 0:Db.update 0:Db.audit");
    assert_selects("--include com/acme/Db", "0:Db.query 0:Db.update 0:Db.audit");
}

#[test]
fn a_method_is_named_after_two_colons_or_the_last_dot() {
    assert_selects("--include com.acme.Db::query", "0:Db.query");
    assert_selects("--include com.acme.Db.query", "0:Db.query");
    assert_selects("--include com.acme.*::*t", "0:Shop.checkout 0:Db.audit");
}

#[test]
fn a_star_crosses_dots_and_nothing_else_is_special() {
    assert_selects("--include com*Cart", "0:Cart.total");
    assert_selects(
        "--include com.acme.Shop$1::run --include com.acme.D? --include com.acme.[C]art",
        "0:Shop$1.run",
    );
}

#[test]
fn exclude_wins_and_depth_counts_shown_frames_only() {
    assert_selects(
        "--include com.acme.* --exclude com.acme.Cart --exclude *::audit --exclude *$1",
        "0:Shop.main 1:Shop.checkout 2:Db.query 2:Db.update",
    );
}

#[test]
fn a_thread_is_matched_by_its_whole_name() {
    assert_selects("--include com.acme.Db --thread the-auditor-*-shop-1", "0:Db.audit");
    assert_selects("--include com.acme.Db --thread main", "0:Db.query 0:Db.update");
    assert_selects("--include com.acme.Db --thread the-auditor-of-", "");
}

#[test]
fn class_events_are_filtered_and_other_groups_pass() {
    let trace = trace_shop("--events class,gc,thread --include com.acme.* --exclude *Shop*");
    let loaded: Vec<&str> = trace.of("class_loaded").iter().map(|event| event.text("class")).collect();
    assert_eq!(loaded, ["com/acme/Cart", "com/acme/Db"]);
    assert!(!trace.of("gc_end").is_empty());
    trace.only("thread_start", "thread_name", "the-auditor-of-the-shop-1");
}
