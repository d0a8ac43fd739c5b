//! Where the command line of `psql` or `mysql` says that its statements go.

use std::net::IpAddr;
use std::path::Path;

use vaultsudo_common::disk::{Disk, optional};

use super::Situation;

/// These take the place of `--host` or `--socket`.
const STEERING: [&str; 3] = ["PGHOSTADDR", "PGSERVICE", "MYSQL_UNIX_PORT"];
const OPTION_FILES: [&str; 3] = ["--defaults-file", "--defaults-extra-file", "--login-path"];
const SYSTEM_OPTIONS: [&str; 2] = ["/etc/my.cnf", "/etc/mysql/my.cnf"];
const HOSTS_BYTES: usize = 1 << 20;

/// The gateway sees every server but one in the session, which may be a tunnel, and one at a socket
/// that it does not know for a database's.
pub(super) fn is_judged(it: &Situation<impl Disk>) -> bool {
    let is_steered = STEERING.iter().any(|name| it.variable(name).is_some());
    let (is_plain, port) = match it.reading.tool() {
        "psql" => {
            let hosts = it.values("--host").into_iter().map(String::from);
            // An abstract socket.
            if hosts.chain(it.variable("PGHOST")).any(|host| host.contains('@')) {
                return false;
            }
            let commands = it.values("--command");
            let operands = it.reading.operands.iter().map(String::as_str);
            // A script or a meta-command can connect elsewhere, and a database's name can hold a host.
            let is_plain = !commands.is_empty()
                && it.values("--file").is_empty()
                && !commands.iter().any(|it| it.starts_with('\\'))
                && !operands.chain(it.values("--dbname")).any(|it| it.contains(['=', ':']));
            (is_plain, it.variable("PGPORT").or(Some("5432".into())))
        }
        "mysql" => {
            let is_known = |path: &&str| {
                let real = it.disk.resolve(&it.cwd.join(path));
                real.is_ok_and(|real| it.policy.database_at(&real).is_some())
            };
            if is_steered
                || !it.values("--socket").iter().all(is_known)
                || OPTION_FILES.iter().any(|name| !it.values(name).is_empty())
                || it.has_line(&it.home.join(".my.cnf"), |line| line.contains("socket"))
                || SYSTEM_OPTIONS.iter().any(|file| it.has_line(Path::new(file), names_odd_socket))
            {
                return false;
            }
            // An option file may give the port.
            (true, None)
        }
        _ => return false,
    };
    let is_plain = is_plain && !is_steered;
    if is_plain && matches!(it.values("--host")[..], [host] if is_beyond_loopback(host, it.disk)) {
        return true;
    }
    let port =
        it.values("--port").last().copied().or(port.as_deref()).and_then(|it| it.parse().ok());
    let own = (it.listeners)();
    !own.has_port(port.filter(|_| is_plain))
        && !own.sockets.iter().any(|path| it.policy.database_at(path).is_some())
}

fn names_odd_socket(line: &str) -> bool {
    line.trim_start().starts_with("socket")
        && !["mysql", "mariadb"].iter().any(|it| line.contains(it))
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
