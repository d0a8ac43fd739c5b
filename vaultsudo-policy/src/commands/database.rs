//! Where the command line of `psql` says that its statements go.

use std::net::IpAddr;
use std::path::Path;

use vaultsudo_common::disk::{Disk, optional};
use vaultsudo_common::{Action, Bytes};

use super::intent::of;

/// These take the place of `--host`.
const STEERING: [&str; 2] = ["PGHOSTADDR=", "PGSERVICE="];
const HOSTS_BYTES: usize = 1 << 20;

/// Whether the gateway will judge this command's statements, so that its command line need not be.
/// It does not see a Unix socket, or a tunnel that the session keeps on loopback.
pub fn queries_through_gateway(
    run: &Action,
    env: impl FnOnce() -> Option<Vec<Bytes>>,
    disk: &impl Disk,
) -> bool {
    let [reading] = &of(run)[..] else { return false };
    let values = |name: &str| -> Vec<_> {
        let flags = reading.flags.iter().filter(|flag| flag.name == name);
        flags.map(|flag| flag.value.as_deref().unwrap_or_default()).collect()
    };
    let commands = values("--command");
    // A script or a meta-command can connect elsewhere, and a database's name can hold a host.
    let is_inline = !commands.is_empty()
        && values("--file").is_empty()
        && !commands.iter().any(|it| it.starts_with('\\'));
    let mut names = reading.operands.iter().map(String::as_str).chain(values("--dbname"));
    let steers = |it: &Bytes| STEERING.iter().any(|name| it.0.starts_with(name.as_bytes()));
    reading.named.tool().name == "psql"
        && is_inline
        && !names.any(|it| it.contains(['=', ':']))
        && matches!(values("--host")[..], [host] if is_beyond_loopback(host, disk))
        && env().is_some_and(|all| !all.iter().any(steers))
}

/// The gateway answers for every name but those of `localhost` and `/etc/hosts`.
fn is_beyond_loopback(host: &str, disk: &impl Disk) -> bool {
    if let Ok(address) = host.parse::<IpAddr>().map(|it| it.to_canonical()) {
        return !address.is_loopback() && !address.is_unspecified();
    }
    let host = host.to_ascii_lowercase();
    let is_unlisted = |hosts: Vec<u8>| {
        let mut words = hosts.split(|byte| byte.is_ascii_whitespace() || *byte == b'#');
        hosts.len() < HOSTS_BYTES && !words.any(|it| it.eq_ignore_ascii_case(host.as_bytes()))
    };
    // `127.1` is an address too.
    host.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic))
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        && !host.contains("localhost")
        && optional(disk.read(Path::new("/etc/hosts"), HOSTS_BYTES))
            .is_ok_and(|hosts| hosts.is_none_or(is_unlisted))
}
