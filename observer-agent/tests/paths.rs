//! The paths of `--values`.

use observer_agent::capture::{Path, Root, Step};

#[test]
fn a_path_has_a_root_and_steps() {
    let path = Path::parse(" arg12.größe[ 3 ] ".as_bytes()).unwrap();
    assert_eq!(
        (path.root, path.steps),
        (Root::Argument(12), vec![Step::Field("größe".into()), Step::Index(3)])
    );
}

#[test]
fn a_malformed_path_is_refused() {
    let long = format!("this{}", ".a".repeat(17));
    for text in [
        "", "arg", "arg256", "arg+1", "this.", "this..a", "this[", "this[-1]", "this[1]a", "this]",
        "thrown.a", &long,
    ] {
        assert!(Path::parse(text.as_bytes()).is_err(), "{text}");
    }
}
