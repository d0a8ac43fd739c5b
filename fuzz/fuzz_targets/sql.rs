//! SQL text, and the parts of the gateway that read a database client's messages.
#![no_main]
#![allow(dead_code, reason = "the gateway uses the rest of its modules")]

#[path = "../../vaultsudo-gateway/src/sql/fields.rs"]
pub mod fields;
#[path = "../../vaultsudo-gateway/src/postgres/message.rs"]
mod message;
#[path = "../../vaultsudo-gateway/src/mysql/packet.rs"]
mod packet;
mod sql {
    pub use crate::fields;
}

use vaultsudo_common::sql::{Dialect, Effect};
use vaultsudo_sql::{Classifier, Indirect, Reading, outline};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut classifier = Classifier::default();
    for dialect in [Dialect::Postgres, Dialect::Mysql] {
        let mut effect = |text: &[u8], is_odd| {
            let reading =
                Reading { dialect, odd_backslashes: is_odd, odd_encoding: is_odd, database: "a" };
            Indirect::of(text, reading);
            classifier.classify(text, reading).effect
        };
        assert!(effect(data, true) >= effect(data, false));
        // Whatever came before, this is in a string that has no end, or is seen.
        assert!(effect(&[data, b"\n; drop table a"].concat(), false) >= Effect::Other);
        outline(data, dialect);
    }

    let (types, rest) = data.split_at(data.len().min(10));
    message::parameters(types, rest);
    message::settings(data);
    message::ends_pipeline(rest, types);
    message::shifted(data, 9);
    if let Some(execution) = packet::Execution::read(rest, data.len() % 9, types) {
        execution.parameters(|_| None);
    }
});
