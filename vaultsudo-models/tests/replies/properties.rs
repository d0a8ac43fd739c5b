//! What holds for any turn, any damage to its bytes, and any split into chunks.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

fn replies() -> impl Strategy<Value = (Turn, Vec<u8>)> {
    let text = || "[x{}\\[\\]\",:\\\\\r\n é😀]{0,12}";
    let calls = prop::collection::vec((select(&["good", "bad"][..]), text()), 0..4);
    (select(&WAYS[..]), text(), calls).prop_map(|((dialect, form), text, calls)| {
        let most = if dialect == Dialect::Legacy { 1 } else { calls.len() };
        let call = |(number, (name, text)): (usize, (&str, String))| {
            (format!("{name}{number}"), json!({name: text}))
        };
        let calls = calls.into_iter().take(most).enumerate().map(call).collect();
        let turn = Turn { model: "script".into(), text, calls };
        let bytes = turn.spell(dialect, form).concat();
        (turn, bytes)
    })
}

fn split<'a>(bytes: &'a [u8], cuts: &[Index]) -> Vec<&'a [u8]> {
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
    cuts.extend([0, bytes.len()]);
    cuts.sort();
    cuts.windows(2).map(|two| &bytes[two[0]..two[1]]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_split_gives_the_same_result((_, bytes) in replies(), cuts: Vec<Index>) {
        let whole = pass([&bytes]);
        prop_assert_eq!(&pass(split(&bytes, &cuts)), &whole);
        prop_assert_eq!(&pass(bytes.chunks(1)), &whole);
    }

    #[test]
    fn each_call_is_judged_once_and_only_the_allowed_pass((turn, bytes) in replies()) {
        let passed = pass([&bytes]);
        let plain = |it: &Call| (it.name.clone(), it.arguments.clone().unwrap().parse().unwrap());
        prop_assert_eq!(&passed.fault, &None);
        prop_assert_eq!(&passed.calls.iter().map(plain).collect::<Vec<_>>(), &turn.calls);

        let allowed: Vec<_> = turn.calls.iter().filter(|it| it.0.starts_with("good")).collect();
        let seen: Vec<_> = pass([&passed.sent]).calls.iter().map(plain).collect();
        prop_assert_eq!(&seen.iter().collect::<Vec<_>>(), &allowed);
        prop_assert!(!passed.has_sent("bad"));
        if turn.calls.first().is_some_and(|first| first.0.starts_with("bad")) {
            prop_assert!(passed.has_sent("refused"));
        }
        prop_assert_eq!(passed.sent == bytes, allowed.len() == turn.calls.len());
    }

    #[test]
    fn events_in_any_order_let_no_call_through_unjudged(
        (dialect, form) in select(&WAYS[..]),
        picks in prop::collection::vec(any::<Index>(), 0..24),
    ) {
        let events = turn(&["bad", "good", "bad"]).spell(dialect, form);
        let passed = pass(picks.iter().map(|pick| pick.get(&events)));
        for call in pass([&passed.sent]).calls {
            prop_assert!(passed.calls.contains(&call) && !call.name.starts_with("bad"));
        }
    }

    #[test]
    fn damage_lets_no_call_through_unjudged(
        (_, mut bytes) in replies(),
        (from, length) in (any::<Index>(), 0..200_usize),
        (to, is_copy) in (any::<Index>(), any::<bool>()),
        cuts: Vec<Index>,
    ) {
        let from = from.index(bytes.len());
        let (part, to) = (from..bytes.len().min(from + length), to.index(bytes.len()));
        match is_copy {
            true => drop(bytes.splice(to..to, bytes[part].to_vec())),
            false => drop(bytes.drain(part)),
        }
        let passed = pass([&bytes]);
        prop_assert_eq!(&pass(split(&bytes, &cuts)), &passed);
        for call in pass([&passed.sent]).calls {
            prop_assert!(passed.calls.contains(&call) && !call.name.starts_with("bad"));
        }
    }
}
