//! A connection's first bytes. However they are cut up, they settle on one protocol, and what follows
//! cannot make a judged protocol of one that was relayed.
#![no_main]
#![allow(dead_code, reason = "the gateway uses the rest of its modules")]

#[path = "../../vaultsudo-gateway/src/sql/fields.rs"]
pub mod fields;
#[path = "../../vaultsudo-gateway/src/mysql/early.rs"]
mod mysql;
#[path = "../../vaultsudo-gateway/src/opening.rs"]
mod opening;
#[path = "../../vaultsudo-gateway/src/mysql/packet.rs"]
mod packet;
#[path = "../../vaultsudo-gateway/src/postgres/first.rs"]
mod postgres;
mod sql {
    pub use crate::fields;
}
mod tls {
    pub type Protocol = Vec<u8>;
}

use crate::opening::{HEAD_BYTES, Opening, Reader};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&step, bytes)) = data.split_first() else { return };
    let (step, bytes) = (usize::from(step) + 1, &bytes[..bytes.len().min(HEAD_BYTES)]);
    Opening::of_server(bytes);
    let (mut reader, mut login) = (Reader::default(), mysql::EarlyLogin::default());
    let mut settled = None;
    for (index, part) in bytes.chunks(step).enumerate() {
        login.is_exceeded(index * step, part);
        let so_far = &bytes[..index * step + part.len()];
        // The gateway drops its reader at the first answer.
        if settled.is_none() {
            settled = reader.read(index * step, part);
            assert_eq!(Opening::of_client(so_far), settled);
        }
    }
    if settled == Some(Opening::Other) {
        assert!(!matches!(
            Opening::of_client(bytes),
            Some(Opening::Postgres | Opening::Tls { .. })
        ));
    }
});
