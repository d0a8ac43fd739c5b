//! Finds records, newest first, with no check of signatures or order. Whole blocks are ruled out by
//! their bytes, then lines by their fixed beginning, and only what is left is parsed.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use memchr::memmem::Finder;
use memchr::{memchr, memrchr};
use vaultsudo_common::client::{Search, Searched};
use vaultsudo_common::layout::Layout;

use crate::disk::if_present;
use crate::error::{During, Error};
use crate::head::Head;
use crate::{Record, segments, to_ascii};

/// Two copies of it stay in a core's cache.
const BLOCK: u64 = 128 << 10;
/// A longer line is counted and left out, so that no reader must hold it.
pub const LONGEST_FOUND: usize = 1 << 20;
/// A page ends once it has this much, or [`Search::limit`] records.
const PAGE_BYTES: usize = 1 << 20;

/// Whether a record of `uid` is one of those users'. With no list, every record is.
pub fn is_among(users: Option<&[u32]>, uid: Option<u32>) -> bool {
    users.is_none_or(|users| uid.is_some_and(|uid| users.contains(&uid)))
}

/// One page. With `users`, only their records. Once `patience` is used up, the page ends with the
/// segment in hand.
pub fn search(
    layout: &Layout,
    query: &Search,
    users: Option<&[u32]>,
    patience: Duration,
) -> Result<(Vec<Record>, Searched), Error> {
    let began = Instant::now();
    // Past the note lies a write that may yet be taken back.
    let last = Head::load(layout, |_| true)?.map(|(note, _)| note.seq);
    let before = query.before.into_iter().chain(last.map(|seq| seq + 1)).min().unwrap_or(u64::MAX);
    let mut page = Page::new(query, users, before);
    let mut firsts = segments::list(layout)?;
    firsts.retain(|first| *first < before);
    while let Some(first) = firsts.pop() {
        let path = segments::path(layout, first);
        // It may have been pruned since it was listed.
        if_present(File::open(&path).and_then(|file| page.scan(&file))).during("read", &path)?;
        if page.next.is_none() && !firsts.is_empty() && began.elapsed() >= patience {
            page.next = Some(first);
        }
        if page.next.is_some() {
            break;
        }
    }
    Ok((page.found, Searched { next: page.next, skipped: page.skipped, last: last.unwrap_or(0) }))
}

struct Page<'a> {
    query: &'a Search,
    users: Option<&'a [u32]>,
    before: u64,
    /// In lower case, and escaped as a stored line is. A record must have them all.
    needles: Vec<Finder<'static>>,
    body: Finder<'static>,
    found: Vec<Record>,
    bytes: usize,
    skipped: u64,
    next: Option<u64>,
}

/// The beginning of a body, whose fields have a fixed order.
struct Opening<'a> {
    seq: u64,
    time: &'a [u8],
    uid: Option<u32>,
    kind: &'a [u8],
    /// Where `entry` begins in the line.
    entry: usize,
}

impl<'a> Page<'a> {
    fn new(query: &'a Search, users: Option<&'a [u32]>, before: u64) -> Self {
        let quoted = |text: &str| to_ascii(serde_json::Value::from(text).to_string());
        let words = query.text.split_whitespace().map(|word| {
            let word = quoted(word);
            word[1..word.len() - 1].to_owned()
        });
        let session =
            query.session.iter().map(|id| format!(r#""entry":{{"session":{},"#, quoted(id)));
        let outcome = query.outcome.iter().map(|word| format!(r#""outcome":{}"#, quoted(word)));
        let kind = query.kinds.iter().filter(|_| query.kinds.len() == 1);
        let kind = kind.map(|kind| format!(r#""type":{}"#, quoted(kind)));
        let needles = words.chain(session).chain(outcome).chain(kind);
        let needles =
            needles.map(|it| Finder::new(&it.to_ascii_lowercase()).into_owned()).collect();
        let body = Finder::new(r#""seq":"#);
        Self {
            query,
            users,
            before,
            needles,
            body,
            found: vec![],
            bytes: 0,
            skipped: 0,
            next: None,
        }
    }

    fn scan(&mut self, file: &File) -> io::Result<()> {
        let (mut block, mut lower) = (Vec::new(), Vec::new());
        let (mut end, mut size) = (file.metadata()?.len(), BLOCK);
        while end > 0 && self.next.is_none() {
            let start = end.saturating_sub(size);
            block.resize((end - start) as usize, 0);
            file.read_exact_at(&mut block, start)?;
            // What comes before the first newline belongs to a line that begins further back.
            let whole = match memchr(b'\n', &block[..block.len() - 1]) {
                _ if start == 0 => 0,
                Some(newline) => newline + 1,
                None if block.len() < LONGEST_FOUND => {
                    size *= 2;
                    continue;
                }
                None => {
                    self.skipped += u64::from(block.ends_with(b"\n"));
                    end = start;
                    continue;
                }
            };
            self.sift(&block[whole..], &mut lower);
            (end, size) = (start + whole as u64, BLOCK);
        }
        Ok(())
    }

    /// `lines` begins with a line. A last one with no newline is left alone.
    fn sift(&mut self, lines: &[u8], lower: &mut Vec<u8>) {
        if !self.needles.is_empty() {
            lower.clear();
            lower.extend(lines.iter().map(u8::to_ascii_lowercase));
            if self.needles.iter().any(|needle| needle.find(lower).is_none()) {
                return;
            }
        }
        let mut end = memrchr(b'\n', lines);
        while let Some(stop) = end.filter(|_| self.next.is_none()) {
            end = memrchr(b'\n', &lines[..stop]);
            let span = end.map_or(0, |newline| newline + 1)..stop;
            self.consider(&lines[span.clone()], lower.get(span).unwrap_or_default());
        }
    }

    fn consider(&mut self, line: &[u8], lower: &[u8]) {
        if self.needles.iter().any(|needle| needle.find(lower).is_none()) {
            return;
        }
        let Some(Opening { seq, time, uid, kind, entry }) = Opening::of(line, &self.body) else {
            self.skipped += 1;
            return;
        };
        let Search { session, kinds, outcome, since, until, limit, .. } = self.query;
        // A word counts in the entry, or as the beginning of the record's own hash.
        let is_meant = |needle: &Finder| {
            needle.find(&lower[entry..]).is_some()
                || lower[r#"{"hash":""#.len()..].starts_with(needle.needle())
        };
        let is_wanted = seq < self.before
            && is_among(self.users, uid)
            && (kinds.is_empty() || kinds.iter().any(|wanted| wanted.as_bytes() == kind))
            && since.as_ref().is_none_or(|since| time >= since.as_bytes())
            && until.as_ref().is_none_or(|until| time < until.as_bytes())
            && self.needles.iter().all(is_meant);
        if !is_wanted {
            return;
        }
        match Record::decode(line) {
            // The agent's own JSON may hold what looks like these fields.
            Ok(record) if session.is_some() && *session != record.entry.session => return,
            Ok(record) if outcome.is_some() && outcome.as_deref() != record.outcome() => return,
            Ok(record) => self.found.push(record),
            Err(_) => self.skipped += 1,
        }
        self.bytes += line.len();
        if self.found.len() >= *limit || self.bytes >= PAGE_BYTES {
            self.next = Some(seq);
        }
    }
}

impl<'a> Opening<'a> {
    /// None of the values before the type is the agent's, or has a comma.
    fn of(line: &'a [u8], body: &Finder) -> Option<Self> {
        let mut rest = &line[body.find(line)?..];
        let mut field = |name: &str| {
            let length = rest.len();
            let (field, more) = rest.split_at(memchr::memchr2(b',', b'}', rest)?);
            rest = &more[1..];
            Some((field.strip_prefix(name.as_bytes())?, line.len() - length))
        };
        let seq = str::from_utf8(field(r#""seq":"#)?.0).ok()?.parse().ok()?;
        field(r#""prev":"#)?;
        let time = field(r#""time":""#)?.0.strip_suffix(b"\"")?;
        field(r#""salt":"#)?;
        let entry = field(r#""entry":{"session":"#)?.1;
        let uid = str::from_utf8(field(r#""uid":"#)?.0).ok()?.parse().ok();
        let kind = field(r#""event":{"type":""#)?.0.strip_suffix(b"\"")?;
        Some(Self { seq, time, uid, kind, entry })
    }
}
