//! curl against nginx over TLS, directly and through each contender's proxy.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::mount::mount_bind;

use super::contender::{BARE, Contender, ONLINE};
use super::report::{Notes, median};
use super::stage::{Medium, Stage, numbers};
use crate::command::{Run, on_path};
use crate::daemon::Daemon;

/// Reserved for documentation, and on the loopback device of the benchmark's own network.
pub const ADDRESS: &str = "203.0.113.1";
const POLICY: &str = r#"rule = [
    { name = "sites", verdict = "allow", connect = ["passed.test:443", "inspected.test:443"] },
    { name = "inspect", verdict = "ask", http = ["POST inspected.test"] },
]"#;

/// Prints the microseconds of a request and of a connection, and the megabytes a second of a download.
const JOB: &str = r#"set -e
took() { start=$(date +%s%N); curl -fksS --http1.1 "$@" >/dev/null; echo $(($(date +%s%N) - start)); }
idle=$(took "https://$1/small")
requests=$(took "https://$1/small?[0-3000]")
connections=$(took -H 'Connection: close' "https://$1/small?[0-300]")
bulk=$(took "https://$1/large")
echo $(((requests - idle) / 3000000)) $(((connections - idle) / 300000)) $((1000000000000 / bulk))"#;

/// Prints the table.
pub fn measure(stage: &Stage, servers: &Path, rounds: u32) -> Result<()> {
    let folder = stage.root.0.with_file_name("network");
    let _nginx = serve(&servers.join("usr/sbin/nginx"), &folder)?;
    fs::create_dir_all(stage.root.0.join("policy.d"))?;
    fs::write(stage.root.0.join("policy.d/network.toml"), POLICY)?;
    let _daemon = stage.daemon()?;

    let is_there = |it: &&Contender| !it.is_peer() || on_path(it.program()).is_some();
    let mut rows: Vec<_> = ONLINE.iter().filter(is_there).map(|it| (it, "passed.test")).collect();
    rows.insert(2, (&ONLINE[1], "inspected.test"));
    let (mut samples, mut notes) = (vec![Vec::new(); rows.len()], Notes::new());
    for _ in 0..rounds {
        for ((contender, host), samples) in rows.iter().zip(&mut samples) {
            let mut job = stage.under(contender, Medium::Tmpfs)?;
            job.env("SSL_CERT_FILE", folder.join("authority.pem"));
            let figures =
                job.args(["sh", "-c", JOB, "sh", host]).read().and_then(|it| numbers(&it));
            samples.push(super::excuse(contender, figures, &mut notes)?);
        }
    }
    println!("\n| | request µs | connection µs | download MB/s |\n|---|---|---|---|");
    let medians = |of: &[[f64; 3]]| [0, 1, 2].map(|i| median(of.iter().map(|it| it[i]).collect()));
    let bare = medians(&samples[0]);
    for ((contender, host), samples) in rows.iter().zip(&samples) {
        let (own, how) =
            (medians(samples), if *host == "inspected.test" { ", inspected" } else { "" });
        let cells = [0, 1, 2].map(|i| match contender.name {
            _ if own[i].is_nan() => "failed".into(),
            BARE => format!("{:.0}", own[i]),
            _ => format!("{:.0} ({:.2}×)", own[i], own[i] / bare[i]),
        });
        println!("| {}{how} | {} |", contender.name, cells.join(" | "));
    }
    notes.iter().for_each(|(name, note)| println!("\n`{name}` {note}"));
    Ok(())
}

fn serve(nginx: &Path, folder: &Path) -> Result<Daemon> {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let prepare = format!(
        "ip address add {ADDRESS} dev lo
        echo {ADDRESS} passed.test inspected.test | cat /etc/hosts - > hosts
        echo small > small; truncate -s 1GB large
        {new} -subj /CN=authority -keyout authority.key -out authority.pem
        {new} -subj /CN=site -CA authority.pem -CAkey authority.key -keyout key.pem -out site.pem \
            -addext subjectAltName=DNS:passed.test,DNS:inspected.test -addext basicConstraints=CA:FALSE"
    );
    fs::create_dir(folder)?;
    Command::new("sh").args(["-ec", &prepare]).current_dir(folder).read()?;
    mount_bind(folder.join("hosts"), "/etc/hosts")?;
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let config = format!(
        "daemon off; master_process off; pid pid; events {{}}
        http {{ access_log off; keepalive_requests 10000; {} server {{
            listen 443 ssl; ssl_certificate site.pem; ssl_certificate_key key.pem; root .;
        }} }}",
        temporary.map(|kind| format!("{kind}_temp_path {kind};")).concat()
    );
    fs::write(folder.join("nginx.conf"), config)?;
    let mut nginx = Command::new(nginx);
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder).stdin(Stdio::null());
    let mut nginx = Daemon(nginx.spawn().context("cannot start nginx")?);
    while TcpStream::connect((ADDRESS, 443)).is_err() {
        anyhow::ensure!(nginx.0.try_wait()?.is_none(), "nginx did not start");
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    Ok(nginx)
}
