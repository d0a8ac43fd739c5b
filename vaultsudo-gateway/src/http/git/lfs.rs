//! The POSTs of Git LFS that only read. A field that is unknown or comes twice could be read as the
//! operation, so it makes a request no read.

use std::io::{BufRead, Read};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Batch {
    operation: String,
    #[serde(rename = "objects")]
    _objects: IgnoredAny,
    #[serde(rename = "transfers")]
    _transfers: Option<IgnoredAny>,
    #[serde(rename = "ref")]
    _ref: Option<IgnoredAny>,
    #[serde(rename = "hash_algo")]
    _hash: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Locks {
    #[serde(rename = "ref")]
    _ref: Option<IgnoredAny>,
    #[serde(rename = "cursor")]
    _cursor: Option<IgnoredAny>,
    #[serde(rename = "limit")]
    _limit: Option<IgnoredAny>,
}

pub fn is_download(body: &mut dyn BufRead) -> bool {
    parse::<Batch>(body).is_some_and(|batch| batch.operation == "download")
}

/// LFS does so before every push.
pub fn lists_locks(body: &mut dyn BufRead) -> bool {
    parse::<Locks>(body).is_some()
}

fn parse<T: DeserializeOwned>(body: &mut dyn BufRead) -> Option<T> {
    let mut body = Read::take(body, MAX_BYTES);
    serde_json::from_reader(&mut body).ok().filter(|_| body.limit() > 0)
}
