//! A model's answer to `policy draft`. What is taken from it is safe to print, and leaves the rule
//! above it as it was.
#![no_main]

#[path = "../../vaultsudo-web/src/draft/reply.rs"]
mod reply;

use vaultsudo_common::rule::Layer;
use vaultsudo_common::text::printable;
use vaultsudo_policy::{Source, read_lower};

const OWN: &str = "[[rule]]\nname = 'own'\nverdict = 'never'\nwrite = ['/own']\n";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let read =
        |text: String| read_lower(Layer::User, &[Source { name: "a".into(), bytes: text.into() }]);
    match reply::rules(&String::from_utf8_lossy(data)) {
        Ok(rules) => {
            assert!(rules.split('\n').all(|line| printable(line) == line));
            if let Ok(all) = read(format!("{OWN}{rules}")) {
                assert!(all.contains(&read(OWN.into()).unwrap()[0]));
            }
        }
        Err(fault) => assert_eq!(printable(&fault), fault),
    }
});
