//! The search for a session's `never` programs. It reads the user's folders, which can hang.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use vaultsudo_common::action::Target;
use vaultsudo_common::disk::Disk;
use vaultsudo_common::kernel::lsm::kind::RUN;
use vaultsudo_common::mounts::Mount;
use vaultsudo_common::{Action, Bytes, Verdict};
use vaultsudo_hooks::Entry;
use vaultsudo_policy::{Outline, Policy};

use super::bounds::{client, client_mounts};
use super::{Shared, key, replace, rules, stamp};
use crate::daemon::Daemon;
use crate::sessions::Live;
use crate::view::View;

const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A project's own rules can name programs, and must not take the wall down by their number.
const PROGRAMS: usize = 4096;
const ENVIRONMENT_BYTES: u64 = 2 << 20;

/// One search at a time for each user, so that one which hangs leaves them their other surveys.
static TURNS: Mutex<BTreeMap<u32, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());

/// Searches if that is due. A search that has begun enters what it finds even if nobody waits.
pub async fn enter(daemon: &Daemon, live: &Live, lsm: &Shared) -> Result<()> {
    let (freshness, session) = (live.ward.programs.clone(), key(live));
    let mut turn = None;
    // The rules can change, or another search finish, while this one waits for its turn.
    let (stamp, outline) = loop {
        let stamp = stamp(daemon, live);
        if freshness.holds_for(stamp) {
            return Ok(());
        }
        let rules = rules(daemon, live).inspect_err(|_| freshness.set(stamp, true))?;
        let outline = Outline::of(&rules, &live.dossier.places);
        if outline.barring.is_empty() {
            freshness.set(stamp, false);
            return replace(&mut lsm.lock().unwrap(), session, &[RUN], &[]);
        }
        if turn.is_some() {
            break (stamp, outline);
        }
        let turns = TURNS.lock().unwrap().entry(live.dossier.user.uid).or_default().clone();
        turn = Some(turns.lock_owned().await);
    };

    let (mounts, places, lsm) = (client_mounts(live)?, live.dossier.places.clone(), lsm.clone());
    let environment = client(live)?.inspect("environ", File::open).ok();
    let search = move |view: &View| {
        let _turn = turn;
        let folders = search_path(environment).into_iter().chain(outline.program_folders);
        let policy = view.compile(&outline.barring, &places);
        let found = policy.map(|policy| barred(view, &policy, folders, &mounts));
        let mut lsm = lsm.lock().unwrap();
        let entered = match lsm.is_attached(session) {
            true => found.and_then(|found| replace(&mut lsm, session, &[RUN], &found)),
            false => Ok(()),
        };
        freshness.set(stamp, true);
        entered
    };
    live.survey(search).await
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
