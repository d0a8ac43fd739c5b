//! Makes a bundle, line by line, while it verifies the chain.

use std::collections::{BTreeMap, HashSet};
use std::time::SystemTime;

use ed25519_dalek::VerifyingKey;
use sha2::{Digest as _, Sha256};
use vaultsudo_common::Digest;
use vaultsudo_common::client::Selection;
use vaultsudo_common::layout::Layout;

use super::facts::Facts;
use super::{HEADER, Keeping, MANIFEST, MAX_BUNDLE, Manifest, Policy};
use crate::anchor::Checked;
use crate::error::Error;
use crate::head::Head;
use crate::seal::{Purpose, seal, to_ascii};
use crate::{Chain, Seen, policies, verify_with};

/// Room for the manifest.
const RESERVE: usize = 1 << 20;
const CHANGED: &str = "the chain or its key changed meanwhile. Try again";

/// A manifest that is yet to be signed.
pub struct Draft {
    manifest: Manifest,
    key: VerifyingKey,
}

/// Passes `emit` each line but the manifest's, for as long as it returns true. Root's bundle may
/// hold anyone's records, and a user's holds only their own. `checked` must have trusted the key
/// that is to sign: `audit.pub` is only a file.
pub fn export(
    layout: &Layout,
    checked: &Checked,
    by: u32,
    selection: &Selection,
    emit: impl FnMut(&str) -> bool,
) -> Result<Draft, Error> {
    let uid = (by != 0).then_some(by);
    let mut sieve = Sieve::new(uid, selection)?;
    let mut out = Output { layout, emit, tally: Tally::default() };
    out.line(HEADER)?;

    // Before the head is read, so that no checkpoint from before this time is past the bundle's end.
    let made = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    // What the note covers never changes, so none of it goes out twice if verifying begins again.
    let key = &checked.trusted;
    let (end, _) = Head::load(layout, |signer| signer == key)?.ok_or(Error::Export(CHANGED))?;
    let (mut done, mut link, mut is_linked, mut result) = (0, None, true, Ok(()));
    let (verified, _) = verify_with(layout, key, (), |(), seen| {
        if done < seen.seq && seen.seq <= end.seq && result.is_ok() {
            is_linked &= link.is_none_or(|link| link == seen.prev);
            (done, link) = (seen.seq, Some(seen.sealed.link()));
            result = sieve.sift(seen).and_then(|due| due.iter().try_for_each(|it| out.record(it)));
        }
    })?;
    result?;
    // Lines may have gone out in a reading that then failed, so they must lead to the note.
    if !is_linked || link.unwrap_or(Head::EMPTY.link) != end.link {
        return Err(Error::Export(CHANGED));
    }

    let Tally { content, records, lost_policies, .. } = out.tally;
    if let Some(session) = selection.session.as_ref().filter(|_| !sieve.has_matched) {
        return Err(Error::NoSession(vaultsudo_common::text::printable(session)));
    }
    let manifest = Manifest {
        made,
        by,
        uid,
        selection: selection.clone(),
        first: verified.first,
        last: end.seq,
        head: end.hash,
        records,
        content: Digest(content.finalize().into()),
        lost_policies,
        rotations: verified.rotations.lines_before(u64::MAX),
        key_kept_in: if checked.anchor.is_some() { Keeping::Tpm } else { Keeping::File },
        recovery: checked.recovery.as_ref().map(|recovery| recovery.reason.clone()),
    };
    Ok(Draft { manifest, key: *key })
}

impl Chain {
    /// Returns the bundle's last line.
    pub fn sign_bundle(&self, draft: &Draft) -> Result<String, Error> {
        if draft.key != self.key() {
            return Err(Error::Export(CHANGED));
        }
        Ok(format!("{MANIFEST}{}}}", seal(&draft.manifest, Purpose::Manifest, &self.key)))
    }
}

/// A record on its way into the bundle.
struct Held {
    line: String,
    facts: Facts,
}

struct Sieve<'a> {
    uid: Option<u32>,
    session: Option<&'a String>,
    since: Option<SystemTime>,
    until: Option<SystemTime>,
    /// The records, by number, of requests that began before `since` and have not ended.
    open: BTreeMap<u64, Held>,
    has_matched: bool,
}

impl<'a> Sieve<'a> {
    fn new(uid: Option<u32>, selection: &'a Selection) -> Result<Self, Error> {
        let time = |text: &Option<String>| {
            let time = text.as_deref().map(humantime::parse_rfc3339).transpose();
            time.map_err(|_| Error::Export("a time is not in RFC 3339 form, in UTC"))
        };
        let (since, until) = (time(&selection.since)?, time(&selection.until)?);
        let session = selection.session.as_ref();
        Ok(Self { uid, session, since, until, open: BTreeMap::new(), has_matched: false })
    }

    /// The records that are now due.
    fn sift(&mut self, seen: &Seen) -> Result<Vec<Held>, Error> {
        // This spares parsing most records.
        if self.session.is_some_and(|id| !seen.sealed.body.contains(id.as_str())) {
            return Ok(Vec::new());
        }
        let (time, facts) = Facts::of(seen).ok_or(Error::Export("a record cannot be read"))?;
        if self.uid.is_some_and(|uid| facts.uid != Some(uid))
            || self.session.is_some_and(|id| facts.session.as_ref() != Some(id))
        {
            return Ok(Vec::new());
        }
        let held = Held { line: String::from_utf8_lossy(seen.line).into(), facts };
        self.has_matched = true;
        if self.since.is_some_and(|since| time < since) {
            self.remember(seen.seq, held);
            return Ok(Vec::new());
        }
        // A loss within the range may be recorded only after it.
        if self.until.is_some_and(|until| held.facts.lost_since().unwrap_or(time) >= until) {
            return Ok(Vec::new());
        }
        Ok(std::mem::take(&mut self.open).into_values().chain([held]).collect())
    }

    /// So that an answer or an outcome within the range comes with its question.
    fn remember(&mut self, seq: u64, held: Held) {
        let facts = &held.facts;
        let is_over = |other: &Facts| match facts.kind() {
            "session_ended" => other.session == facts.session,
            _ => other.case() == facts.case() && other.text("/hash") == facts.text("/hash"),
        };
        match facts.kind() {
            "asked" | "grant_used" => drop(self.open.insert(seq, held)),
            "decided" if facts.allows() => drop(self.open.insert(seq, held)),
            "decided" | "finished" | "session_ended" => {
                self.open.retain(|_, other| !is_over(&other.facts));
            }
            _ => {}
        }
    }
}

struct Output<'a, F> {
    layout: &'a Layout,
    emit: F,
    tally: Tally,
}

#[derive(Default)]
struct Tally {
    content: Sha256,
    bytes: usize,
    records: u64,
    policies: HashSet<Digest>,
    lost_policies: Vec<Digest>,
}

impl<F: FnMut(&str) -> bool> Output<'_, F> {
    fn record(&mut self, held: &Held) -> Result<(), Error> {
        if let Some(policy) = held.facts.policy().filter(|hash| self.tally.policies.insert(*hash)) {
            match policies::load(self.layout, policy)? {
                Some(text) => {
                    let json = serde_json::to_string(&Policy { policy, text });
                    let line = to_ascii(json.expect("a policy is plain data"));
                    self.line(&line)?;
                }
                None => self.tally.lost_policies.push(policy),
            }
        }
        self.tally.records += 1;
        self.line(&held.line)
    }

    fn line(&mut self, line: &str) -> Result<(), Error> {
        self.tally.bytes += line.len() + 1;
        if self.tally.bytes > MAX_BUNDLE - RESERVE {
            return Err(Error::Export("the bundle would be over 256 MiB. Select a shorter time"));
        }
        self.tally.content.update(line);
        self.tally.content.update("\n");
        (self.emit)(line).then_some(()).ok_or(Error::Export("its reader went away"))
    }
}
