//! pgbench's select-only load: direct, through PgBouncer, and through the gateway.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::contender::{BARE, CONTENDERS, Contender, vaultsudo};
use super::report::{median, outcomes};
use super::stage::{Medium, Stage};
use crate::command::{Run, wait_for};
use crate::daemon::Daemon;

const DIRECT: u16 = 5432;
const POOLED: u16 = 6432;
const POLICY: &str = "rule = [{ name = 'bench', verdict = 'allow', connect = ['localhost:5432'] }]";
const POOL: &str = "[databases]\npostgres = host=127.0.0.1 port=5432 user=bench\n[pgbouncer]\n\
    listen_addr = 127.0.0.1\nlisten_port = 6432\nunix_socket_dir =\nauth_type = any\n";

/// Starts a daemon of its own, which allows the connection.
pub fn measure(stage: &Stage, servers: &Path, rounds: u32) -> Result<()> {
    let folder = stage.scratch("sql")?;
    // The checkout may be closed to the stage's user.
    Command::new("cp").arg("-a").arg(servers).arg(folder.join("servers")).run()?;
    fs::write(folder.join("pool.ini"), POOL)?;
    fs::create_dir_all(stage.root.0.join("policy.d"))?;
    fs::write(stage.root.0.join("policy.d/sql.toml"), POLICY)?;
    let _daemon = stage.daemon()?;

    let bare = CONTENDERS.iter().find(|it| it.name == BARE).expect("it is listed");
    let command = |contender: &Contender, line: &str| -> Result<Command> {
        let mut command = stage.under(contender, Medium::Tmpfs)?;
        let line = line.replace("{sql}", &folder.to_string_lossy());
        command.args(line.split(' ')).env("PGHOST", "127.0.0.1").env("PGUSER", "bench");
        command.env("PGDATABASE", "postgres").env("PGSSLMODE", "disable");
        Ok(command)
    };
    let serve = |line: &str, port: u16| -> Result<Daemon> {
        let server = Daemon(command(bare, line)?.stderr(Stdio::null()).spawn()?);
        wait_for("a database", || Ok(TcpStream::connect(("127.0.0.1", port)).ok()))?;
        Ok(server)
    };
    command(bare, "{sql}/servers/postgres/initdb --no-sync -U bench {sql}/data")?.read()?;
    let _server = serve("{sql}/servers/postgres/postgres -F -D {sql}/data -k {sql}", DIRECT)?;
    let fill = "{sql}/servers/postgres/pgbench --initialize --quiet";
    wait_for("pgbench's tables", || Ok(command(bare, fill)?.read().ok()))?;
    let _pool = serve("{sql}/servers/usr/sbin/pgbouncer {sql}/pool.ini", POOLED)?;

    println!("\n| pgbench -S, transactions a second | direct | PgBouncer | vaultsudo |");
    println!("|---|---|---|---|");
    let mut ratios = Vec::new();
    for mode in ["simple", "prepared"] {
        let mut rates = [(); 3].map(|()| Vec::new());
        for _ in 0..rounds {
            let ways = [(bare, DIRECT), (bare, POOLED), (vaultsudo(), DIRECT)];
            for ((contender, port), rates) in ways.into_iter().zip(&mut rates) {
                let line =
                    format!("{{sql}}/servers/postgres/pgbench -nS -c4 -T2 -M{mode} -p{port}");
                rates.push(rate(&command(contender, &line)?.read()?)?);
            }
        }
        let [direct, pooled, own] = rates.map(median);
        println!("| {mode} | {direct:.0} | {pooled:.0} | {own:.0} |");
        ratios.push(pooled / own);
    }
    outcomes(&[("pgbench, times PgBouncer's time", 1.0, ratios.into_iter().reduce(f64::max))]);
    Ok(())
}

fn rate(printed: &str) -> Result<f64> {
    let rate = printed.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
    rate.with_context(|| format!("pgbench gave no rate in {printed:?}"))
}
