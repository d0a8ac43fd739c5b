//! Makes the copy of a `.env` that a session sees. Any of the keys may be a false one that an
//! earlier session wrote, so the copy must not depend on whether that matches part of a real one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use vaultsudo_common::Bytes;
use vaultsudo_common::broker::{Disguise, occurrences};

use super::StandIns;
use super::files::{Dotenv, Key};

pub fn disguise(file: &Dotenv, keys: &[Key], known: &StandIns) -> Result<Disguise> {
    let path = Bytes::from(file.path.as_path());
    ensure!(
        file.path.metadata().is_ok_and(|it| it.nlink() == 1),
        "{path} has a hard link, by which the session could read its keys. Remove the other name, \
         which `find . -samefile FILE` shows, or pass --keep NAME"
    );
    // Where a key is set, no other counts.
    let mut spans: Vec<_> = keys.iter().map(|key| (key.at, known.of(&key.value))).collect();
    let is_free = |&(at, copy): &(usize, &str)| {
        spans.iter().all(|&(set, key)| at + copy.len() <= set || set + key.len() <= at)
    };
    let mut copies = Vec::new();
    for (value, stand_in) in &known.0 {
        let found = occurrences(&file.content, value.expose().as_bytes());
        copies.extend(found.map(|at| (at, stand_in.as_str())).filter(is_free));
    }
    copies.sort_by_key(|&(at, stand_in)| (at, Reverse(stand_in.len())));
    let mut covered = 0;
    for (at, stand_in) in copies {
        // One that lies within another is replaced with it.
        if at + stand_in.len() > covered {
            ensure!(
                at >= covered,
                "two keys overlap in {path}, so one is false, and a session may have written it to \
                 learn the other. Remove it from the project's .env files"
            );
            covered = at + stand_in.len();
            spans.push((at, stand_in));
        }
    }
    let mut content = file.content.clone();
    for &(at, stand_in) in &spans {
        content[at..at + stand_in.len()].copy_from_slice(stand_in.as_bytes());
    }
    let stand_ins = BTreeSet::from_iter(spans.iter().map(|span| span.1));
    let stand_ins = stand_ins.into_iter().map(String::from).collect();
    Ok(Disguise { path, content: Bytes(content), stand_ins, way: file.way.clone() })
}
