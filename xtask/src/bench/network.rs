//! curl against nginx over TLS, directly and through each contender's proxy.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::mount::mount_bind;

use super::contender::{BARE, Contender, ONLINE, VAULTSUDO, bare};
use super::report::{Notes, heading, medians};
use super::stage::{Stage, numbers};
use crate::command::{Run, on_path, wait_for};
use crate::daemon::Daemon;
use crate::servers;

/// Reserved for documentation, and on the loopback device of the benchmark's own network.
pub const ADDRESS: &str = "203.0.113.1";
const HOSTS: [&str; 4] = ["passed.test", "inspected.test", "brokered.test", "git.test"];
const POLICY: &str = r#"rule = [
    { name = "sites", verdict = "allow", connect = ["*.test:443"] },
    { name = "uploads", verdict = "allow", http = ["PUT inspected.test", "PUT brokered.test"] },
]"#;
const KEY: &str = "bench_0123456789abcdefghij";

/// The download is text, which the broker searches for its secret. An upload of over 32 MiB asks.
const FILES: &str = r#"cd ../../site; echo small >small
head -c $((SCALE * 100))MB <(yes "$(cat /usr/include/stdio.h)") >large
head -c $((SCALE < 10 ? SCALE * 3 : 30))MB large >../data/body"#;

/// Prints the microseconds of a request and of a connection, and the megabytes a second down and up.
const JOB: &str = r#"site=https://$1
get() { curl -fksS --http1.1 -H "Authorization: Bearer ${SHOP_KEY:-none}" -H Expect: "$@"; }
idle=$(timed 3 'get $site/small')
requests=$(timed 1 'get "$site/small?[0-3000]"')
connections=$(timed 1 'get -H "Connection: close" "$site/small?[0-100]"')
down=$(timed 1 'get $site/large')
up=$(timed 1 'get -T ../body "$site/upload?[1-10]"')
echo $(((requests - idle) / 3000)) $(((connections - idle) / 100)) \
    $((SCALE * 100000000 / (down - idle))) $((10 * $(wc -c <../body) / (up - idle)))"#;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let site = Site::serve(
        stage,
        &format!(
            r#"location /upload {{ dav_methods PUT; }}
            set $seen "$host $http_authorization";
            if ($seen ~ "^brokered.test (?!Bearer {KEY})") {{ return 401; }}"#
        ),
    )?;
    stage.set_rules(POLICY)?;
    let _daemon = stage.daemon()?;
    let store = format!("printf {KEY} | vaultsudo secret add SHOP_KEY --to brokered.test");
    stage.script(bare(), &format!("{store}; {FILES}"))?.read()?;

    let is_there = |it: &&Contender| !it.is_peer() || on_path(it.program()).is_some();
    let ways = |it: &'static Contender| {
        let hosts = if it.name == VAULTSUDO { &HOSTS[..3] } else { &HOSTS[..1] };
        hosts.iter().map(move |host| (it, *host))
    };
    let rows: Vec<_> = ONLINE.iter().filter(is_there).flat_map(ways).collect();
    let (mut samples, mut notes) = (vec![Vec::new(); rows.len()], Notes::new());
    for _ in 0..rounds {
        for ((contender, host), samples) in rows.iter().zip(&mut samples) {
            let mut job = stage.script(contender, JOB)?;
            job.arg(host).env("SSL_CERT_FILE", &site.authority);
            let figures = job.read().and_then(|it| numbers::<4>(&it));
            samples.push(super::excuse(contender, figures, &mut notes)?);
        }
    }
    heading(&["request µs", "connection µs", "download MB/s", "upload MB/s"]);
    let bare = medians(&samples[0]);
    for ((contender, host), samples) in rows.iter().zip(&samples) {
        let own = medians(samples);
        let cells = [0, 1, 2, 3].map(|i| match contender.name {
            _ if own[i].is_nan() => "failed".into(),
            BARE => format!("{:.0}", own[i]),
            _ => format!("{:.0} ({:.2}×)", own[i], own[i] / bare[i]),
        });
        let how = if *host == HOSTS[0] { String::new() } else { format!(", {host}") };
        println!("| {}{} | {} |", contender.name, how.trim_end_matches(".test"), cells.join(" | "));
    }
    notes.iter().for_each(|(name, note)| println!("\n`{name}` {note}"));
    Ok(())
}

/// nginx with TLS for each of [`HOSTS`]. It serves the user's folder `site`.
pub struct Site {
    pub authority: PathBuf,
    _nginx: Daemon,
}

impl Site {
    /// `directives` go in its `server` block.
    pub fn serve(stage: &Stage, directives: &str) -> Result<Self> {
        let folder = stage.scratch("site")?;
        let (hosts, names) = (HOSTS.join(" "), HOSTS.join(",DNS:"));
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let prepare = format!(
            "ip address add {ADDRESS} dev lo
        echo {ADDRESS} {hosts} | cat /etc/hosts - > hosts
        {new} -subj /CN=authority -keyout authority.key -out authority.pem
        {new} -subj /CN=site -CA authority.pem -CAkey authority.key -keyout key.pem -out site.pem \
            -addext subjectAltName=DNS:{names} -addext basicConstraints=CA:FALSE"
        );
        Command::new("sh").args(["-ec", &prepare]).current_dir(&folder).read()?;
        mount_bind(folder.join("hosts"), "/etc/hosts")?;
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; keepalive_requests 10000; client_max_body_size 0; {} server {{
            listen 443 ssl; ssl_certificate site.pem; ssl_certificate_key key.pem; root .; {directives}
        }} }}",
        temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat()
    );
        fs::write(folder.join("nginx.conf"), config)?;
        let mut nginx = Command::new(servers::folder()?.join("usr/sbin/nginx"));
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&folder).stdin(Stdio::null());
        let mut nginx = Daemon(nginx.spawn().context("cannot start nginx")?);
        wait_for("nginx", || {
            anyhow::ensure!(nginx.0.try_wait()?.is_none(), "nginx did not start");
            Ok(TcpStream::connect((ADDRESS, 443)).ok())
        })?;
        Ok(Self { authority: folder.join("authority.pem"), _nginx: nginx })
    }
}
