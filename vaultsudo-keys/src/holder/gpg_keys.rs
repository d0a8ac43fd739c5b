//! What the user's own `gpg` says of their keys, outside the session.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use vaultsudo_common::Bytes;

use super::{Guest, command, output, settings};
use crate::messages::Files;

/// The options that choose a key and how it signs. Others may hold a passphrase or start a program.
const SHARED_OPTIONS: [&str; 8] = [
    "default-key",
    "local-user",
    "digest-algo",
    "personal-digest-preferences",
    "keyid-format",
    "trust-model",
    "trusted-key",
    "no-emit-version",
];

pub struct SigningKey {
    pub fingerprint: String,
    pub owner: String,
}

/// Starts the user's agent if it is not running.
pub fn agent_socket(guest: &Guest) -> Result<PathBuf> {
    output(tool(guest, "gpgconf")?.args(["--launch", "gpg-agent"]))?;
    let printed = output(tool(guest, "gpgconf")?.args(["--list-dirs", "agent-socket"]))?;
    Ok(Bytes::from(printed.trim_ascii_end()).as_path().into())
}

/// The agent signs any hash with any key, and for a key that logs in that would be a login.
pub fn signing_key(guest: &Guest, grip: &str) -> Result<SigningKey> {
    let options = ["--batch", "--with-colons", "--with-keygrip", "--list-secret-keys"];
    let listed = output(tool(guest, "gpg")?.args(options))?;
    let listed = String::from_utf8_lossy(&listed);
    let (mut uses, mut fingerprint, mut owner, mut found) = ("", "", "", Vec::new());
    let mut primary = Vec::new();
    // The first user id of a key comes after the primary key's grip, and before its subkeys'.
    for line in listed.lines().chain(["sec"]) {
        let fields: Vec<_> = line.split(':').collect();
        let field = |at: usize| fields.get(at).copied().unwrap_or_default();
        if field(0) == "sec" {
            found.extend(primary.drain(..).map(|(uses, fingerprint)| (uses, fingerprint, owner)));
            owner = "";
        }
        match field(0) {
            "sec" | "ssb" => uses = field(11),
            "fpr" => fingerprint = field(9),
            "uid" if owner.is_empty() => owner = field(9),
            "grp" if field(9).eq_ignore_ascii_case(grip) => primary.push((uses, fingerprint)),
            _ => {}
        }
    }
    let &(_, fingerprint, owner) = found.first().context("that GPG key is not among yours")?;
    let for_ssh = settings::read(guest, &guest.home().join(".gnupg/sshcontrol"))?;
    ensure!(
        found.iter().all(|(uses, ..)| uses.contains('s') && !uses.contains('a'))
            && !for_ssh.to_ascii_uppercase().contains(&grip.to_ascii_uppercase()),
        "the GPG key {fingerprint} is not for signing, or can also log in. Ask the user for a \
         subkey that only signs"
    );
    Ok(SigningKey { fingerprint: fingerprint.into(), owner: owner.into() })
}

pub fn send_keyring(guest: &Guest) -> io::Result<()> {
    let files = match keyring(guest) {
        Ok(files) => files,
        Err(error) => return guest.answer(Err::<(), _>(error)),
    };
    let sizes: Files = files.iter().map(|(name, it)| (name.to_string(), it.len() as u64)).collect();
    guest.answer(Ok(sizes))?;
    files.iter().try_for_each(|(_, bytes)| (&guest.client).write_all(bytes))
}

fn keyring(guest: &Guest) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let folder = guest.home().join(".gnupg");
    let export = ["--batch", "--export-options", "export-local-sigs", "--export"];
    let keys = output(tool(guest, "gpg")?.args(export))?;
    let options = settings::read(guest, &folder.join("gpg.conf"))?;
    let is_shared =
        |line: &&str| line.split_whitespace().next().is_some_and(|it| SHARED_OPTIONS.contains(&it));
    let options: Vec<_> = options.lines().filter(is_shared).chain(["no-autostart\n"]).collect();
    let mut files = vec![("pubring.gpg", keys), ("gpg.conf", options.join("\n").into())];
    files.extend(std::fs::read(folder.join("trustdb.gpg")).map(|bytes| ("trustdb.gpg", bytes)));
    Ok(files)
}

fn tool(guest: &Guest, program: &str) -> Result<Command> {
    let folder = guest.home().join(".gnupg");
    for name in ["gpg.conf", "gpg-agent.conf", "common.conf", "scdaemon.conf"] {
        settings::of(guest, &folder, name)?;
    }
    Ok(command(program))
}
