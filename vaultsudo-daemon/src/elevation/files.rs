//! The files that a command names. Any part of any word may be a path, so each is looked up, with
//! the user's own rights. Whatever the agent could change and this cannot vouch for is an error.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use rustix::io::Errno;
use vaultsudo_common::action::Number;
use vaultsudo_common::disk::{Disk, without_climbs};
use vaultsudo_common::elevation::{Found, Named};
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::text::printable_line;
use vaultsudo_common::{Bytes, Digest, Verdict};
use vaultsudo_policy::Policy;

use crate::sessions::Dossier;
use crate::view::View;
use crate::{limits, sys};

/// What stands round a path in an option, a list or a line of shell.
const SEPARATORS: &[u8] = b"=,:@;&|<>()'\"` \t\n";
/// The kernel's `MAXSYMLINKS`.
const LINKS: usize = 40;
const STEPS: usize = 100_000;
const HASHED_BYTES: u64 = 1 << 30;
const SHOWN_BYTES: usize = 128 << 10;
const KNOWN_PROGRAMS: usize = 256;
const OVERLAYFS_SUPER_MAGIC: u64 = 0x794c_7630;

/// The hashes of programs that no session can write, by inode and time of last change.
static PROGRAMS: Mutex<BTreeMap<(u64, u64, i64, i64), Digest>> = Mutex::new(BTreeMap::new());

pub struct Files<'a> {
    view: &'a View,
    policy: &'a Policy,
    dossier: &'a Dossier,
    zones: Vec<Bytes>,
    /// Free of symlinks.
    pub cwd: PathBuf,
    /// Every path that was looked at, whether or not anything is there.
    pub held: BTreeSet<PathBuf>,
    pub named: BTreeMap<PathBuf, Found>,
    /// The lines of each file that is to be shown, unless it is binary or there is no room.
    texts: BTreeMap<PathBuf, Option<String>>,
    steps: usize,
    hashed: u64,
}

impl<'a> Files<'a> {
    pub fn new(
        view: &'a View,
        policy: &'a Policy,
        dossier: &'a Dossier,
        cwd: &Path,
    ) -> Result<Self> {
        let (held, named, texts) = Default::default();
        let zones = policy.zones().into_iter().chain(SCRATCH.map(Bytes::from)).collect();
        let mut files = Self {
            view,
            policy,
            dossier,
            zones,
            cwd: "/".into(),
            held,
            named,
            texts,
            steps: 0,
            hashed: 0,
        };
        let found = files.walk(cwd)?.filter(|(_, found)| found.is_dir());
        let found = found.filter(|(path, _)| !policy.cursor(path).is_hidden());
        files.cwd =
            found.context("that folder does not exist outside the session. Change to another.")?.0;
        Ok(files)
    }

    /// Whether the session may write here unasked. A rule with wildcards has no mount of its own.
    pub fn is_in_zone(&self, path: &Path) -> bool {
        self.zones.iter().any(|zone| path.starts_with(zone.as_path()))
            || self.policy.cursor(path).write(false).verdict == Verdict::Allow
    }

    /// Outside the zones a grant can let a session write whatever its user owns. Root owns the
    /// system too, so only its home counts.
    fn is_agents(&self, path: &Path, found: &Metadata) -> bool {
        let is_personal = found.uid() != 0 || path.starts_with(self.dossier.session.home.as_path());
        self.is_in_zone(path) || found.uid() == self.dossier.user.uid && is_personal
    }

    /// Where the program is, and the hash of its content.
    pub fn program(&mut self, called: &Path) -> Result<(PathBuf, Digest)> {
        let found = self.walk(called)?.filter(|(_, file)| file.is_file());
        let found = found.filter(|(path, _)| !self.policy.cursor(path).is_hidden());
        let (path, file) =
            found.with_context(|| format!("{}: command not found", Bytes::from(called)))?;
        ensure!(file.mode() & 0o111 != 0, "{} is not executable", Bytes::from(called));
        self.note(&path, &file)?;
        if let Some(Found::File(content)) = self.named.get(&path) {
            return Ok((path, *content));
        }
        let stamp = (file.dev(), file.ino(), file.ctime(), file.ctime_nsec());
        let known = PROGRAMS.lock().unwrap().get(&stamp).copied();
        let hash = || Digest::of_all(self.view.open(&path)?.take(HASHED_BYTES));
        let content = known.map_or_else(hash, Ok).context("cannot read the program")?;
        let mut programs = PROGRAMS.lock().unwrap();
        if programs.len() >= KNOWN_PROGRAMS {
            programs.clear();
        }
        programs.insert(stamp, content);
        Ok((path, content))
    }

    /// `in_flags` unless the program is known to take no path after a short option.
    pub fn name_all<'w>(
        &mut self,
        words: impl Iterator<Item = &'w Bytes>,
        in_flags: bool,
    ) -> Result<()> {
        let home = self.dossier.session.home.as_path();
        for part in words.flat_map(|word| parts(&word.0, in_flags)).collect::<BTreeSet<_>>() {
            let path = Path::new(OsStr::from_bytes(part));
            let in_home =
                part.starts_with(b"~").then(|| home.join(PathBuf::from_iter(path.iter().skip(1))));
            for path in [path].into_iter().chain(in_home.as_deref()) {
                self.name(path)?;
                if path.components().any(|step| step == Component::ParentDir) {
                    // Node and Go take `missing/../file` by its spelling.
                    self.name(&without_climbs(&self.cwd.join(path)))?;
                }
            }
        }
        Ok(())
    }

    /// Takes note of what is at this path, and gives its real one if anything is.
    pub fn name(&mut self, path: &Path) -> Result<Option<PathBuf>> {
        let Some((path, found)) = self.walk(path)? else { return Ok(None) };
        self.note(&path, &found).map(|()| Some(path))
    }

    /// Resolves a path a step at a time, so that each step can be held.
    fn walk(&mut self, path: &Path) -> Result<Option<(PathBuf, Metadata)>> {
        let steps = |path: &Path| -> Vec<OsString> { path.iter().rev().map(Into::into).collect() };
        let (mut here, mut rest, mut links) = (self.cwd.clone(), steps(path), 0);
        while let Some(step) = rest.pop() {
            self.steps += 1;
            ensure!(
                self.steps <= STEPS,
                "the command's words have over {STEPS} parts. Shorten it."
            );
            if step == "." || step == ".." {
                here = here.parent().filter(|_| step == "..").unwrap_or(&here).to_owned();
                continue;
            }
            let next = here.join(step);
            // The sibling has a /proc of its own, in which these lead back to the files.
            if next == Path::new("/proc") {
                let leads_out = rest.iter().any(|it| it == "cwd" || it == "root" || it == "..");
                ensure!(
                    !leads_out,
                    "{} leads through /proc. Name the file itself.",
                    Bytes::from(path)
                );
                return Ok(None);
            }
            if next.file_name().is_some_and(|name| name.len() > 255) {
                return Ok(None);
            }
            self.held.insert(next.clone());
            let Err(error) = self.view.metadata(&next) else {
                here = next;
                continue;
            };
            match Errno::from_io_error(&error) {
                Some(Errno::LOOP) if links < LINKS => {
                    let target = self.view.link(&next).context("a symlink has just changed")?;
                    if self.is_agents(&next, &self.view.metadata(&here)?) {
                        self.named.insert(next, Found::Symlink(target.as_path().into()));
                    }
                    links += 1;
                    rest.extend(steps(&target));
                }
                Some(Errno::NOENT | Errno::NOTDIR) => return Ok(None),
                Some(Errno::ACCESS) if self.shuts_the_agent_out(&here, &next)? => return Ok(None),
                _ => {
                    bail!("cannot look at {}, which the command names: {error}", Bytes::from(next))
                }
            }
        }
        let found = self.view.metadata(&here)?;
        Ok(Some((here, found)))
    }

    /// Root passes through a folder that its owner has shut, and a session can open it again.
    fn shuts_the_agent_out(&self, folder: &Path, next: &Path) -> io::Result<bool> {
        Ok(self.view.metadata(folder)?.uid() != self.dossier.user.uid
            && !self.zones.iter().any(|zone| zone.as_path().starts_with(next)))
    }

    fn note(&mut self, path: &Path, found: &Metadata) -> Result<()> {
        // The agent can list its own requests, so nothing that is hidden from it goes into one.
        let is_hidden = self.policy.cursor(path).is_hidden()
            || self.dossier.heritage.disguises.iter().any(|it| it.path.as_path() == path);
        if is_hidden || !self.is_agents(path, found) || self.named.contains_key(path) {
            return Ok(());
        }
        let name = Bytes::from(path);
        ensure!(
            !found.file_type().is_fifo(),
            "{name} is a pipe, so nobody can be shown what it holds. Use a file."
        );
        let is_writable = found.uid() == self.dossier.user.uid || found.mode() & 0o022 != 0;
        let is = match found.is_file().then(|| self.view.open(path)) {
            Some(Ok(file)) => Found::File(self.read(path, file, is_writable)?),
            Some(Err(error)) if is_writable => bail!("cannot read {name}, to show it: {error}"),
            _ => Found::Inode(Number(found.ino())),
        };
        self.named.insert(path.into(), is);
        Ok(())
    }

    fn read(&mut self, path: &Path, file: std::fs::File, is_writable: bool) -> Result<Digest> {
        let name = Bytes::from(path);
        // A descriptor that is open for writing needs no further call that could be refused.
        match is_writable.then(|| sys::lease(&file)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                bail!("{name} is open for writing, so it may not stay as shown. Close it first.")
            }
            Some(Err(error)) => bail!("cannot tell whether {name} is being written: {error}"),
            _ => {}
        }
        // There a mapping belongs to the file beneath, which the lease does not cover.
        if is_writable
            && rustix::fs::fstatfs(&file)?.f_type as u64 == OVERLAYFS_SUPER_MAGIC
            && self.is_in_zone(path)
        {
            bail!(
                "{name} is on overlayfs, which cannot say that it will stay as shown. Copy it to \
                 another file system, such as /dev/shm, and name that."
            );
        }
        self.hashed = self.hashed.saturating_add(file.metadata()?.len());
        ensure!(self.hashed <= HASHED_BYTES, "the files that the command names are over 1 GiB");
        let mut start = Vec::new();
        let room = SHOWN_BYTES.saturating_sub(self.texts.values().flatten().map(String::len).sum());
        (&file).take(room as u64 + 1).read_to_end(&mut start)?;
        let content = Digest::of_all(start.as_slice().chain((&file).take(HASHED_BYTES)))?;
        if self.is_in_zone(path) {
            let line = |line: &str| format!("+{}\n", printable_line(line));
            let text =
                str::from_utf8(&start).ok().filter(|it| it.len() <= room && !it.contains('\0'));
            self.texts
                .insert(path.into(), text.map(|it| it.split_terminator('\n').map(line).collect()));
        }
        Ok(content)
    }

    pub fn named(&self) -> Vec<Named> {
        let named =
            |(path, is): (&PathBuf, &Found)| Named { path: path.as_path().into(), is: is.clone() };
        self.named.iter().map(named).collect()
    }

    /// As a diff that adds each file. Safe to print.
    pub fn shown(&self) -> Option<String> {
        let one = |(path, text): (&PathBuf, &Option<String>)| {
            let text = text.as_deref().unwrap_or("[not shown, as it is binary or large]\n");
            format!("+++ {}\n{text}", Bytes::from(path.as_path()))
        };
        (!self.texts.is_empty()).then(|| self.texts.iter().map(one).collect())
    }
}

/// What may be a path in a word: all of it, an option's value, or an item of a list.
fn parts(word: &[u8], in_flags: bool) -> Vec<&[u8]> {
    let mut parts: Vec<&[u8]> = word.split(|byte| SEPARATORS.contains(byte)).collect();
    // A value runs to the end of the word, and may have any separator in it.
    let marks = word.iter().enumerate().rev().take(limits::PATH_BYTES);
    parts.extend(marks.filter(|&(_, byte)| b"=@:".contains(byte)).map(|(at, _)| &word[at + 1..]));
    // `file://` is followed by a relative path as often as by a third slash.
    parts.extend(parts.clone().into_iter().filter_map(|part| part.strip_prefix(b"//")));
    parts.push(word);
    // In `-xfNAME`, any letter may be the one that takes a value.
    if in_flags && let [b'-', letters @ ..] = word {
        let flags = letters.iter().take(8).take_while(|byte| byte.is_ascii_alphanumeric()).count();
        parts.extend((1..=flags).map(|at| &letters[at..]));
    }
    parts.retain(|part| !part.is_empty());
    parts
}
