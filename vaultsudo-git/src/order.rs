//! What a client tells `git receive-pack` to do, and what the server says before and after.
//!
//! This is stricter than git, so that no server can find a command that was not judged.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufRead, Read};

use vaultsudo_common::push::Id;

use crate::malformed;
use crate::packet::{self, FLUSH, Packet, frame};

/// As many as a request can show.
const MAX_REFS: usize = 2048;
/// For all that comes before the pack.
const MAX_BYTES: u64 = 1 << 20;
const REASON_BYTES: usize = 1000;
const SIGNATURE: &str = "-----BEGIN ";

#[derive(Debug, PartialEq, Eq)]
pub struct Command {
    pub name: String,
    /// The client's word, until [`Order::is_current`] has been asked.
    pub old: Option<Id>,
    pub new: Option<Id>,
}

#[derive(Debug, Default)]
pub struct Order {
    /// Never empty.
    pub commands: Vec<Command>,
    pub options: Vec<String>,
    /// Commits whose parents the server is to forget, if it does not have them already.
    pub shallow: HashSet<Id>,
    /// How many bytes an id has.
    pub width: usize,
    capabilities: Vec<String>,
}

impl Order {
    /// Whether it has no command at all. Git sends that to learn whether it needs credentials, and
    /// from a shallow clone when there is nothing to push.
    pub fn is_empty(input: impl Read) -> bool {
        let mut input = input.take(MAX_BYTES);
        loop {
            match packet::line(&mut input) {
                Ok(Some(line)) if line.strip_prefix(b"shallow ").and_then(packet::id).is_some() => {
                }
                Ok(None) => return matches!(input.into_inner().read(&mut [0]), Ok(0)),
                _ => return false,
            }
        }
    }

    /// Leaves `input` at the pack, if there is one.
    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut lines = input.by_ref().take(MAX_BYTES);
        let order = Self::read_lines(&mut lines).map_err(|error| match lines.limit() {
            0 => malformed(&format!("its commands take over {MAX_BYTES} bytes")),
            _ => error,
        })?;
        // A line, such as an option that was not announced, begins with a digit.
        match input.fill_buf()? {
            [] | [b'P', ..] => Ok(order),
            _ => Err(malformed("what follows its commands is no pack")),
        }
    }

    fn read_lines(input: &mut impl Read) -> io::Result<Self> {
        let mut order = Self::default();
        let first = loop {
            let line = text(input)?.ok_or_else(|| malformed("it has no command"))?;
            let Some(shallow) = line.strip_prefix("shallow ") else { break line };
            order.shallow.insert(id(shallow)?);
        };
        let (first, capabilities) = first.split_once('\0').unwrap_or((&first, ""));
        order.capabilities = capabilities.split_ascii_whitespace().map(String::from).collect();
        match first {
            "push-cert" => order.read_certificate(input)?,
            command => {
                order.add(command)?;
                while let Some(command) = text(input)? {
                    order.add(&command)?;
                }
            }
        }
        if order.has("push-options") {
            while let Some(option) = text(input)? {
                order.options.push(option);
            }
        }
        let names: HashSet<_> = order.commands.iter().map(|command| &command.name).collect();
        if names.is_empty() || names.len() < order.commands.len() {
            return Err(malformed("it names no ref, or one twice"));
        }
        Ok(order)
    }

    /// A signed push: a header, a blank line, the commands, a signature. A server joins the lines
    /// and looks for the last signature, so each must be one whole line, and there must be one.
    fn read_certificate(&mut self, input: &mut impl Read) -> io::Result<()> {
        let odd = || malformed("its certificate is not laid out as git does it");
        let mut lines = Vec::new();
        while let Packet::Data(line) = packet::read(input)? {
            let line = String::from_utf8(line).map_err(|_| odd())?;
            let line = line.strip_suffix('\n').filter(|line| !line.contains(['\n', '\0']));
            lines.push(line.ok_or_else(odd)?.to_owned());
        }
        let places = |test: fn(&str) -> bool| {
            (0..lines.len()).filter(|&at| test(&lines[at])).collect::<Vec<_>>()
        };
        let blank = places(str::is_empty);
        let signature = places(|line| line.starts_with(SIGNATURE));
        let end = places(|line| line == "push-cert-end");
        match (&blank[..], &signature[..], &end[..]) {
            (&[blank @ 1..=usize::MAX, ..], &[signature], &[end])
                if blank < signature && end + 1 == lines.len() =>
            {
                lines[blank + 1..signature].iter().try_for_each(|command| self.add(command))
            }
            _ => Err(odd()),
        }
    }

    fn add(&mut self, command: &str) -> io::Result<()> {
        let [old, new, name] = command.split(' ').collect::<Vec<_>>()[..] else {
            return Err(malformed("a command is not two ids and a ref"));
        };
        let (old, new) = (id(old)?, id(new)?);
        if self.commands.is_empty() {
            self.width = old.len() / 2;
        }
        if [old.len(), new.len()] != [self.width * 2; 2] {
            return Err(malformed("its ids are of two lengths"));
        }
        if !is_ref(name) {
            return Err(malformed("a ref's name is not one that git allows"));
        }
        if self.commands.len() == MAX_REFS {
            return Err(malformed(&format!("it has over {MAX_REFS} refs; push fewer at a time")));
        }
        let [old, new] = [old, new].map(|id| id.bytes().any(|digit| digit != b'0').then_some(id));
        self.commands.push(Command { name: name.into(), old, new });
        Ok(())
    }

    /// A server takes `name=value` for `name`.
    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own.split('=').next() == Some(capability))
    }

    /// Whether each command starts from where the server's list of refs has it.
    pub fn is_current(&self, mut advertisement: &[u8]) -> io::Result<bool> {
        let mut actual: HashMap<_, _> =
            self.commands.iter().map(|command| (command.name.as_bytes(), None)).collect();
        let mut next = packet::line(&mut advertisement)?;
        if next.as_ref().is_some_and(|line| line.starts_with(b"# service=")) {
            while packet::line(&mut advertisement)?.is_some() {}
            next = packet::line(&mut advertisement)?;
        }
        while let Some(line) = next {
            let mut words = line.split(|byte| b" \0".contains(byte));
            let (id, name) = (words.next().and_then(packet::id), words.next().unwrap_or_default());
            if let Some(place) = actual.get_mut(name).filter(|_| id.is_some()) {
                *place = id;
            }
            next = packet::line(&mut advertisement)?;
        }
        Ok(self.commands.iter().all(|command| actual[command.name.as_bytes()] == command.old))
    }

    /// A server's report that it refused every ref. `None` if the client asked for no report.
    pub fn rejection(&self, reason: &str) -> Option<Vec<u8>> {
        let reason = &reason[..reason.floor_char_boundary(REASON_BYTES)];
        let refs = self.commands.iter().map(|it| frame(format!("ng {} {reason}\n", it.name)));
        let report = [frame("unpack ok\n"), refs.flatten().collect(), FLUSH.into()].concat();
        let is_wanted = self.has("report-status") || self.has("report-status-v2");
        is_wanted.then(|| if self.has_bands() { packet::onto_band(&report) } else { report })
    }

    /// The refs that the server reports as updated, in as much of its answer as has come.
    pub fn confirmed(&self, answer: &[u8]) -> Vec<String> {
        let report = if self.has_bands() { packet::off_band(answer) } else { answer.into() };
        let mut report = &report[..];
        let mut lines = std::iter::from_fn(|| text(&mut report).ok().flatten());
        let is_unpacked = lines.next().is_some_and(|line| line == "unpack ok");
        let updated = lines.filter_map(|line| Some(line.strip_prefix("ok ")?.to_owned()));
        updated.filter(|_| is_unpacked).collect()
    }

    fn has_bands(&self) -> bool {
        self.has("side-band-64k")
    }
}

fn text(input: &mut impl Read) -> io::Result<Option<String>> {
    let line = packet::line(input)?.map(String::from_utf8).transpose();
    line.map_err(|_| malformed("a line is not UTF-8"))
}

fn id(digits: &str) -> io::Result<Id> {
    packet::id(digits.as_bytes()).ok_or_else(|| malformed("an id is neither SHA-1 nor SHA-256"))
}

/// A server that keeps refs as files could take any other name for another ref's.
fn is_ref(name: &str) -> bool {
    name.starts_with("refs/")
        && name.len() <= 4096
        && !name.contains(|it: char| it.is_ascii_control() || it == '\\')
        && name.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
}
