//! What a session's rules come to in the kernel: its zones, its sockets and its `never` programs.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use vaultsudo_common::action::Target;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::kernel::lsm::kind::{RUN, SOCKET, ZONE};
use vaultsudo_common::mounts::{self, Mount};
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::SCRATCH;
use vaultsudo_common::{Action, Bytes, Verdict};
use vaultsudo_hooks::Entry;
use vaultsudo_policy::{Outline, Policy};

use crate::daemon::Daemon;
use crate::folders;
use crate::process::Process;
use crate::sessions::Live;
use crate::view::View;

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A project's own rules can name programs, and must not take the wall down by their number.
const PROGRAMS: usize = 4096;
const ENVIRONMENT_BYTES: u64 = 2 << 20;

pub struct Bounds {
    pub entries: HashSet<Entry>,
    pub bars_programs: bool,
}

impl Bounds {
    /// The entries that follow the rules.
    pub const KINDS: [u32; 3] = [ZONE, SOCKET, RUN];

    /// The host's file systems are listed only at the launch. The session's copies of their mounts
    /// keep the device numbers from passing to a file system of its own.
    pub async fn survey(
        daemon: &Daemon,
        live: &Live,
        rules: Vec<Rule>,
        launch: bool,
    ) -> Result<Self> {
        let (theirs, places) = (client_mounts(live)?, live.dossier.places.clone());
        let ours = mounts::read("/proc/self/mountinfo")?;
        let mut outline = Outline::of(&rules, &places);
        outline.files.extend(SCRATCH.map(|folder| Path::new(folder).join("").into()));

        let mut entries = HashSet::new();
        for (kind, starts) in [(ZONE, &outline.files), (SOCKET, &outline.sockets)] {
            entries.extend(starts.iter().flat_map(|start| Entry::beneath(kind, &theirs, &start.0)));
        }
        let names = outline.abstract_sockets.iter();
        entries.extend(names.map(|start| Entry::abstract_sockets(SOCKET, &start.0)));
        // A service's own folders may be behind a symlink, as /var/run is.
        let run = daemon.layout.run();
        let real = |path: PathBuf| anyhow::Ok(run.canonicalize()?.join(path.strip_prefix(run)?));
        let ledger = Bytes::from(real(live.dossier.ledger(&daemon.layout))?.join(""));
        entries.extend(Entry::beneath(ZONE, &ours, &ledger.0));
        for socket in [daemon.layout.socket(), folders::warden_socket(&daemon.layout)] {
            entries.extend(Entry::file(SOCKET, &ours, &real(socket)?));
        }
        if launch {
            entries.extend(Entry::hosts(&theirs));
        }

        let bars_programs = !outline.barring.is_empty();
        if bars_programs {
            let environment = client(live)?.inspect("environ", File::open).ok();
            let search = move |view: &View| {
                let policy = view.compile(&outline.barring, &places)?;
                let folders = search_path(environment).into_iter().chain(outline.program_folders);
                Ok(barred(view, &policy, folders, &theirs))
            };
            entries.extend(live.survey(search).await?);
        }
        Ok(Self { entries, bars_programs })
    }
}

fn client(live: &Live) -> Result<Process> {
    Process::find(live.dossier.client).context("vaultsudo-run has ended")
}

/// The supervisor's view of the host.
pub fn client_mounts(live: &Live) -> Result<Vec<Mount>> {
    Ok(mounts::parse(&client(live)?.inspect("mountinfo", fs::read)?))
}

fn search_path(environment: Option<File>) -> Vec<PathBuf> {
    let mut text = Vec::new();
    let _ = environment.map(|file| file.take(ENVIRONMENT_BYTES).read_to_end(&mut text));
    let own = text.split(|&byte| byte == 0).filter_map(|it| it.strip_prefix(b"PATH="));
    let lists = [USUAL_PATH.as_bytes()].into_iter().chain(own).map(OsStr::from_bytes);
    lists.flat_map(std::env::split_paths).filter(|folder| folder.is_absolute()).collect()
}

fn barred(
    view: &View,
    policy: &Policy,
    folders: impl Iterator<Item = PathBuf>,
    mounts: &[Mount],
) -> Vec<Entry> {
    let folders: BTreeSet<_> = folders.filter_map(|folder| view.resolve(&folder).ok()).collect();
    let candidates = folders.iter().flat_map(|folder| {
        let names = view.names(folder).into_iter().flatten();
        names.filter(|name| policy.watches_program(&name.0)).map(|name| folder.join(name.as_path()))
    });
    let entry = |candidate: PathBuf| {
        // Only by its real name, and only with no other: `reboot` is `systemctl` too.
        let real = view.resolve(&candidate).ok()?;
        let file = view.metadata(&real).ok().filter(|file| file.is_file() && file.nlink() == 1)?;
        let path = Bytes::from(real.as_path());
        let program = Target { path: path.clone(), folder: None, object: None };
        let run = Action::Run {
            program,
            names: Vec::new(),
            argv: vec![path],
            cwd: "/".into(),
            rider: None,
        };
        (policy.judge(&run).verdict == Verdict::Never).then_some(())?;
        Entry::program(mounts, &real, file.ino(), file.size())
    };
    candidates.filter_map(entry).take(PROGRAMS).collect()
}
