//! No class file, however damaged, makes the rewriter panic, and what it writes it can read. The seed is fixed.

use observer_agent::capture::Captures;
use observer_agent::hierarchy::Aliases;
use observer_agent::rewrite::{Class, Hook, Method, Outcome, SkipReason, Target, hooks};
use observer_agent::selection::Selection;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

fn rewrite(bytes: &[u8]) -> Option<(Vec<u8>, Vec<Outcome>)> {
    let captures = Captures::new(["*", "*=this.a,arg2,result[0]"]).unwrap();
    let hook = |_: &Method<'_>| Some(Ok(Hook { id: 7, wanted: captures.wanted(b"", &[b""], b"") }));
    let (class, target) = (Class::parse(bytes).ok()?, Target::Agent(b"Hooks"));
    assert!(class.markers().is_empty() && class.shape().name == class.name);
    let rewritten = class.rewrite(&Selection::default(), &Aliases::default(), target, hook).ok()?;
    Some((rewritten.bytes?, rewritten.outcomes))
}

/// The sample is rewritten once, so that it has handlers and full frames.
fn sample() -> Vec<u8> {
    rewrite(&hooks::class(b"Sample").unwrap()).unwrap().0
}

#[test]
fn each_method_has_an_outcome() {
    let (_, outcomes) = rewrite(&sample()).unwrap();
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Hooked { id: 7, .. })).count(), 4);
    assert!(matches!(outcomes[..], [.., Outcome::Skipped(SkipReason::Native)]));
}

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_class(damage in prop::collection::vec((any::<Index>(), any::<u8>()), 1..6)) {
        let mut bytes = sample();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Some((rewritten, outcomes)) = rewrite(&bytes) {
            prop_assert_eq!(Class::parse(&rewritten).map(|class| class.methods.len()), Ok(outcomes.len()));
        }
    }
}
