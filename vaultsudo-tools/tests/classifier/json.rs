use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use vaultsudo_tools::Json;

use crate::call;

fn canonical(text: &str) -> String {
    Json::parse(text.as_bytes()).unwrap().canonical()
}

#[test]
fn spelling_does_not_count_and_every_digit_does() {
    assert_eq!(
        canonical("\u{feff} {\"b\" : \"\\u0041\\/\",\r\n\"a\":[ ]}\n"),
        r#"{"a":[],"b":"A/"}"#
    );
    for number in ["9007199254740993", "0.10000000000000000001", "1e999", "-0", &"9".repeat(400)] {
        assert_eq!(canonical(number), number);
    }
}

#[test]
fn what_has_two_meanings_or_none_is_refused() {
    for text in [
        r#"{"a":1,"\u0061":2}"#,
        r#""\udc00""#,
        r#"{"\ud800":1}"#,
        "01",
        "1.",
        "+1",
        "[1,]",
        "NaN",
        "\"\n\"",
        "",
    ] {
        assert!(Json::parse(text.as_bytes()).is_err(), "{text}");
    }
}

#[test]
fn arguments_that_differ_are_shown_apart() {
    let all = [
        json!({"a": {"b": 1}}),
        json!({"a.b": 1}),
        json!({"a": {"b": "1"}}),
        json!({"a": [1]}),
        json!({"a[0]": 1}),
        json!({"a": "x\", b=\"y"}),
        json!({"a": "x", "b": "y"}),
        json!({"a": "\n"}),
        json!({"a": "\\n"}),
        json!({"a": {}}),
        json!({"a": "{}"}),
    ];
    let shown: std::collections::HashSet<_> =
        all.iter().map(|it| call("a", it).describe()).collect();
    assert_eq!(shown.len(), all.len());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn it_reads_what_serde_json_reads(text in r#"(\[|\]|\{"a":|\}|,|,"b":| |"x"|"\\n"|"|\\|1|0|-|\.5|null){0,8}"#) {
        let theirs = serde_json::from_str::<Value>(&text).ok();
        match Json::parse(text.as_bytes()) {
            Ok(ours) => prop_assert_eq!(Some(serde_json::from_str::<Value>(&ours.canonical()).unwrap()), theirs),
            Err(error) => prop_assert!(theirs.is_none() || error.to_string().contains("twice")),
        }
    }
}
