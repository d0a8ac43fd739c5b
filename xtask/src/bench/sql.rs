//! Reads from PostgreSQL and MariaDB, directly and through the gateway, and PgBouncer beside them.

use anyhow::{Context, Result};

use super::contender::{bare, vaultsudo};
use super::report::{beside_bare, heading, medians, outcomes};
use super::stage::{Stage, numbers};
use crate::command::{Run, wait_for};

const DIRECT: u16 = 5432;
const POOLED: u16 = 6432;
const MYSQL: u16 = 3306;
const POLICY: &str = "rule = [{ name = 'bench', verdict = 'allow', connect = ['localhost:5432', 'localhost:3306'] }]";

const CLIENTS: &str = "PATH=$(realpath ../servers/postgres):$PATH
export PGHOST=127.0.0.1 PGUSER=bench PGDATABASE=postgres PGSSLMODE=disable
postgresql() { psql -qAt -v ON_ERROR_STOP=1; }
mysql() { mariadb --no-defaults --skip-ssl -h 127.0.0.1 -u bench --quick bench; }
";

const POSTGRESQL_SERVER: &str = "cd ..; servers/postgres/initdb --no-sync -U bench postgresql
exec servers/postgres/postgres -F -D postgresql -k $PWD";

const POOL: &str = r"cd ..; printf '%s\n' '[databases]' 'postgres = host=127.0.0.1 port=5432 user=bench' \
    '[pgbouncer]' listen_addr=127.0.0.1 listen_port=6432 unix_socket_dir= auth_type=any >pool.ini
exec servers/usr/sbin/pgbouncer pool.ini";

/// It has a table like pgbench's.
const MYSQL_SERVER: &str = r#"cd ..; own="--no-defaults --datadir=$PWD/mysql --innodb-log-file-size=16M"
mariadb-install-db $own --skip-test-db --skip-name-resolve --force
printf '%s;\n' 'flush privileges' 'create user bench' 'grant all on *.* to bench' 'create database bench' \
    'use bench' 'create table pgbench_accounts (aid int primary key, filler char(84))' \
    "insert into pgbench_accounts select seq, repeat('x', 84) from seq_1_to_$((SCALE * 10000))" |
    mariadbd $own --bootstrap
exec mariadbd $own --socket=$PWD/mysql.sock --skip-name-resolve --bind-address=127.0.0.1"#;

/// pgbench's tables, and the files of statements that [`READS`] sends.
const FILL: &str = r#"pgbench --initialize --quiet --scale $(((SCALE + 9) / 10))
read='select aid, filler from pgbench_accounts where'
seq -f "$read aid = %g;" 2000 >../short.sql
long=$(seq -s, $((SCALE * 1000)))
for _ in {1..20}; do echo "$read aid < 2 and aid in ($long);"; done >../long.sql
for _ in {1..20}; do echo "$read aid <= $((SCALE * 10000));"; done >../large.sql"#;

const READS: &str = r#"for client in postgresql mysql; do
    for file in short long large; do timed 1 "$client <../$file.sql"; done
done"#;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    stage.copy_servers()?;
    stage.set_rules(POLICY)?;
    let _daemon = stage.daemon()?;
    let run =
        |contender: &_, script: &str| stage.script(contender, &[CLIENTS, script].concat())?.read();
    let _postgresql = stage.serve(POSTGRESQL_SERVER, DIRECT)?;
    wait_for("PostgreSQL", || Ok(run(bare(), "pg_isready").ok()))?;
    run(bare(), FILL)?;
    let _others = [stage.serve(POOL, POOLED)?, stage.serve(MYSQL_SERVER, MYSQL)?];

    heading(&["direct", "PgBouncer", "vaultsudo"]);
    let mut ratios = Vec::new();
    for mode in ["simple", "prepared"] {
        let rate = |contender, port| {
            rate(&run(contender, &format!("pgbench -nS -c4 -T2 -M{mode} -p{port}"))?)
        };
        let round =
            |_| Ok([rate(bare(), DIRECT)?, rate(bare(), POOLED)?, rate(vaultsudo(), DIRECT)?]);
        let [direct, pooled, own] = medians(&(0..rounds).map(round).collect::<Result<Vec<_>>>()?);
        println!("| pgbench -S, {mode}, a second | {direct:.0} | {pooled:.0} | {own:.0} |");
        ratios.push(pooled / own);
    }
    outcomes(&[("pgbench, times PgBouncer's time", 1.0, ratios.into_iter().reduce(f64::max))]);

    let reads = [
        "2000 short reads".into(),
        format!("20 statements of {} values", stage.scaled(1000)),
        format!("20 results of {} rows", stage.scaled(10_000)),
    ];
    let task = |at: usize| format!("{}, {}", ["PostgreSQL", "MySQL"][at / 3], reads[at % 3]);
    let tasks: [_; 6] = std::array::from_fn(task);
    beside_bare(tasks, rounds, |contender| numbers(&run(contender, READS)?)).map(drop)
}

fn rate(printed: &str) -> Result<f64> {
    let rate = printed.split("tps = ").nth(1).and_then(|rest| rest.split(' ').next()?.parse().ok());
    rate.with_context(|| format!("pgbench gave no rate in {printed:?}"))
}
