//! The keyholder, or under the name of `ssh`, `scp`, `sftp` or `gpg`, that program's stand-in.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::exit;

use vaultsudo_common::text::printable;
use vaultsudo_keys::{holder, stand_in};

/// As `ssh` has it for a failure of its own.
const FAILED: i32 = 255;

fn main() {
    let mut words = std::env::args_os();
    let called = PathBuf::from(words.next().unwrap_or_default());
    let result = match called.file_name().and_then(|name| name.to_str()) {
        Some("ssh") => stand_in::ssh(words.collect()),
        Some(name @ ("scp" | "sftp")) => stand_in::copier(name, words.collect()),
        Some("gpg") => stand_in::gpg(words.collect()),
        _ if stand_in::is_over_gpg() => stand_in::gpg(words.collect()),
        _ => holder::run(),
    };
    exit(result.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "vaultsudo: {}", printable(&format!("{error:#}")));
        FAILED
    }))
}
