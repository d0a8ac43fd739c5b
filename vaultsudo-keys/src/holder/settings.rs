//! The user's settings for `ssh` and `gpg` start programs, outside the session. So none of them may
//! come from a place where the session writes, as when the workspace is a repository of dotfiles.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::{Uid, User};
use vaultsudo_common::disk::{Disk, Local, leads_into};
use vaultsudo_common::glob::name_matches;

use super::Guest;

const FILE_BYTES: usize = 16 << 20;
const MAX_FILES: usize = 256;
const SYSTEM_SSH: &str = "/etc/ssh";
/// The settings that name a program or a library.
const LOADING: [&str; 8] = [
    "proxycommand",
    "match",
    "knownhostscommand",
    "pkcs11provider",
    "securitykeyprovider",
    "pinentry-program",
    "scdaemon-program",
    "agent-program",
];

/// Empty if there is no such file.
pub fn read(guest: &Guest, file: &Path) -> Result<String> {
    check(guest, file)?;
    let text = vaultsudo_common::disk::optional(Local.read(file, FILE_BYTES + 1));
    let text = text.map_err(|error| anyhow::anyhow!("cannot read {}: {error}", file.display()))?;
    let text = text.unwrap_or_default();
    ensure!(text.len() <= FILE_BYTES, "{} is over {FILE_BYTES} bytes", file.display());
    Ok(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').into())
}

/// The text of `ssh`'s settings, with all that they include.
pub fn of_ssh(guest: &Guest) -> Result<String> {
    // `ssh` goes by the account's home, whatever `HOME` says.
    let account = User::from_uid(Uid::current()).ok().flatten();
    let home = account.map_or_else(|| guest.home().into(), |account| account.dir);
    Ok(of(guest, &home.join(".ssh"), "config")? + &of(guest, Path::new(SYSTEM_SSH), "ssh_config")?)
}

/// The text of the settings in `folder/name`, with all that they include.
pub fn of(guest: &Guest, folder: &Path, name: &str) -> Result<String> {
    let (mut files, mut all, mut count) = (vec![folder.join(name)], String::new(), 0);
    while let Some(file) = files.pop() {
        count += 1;
        ensure!(count <= MAX_FILES, "{name} includes over {MAX_FILES} files");
        let text = read(guest, &file)?;
        for line in text.lines() {
            let mut words = words(line);
            let keyword = words.next().unwrap_or_default().to_ascii_lowercase();
            let place = |word: &str| {
                let mut starts = ["~/", "%d/", "$HOME/", "${HOME}/"].into_iter();
                let rest = starts.find_map(|start| word.strip_prefix(start));
                rest.map_or_else(|| folder.join(word), |rest| guest.home().join(rest))
            };
            if keyword == "include" {
                for pattern in words.map(place) {
                    check(guest, &pattern)?;
                    files.extend(expand(&pattern));
                }
            } else if LOADING.contains(&keyword.as_str()) {
                words.filter(|it| it.contains('/')).try_for_each(|it| check(guest, &place(it)))?;
            }
        }
        all += &(text + "\n");
    }
    Ok(all)
}

pub fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|it: char| it.is_whitespace() || "=\"'".contains(it)).filter(|it| !it.is_empty())
}

pub fn check(guest: &Guest, path: &Path) -> Result<()> {
    // A home in `/tmp` is not writable for that.
    let zones = guest.visit.zones.iter().map(|zone| zone.as_path());
    let zones =
        zones.filter(|zone| !(guest.home().starts_with(zone) && path.starts_with(guest.home())));
    ensure!(
        !leads_into(&zones.collect::<Vec<_>>(), path),
        "your keys are not used, since their settings rely on {}, which this session can change. \
         Ask the user to do this step, or to move that file",
        path.display()
    );
    Ok(())
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    pattern.iter().fold(vec![PathBuf::new()], |folders, part| {
        let Some(part) = part.to_str().filter(|part| part.contains(['*', '?', '['])) else {
            return folders.into_iter().map(|folder| folder.join(part)).collect();
        };
        let entries = folders.iter().flat_map(|it| it.read_dir().into_iter().flatten().flatten());
        let entries = entries.filter(|it| name_matches(part, it.file_name().as_encoded_bytes()));
        entries.map(|entry| entry.path()).collect()
    })
}
