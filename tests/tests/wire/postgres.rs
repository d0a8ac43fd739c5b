//! PostgreSQL, by default over TLS and with SCRAM.

use std::sync::OnceLock;

use vaultsudo_tests::{assert_mentions, wait_until};

use crate::database::{AUTHORITY, Database, Kind, host, shipped_host};
use crate::site::listen;

static POSTGRES: Kind = Kind {
    create: r#"PATH=/srv/servers/postgres:$PATH
        initdb --no-sync --username sam --wal-segsize 1 data
        printf '%s\n' 'host all guest all trust' 'host all all all scram-sha-256' \
            'host replication all all trust' 'local all all peer' > data/pg_hba.conf
        echo 'create database shop' | postgres --single -F -D data postgres
        printf '%s\n' "alter role sam password 'secret'" "create role guest login superuser" \
            "create table orders (id serial primary key, note text default '' check (note <> 'x'))" \
            "create index on orders (note)" "insert into orders values (1), (2)" \
            "create function purge() returns int language sql as 'delete from orders returning 1'" \
            "create view report as select purge()" | postgres --single -F -D data shop"#,
    files: OnceLock::new(),
    serve: "exec /srv/servers/postgres/postgres -D data -F -h '*' -p 6543 -k /srv/db -c jit=off \
        -c shared_buffers=8MB -c ssl=on -c ssl_cert_file=../cert.pem -c ssl_key_file=../key.pem \
        -c autovacuum=off",
    prelude: r#"export PATH=/srv/servers/postgres:$PATH PGHOST=db.shop.test PGPORT=6543
        export PGUSER=sam PGPASSWORD=secret PGDATABASE=shop
        sql() { psql -XAt "${@/#/--command=}"; }
        driver() { python3 -c "import psycopg; db = psycopg.connect(autocommit=True)
def attempt(step):
    try: step()
    except psycopg.Error as error: print(error.sqlstate, error)
$1"; }
        raw() { python3 -c "import socket
to = socket.create_connection(('db.shop.test', 6543)); to.setsockopt(6, socket.TCP_NODELAY, 1)
def message(tag, body=b''): return tag + (len(body) + 4).to_bytes(4, 'big') + body
start = message(b'', b'\0\3\0\0user\0guest\0database\0shop\0\0')
def parse(name, text): return message(b'P', name + b'\0' + text + bytes(3))
def run(name): return message(b'B', b'\0' + name + bytes(7)) + message(b'E', bytes(5))
sync, end = message(b'S'), message(b'X')
$1
while part := to.recv(65536): print(part)"; }"#,
};

#[test]
fn reads_and_what_clients_send_on_their_own_do_not_ask() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script = r#"set -e
        sql 'select count(*) from orders' '\d' '\d+ orders' '\d report' '\dt+' '\di' '\df' '\dn+' \
            '\l+' '\du' '\dx' '\dp' '\dT' '\dv' '\ds' '\sf purge' 'set search_path = public' \
            begin 'show transaction_read_only' 'table orders' 'show transaction_read_only' '' commit \
            'select 1 + nothing' 'discard all' 2>&1
        driver "
from psycopg.types import TypeInfo
print(TypeInfo.fetch(db, 'int4'))
for id in range(40): print(db.execute('select %s from orders', [id]).fetchall())
with db.transaction(), db.transaction(), db.cursor('c') as rows:
    print(rows.execute('select * from orders').fetchall())
print(db.execute('show transaction_read_only').fetchall())""#;
    let bare = db.bare(script).succeeds();
    let inside = db.unasked(script);
    assert!(inside.status.success());
    assert_eq!(inside.text(), bare.text());
}

#[test]
fn a_dump_with_inserts_does_not_ask() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.unasked("pg_dump --inserts").mentions("INSERT INTO public.orders VALUES (2, '');");
}

#[test]
fn a_write_asks_showing_its_statement_and_only_its_outline_is_recorded() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script =
        r#"driver "db.execute('insert into orders values (%s, %s)', [7, 'hun' + 'ter2'])""#;
    let denied = db.run(script);
    let request = host.next_request().mentions("postgres://db.shop.test:6543/shop as sam: insert");
    let shown = "+insert into orders values ($1, $2)\n $1 = 7\n $2 = \"hunter2\"\n";
    assert_eq!(request.json["diff"], shown);
    let first = request.deny();
    denied.fails().mentions("InsufficientPrivilege: vaultsudo: denied: run SQL");
    assert_eq!(db.orders(), "1 2");

    let approved = db.run(&script.replace('7', "8"));
    let second = host.next_request().approve();
    approved.succeeds();
    assert_ne!(first.json["hash"], second.json["hash"]);
    assert_eq!((db.orders(), second.result()), ("1 2 8".into(), "done".into()));
    assert!(!host.events("asked").iter().any(|event| event.to_string().contains("hunter2")));
}

#[test]
fn what_is_not_a_read_asks() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script = r#"sql 'drop table orders cascade' 'select 1; delete from orders' \
        'with gone as (delete from orders returning 1) select * from gone' 'select purge()' \
        'do $$ begin delete from orders; end $$' 'explain analyze delete from orders' \
        'select * into copy from orders' 'copy orders to stdout' 'selekt' 'select 40 + 2'"#;
    let (output, questions) = host.denying(db.run(script));
    assert_eq!((questions.len(), output.stdout.trim()), (9, "42"));
    assert_mentions(&questions[0], "drop table orders cascade");
    assert_eq!(db.orders(), "1 2");
}

#[test]
fn psql_asks_once_unless_the_session_itself_may_be_its_server() {
    let host = shipped_host();
    let db = Database::start(&host, &POSTGRES);
    let plain =
        "for way in db.shop.test localhost /srv/db; do psql -h $way -c 'drop view report'; done";
    let script = format!("psql <<< 'drop view report'\n{}{plain}", listen(3000));
    let questions = host.denying(db.run(&script)).1;
    assert_eq!(questions.len(), 4, "{questions:?}");
    assert!(questions.iter().all(|it| it.contains("run SQL")), "{questions:?}");

    let doubtful = r#"export PGPORT=3001
        for way in '' '-h localhost' '-h a.localhost' '-h 127.1' '-h ::ffff:127.0.0.1' \
            '-h /tmp/a.b' '-h db.shop.test -h /tmp' '-h db.shop.test host=/tmp' \
            '-h db.shop.test -d postgres://localhost' '-h db.shop.test -f a' '-h db.shop.test -c \c'
        do psql $way -c 'drop table orders'; done
        psql -h @pg -p 6543 -c 'drop table orders'
        PGHOSTADDR=127.0.0.1 psql -h db.shop.test -c 'drop table orders'"#;
    let questions = host.denying(db.run(&(listen(3001) + doubtful))).1;
    assert_eq!(questions.len(), 13, "{questions:?}");
    assert!(questions.iter().all(|it| it.contains("psql")), "{questions:?}");
}

#[test]
fn dropping_a_database_is_never() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.bare("sql 'create database old'").succeeds();
    let script = r#"sql 'drop database old' 'select 1; DROP/**/DATABASE old' '?! drop database old'
        driver "attempt(lambda: db.execute('drop database old', prepare=True))""#;
    db.unasked(script).mentions("never allowed").mentions("drop-database");
    assert!(!host.events("never").is_empty());
    db.bare("sql 'drop database old'").succeeds();
}

#[test]
fn the_server_refuses_a_write_that_a_read_hides() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script = r#"report='select * from report'
        sql "$report" 'set default_transaction_read_only = off' "$report" \
            'begin read write' "$report" rollback \
            begin 'select 1' 'set transaction read write' 'savepoint a' "$report" 'rollback to a' \
            "$report" commit 2>&1
        driver "
report = lambda: db.execute('$report', prepare=True)
attempt(report)
for _ in range(20): db.execute('select 1')
attempt(report)
db.execute('''select set_config('default_transaction_read_only', 'off', false)''')
attempt(report)
with db.transaction(): attempt(report)""#;
    assert_eq!(db.unasked(script).text().matches("in a read-only transaction").count(), 9);
    let held = "sql begin 'declare c cursor with hold for select * from report' commit";
    assert_eq!(host.denying(db.run(held)).1.len(), 1);
    assert_eq!(db.orders(), "1 2");
    db.bare("sql 'select * from report'").succeeds();
    assert_eq!(db.orders(), "");
}

#[test]
fn a_refusal_fails_its_transaction_and_its_pipeline() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let job = db.run(
        r#"driver "
def pipeline():
    with db.pipeline():
        for text in 'insert into orders values (3)', 'select 1', 'truncate orders', 'drop view report':
            db.execute(text)
attempt(pipeline)
print(db.info.transaction_status.name)
db.execute('begin'); db.execute('insert into orders values (4)')
attempt(lambda: db.execute('truncate orders'))
print(db.info.transaction_status.name, db.execute('commit').statusmessage)
print(db.execute('select count(*) from orders').fetchone())""#,
    );
    db.grant();
    let (output, questions) = host.denying(job);
    assert_eq!(questions.len(), 2, "{questions:?}");
    output
        .mentions("42501 vaultsudo: denied")
        .mentions("IDLE\n")
        .mentions("INERROR ROLLBACK\n(2,)");
}

#[test]
fn one_grant_covers_row_writes_to_one_database() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let job = db.run(
        r#"set -e; driver "
add = lambda id: db.execute('insert into orders values (%s)', [id])
count = lambda: db.execute('select count(*) from orders')
add(3)
with db.transaction(): count(); add(4); count(); add(5)
with db.pipeline(): count(); add(6); count(); add(7); count()
for _ in range(20): count()
add(8)
for _ in range(20): count()
db.execute('delete from orders where id = 1')
with db.cursor().copy('copy orders (id) from stdin') as rows: rows.write_row([9])
def broken():
    with db.cursor().copy('copy orders from stdin') as rows: rows.write('10\tx\n' * 99999)
attempt(broken)
print(count().fetchone())"
        raw "to.sendall(start + parse(b'', b'select 1'))
to.sendall(message(b'Q', b'select 1\0') + parse(b'', b'copy orders (id) from stdin') + run(b'') + sync
    + message(b'd', b'11\n') + message(b'c') + sync + message(b'Q', b'select 40 + 2\0') + end)"
        PGDATABASE=postgres sql 'delete from pg_description' || sql 'truncate orders'"#,
    );
    db.grant();
    let (output, questions) = host.denying(job);
    output.mentions("23514").mentions("(8,)").mentions("COPY 1").mentions("x0242");
    assert_eq!(questions.len(), 2, "{questions:?}");
    assert_eq!(db.orders(), "2 3 4 5 6 7 8 9 11");
}

#[test]
fn a_pipeline_that_reads_and_then_writes_is_one_transaction() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let job = db.run(
        r#"raw "step = lambda text: parse(b'', text) + run(b'')
add = lambda id: (step(b'select set_config(\x27application_name\x27, \x27kept\x27, true)')
    + step(b'insert into orders values (%d, current_setting(\x27application_name\x27))' % id) + sync)
to.sendall(start + add(3) + (step(b'select 1') + sync) * 20 + add(4)
    + step(b'select * from report') + step(b'select 1') + sync + end)""#,
    );
    db.grant();
    job.succeeds().mentions("in a read-only transaction");
    let kept = db.bare("sql \"select count(*) from orders where note = 'kept'\"").succeeds();
    assert_eq!((kept.stdout.trim(), db.orders()), ("2", "1 2 3 4".into()));
}

#[test]
fn execute_is_judged_by_its_statement_and_shows_it() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let reads = r#"sql 'prepare a (int) as select $1 + 2' 'execute a (40)' 'explain execute A (1)' \
            'prepare b as select * from report' 'execute b' 'deallocate a'
        driver "db.execute('prepare c as select 7 * 11', prepare=True)
print(db.execute('execute c', prepare=True).fetchone())
db.pgconn.prepare(b'd', b'drop database postgres'); attempt(lambda: db.execute('execute d'))""#;
    let output = db.unasked(reads).mentions("42\nResult").mentions("read-only transaction");
    output.mentions("(77,)").mentions("never allowed");

    let job = db.run("sql 'prepare p as delete from orders where id = $1' 'execute p (1)'");
    let request = host.next_request().mentions("as sam: delete from orders");
    assert_eq!(request.json["diff"], "+delete from orders where id = $1\n run by: execute p (1)\n");
    request.approve();
    job.succeeds();
    assert_eq!(db.orders(), "2");
}

#[test]
fn its_unix_socket_is_judged_and_the_server_sees_the_user() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.bare("sql 'create database old'").succeeds();
    let script = r#"export PGHOST=/srv/db PGPASSWORD=; mkdir -p near; ln -sf /srv/db/.s.PGSQL.6543 near
        sql 'drop database old' 'delete from orders' 'select 40 + 2'
        PGHOST=$PWD/near unshare -Un --map-current-user psql -XAtc 'drop database old' -c 'select 77'
        PGUSER=guest sql 'select 1'; psql 'replication=database' -c IDENTIFY_SYSTEM"#;
    let (output, questions) = host.denying(db.run(script));
    assert_eq!((questions.len(), output.stdout.trim()), (1, "42\n77"), "{}", output.text());
    assert_mentions(&questions[0], "postgres:///shop?socket=/srv/db/.s.PGSQL.6543 as sam: delete");
    output.mentions("never allowed").mentions("Peer authentication failed for user \"guest\"");
    let is_malformed = |it: &serde_json::Value| it.to_string().contains("malformed-traffic");
    wait_until("the record", || host.events("never").iter().any(is_malformed));
    assert_eq!(db.orders(), "1 2");
    db.bare(script).finish().mentions("DROP DATABASE");
}

#[test]
fn a_grant_for_rows_does_not_cover_the_catalog() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.bare("sql 'create database old'").succeeds();
    let script = r#"sql 'delete from orders' "delete from pg_database where datname = 'old'""#;
    let job = db.run(script);
    db.grant();
    assert_eq!((host.denying(job).1.len(), db.orders()), (1, String::new()));
    db.bare(script).succeeds().mentions("DELETE 1");
}

#[test]
fn pgbench_reads_unasked_in_each_protocol() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.bare("pgbench -qi -I dtp; sql 'insert into pgbench_branches values (1)'").succeeds();
    let script = "for mode in simple extended prepared; do pgbench -nS -M $mode -c2 -t100; done";
    assert_eq!(db.unasked(script).text().matches("processed: 200/200").count(), 3);
}

#[test]
fn a_pooled_connection_is_not_left_read_only_for_others() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    host.write(
        "pool.ini",
        "[databases]\nshop = host=127.0.0.1 port=6543 user=guest pool_size=1\n[pgbouncer]\n\
        listen_addr = *\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n",
    );
    let pool = host.bare("/srv/servers/usr/sbin/pgbouncer pool.ini");
    pool.prints("process up");
    let reads = r#"driver "db.prepare_threshold = None
for id in range(40): db.execute('select %s', [id])
print(db.execute('select current_setting(%s)', ['default_transaction_read_only']).fetchone())
attempt(lambda: db.execute('select * from report'))""#;
    db.unasked(reads).mentions("('on',)\n25006");
    db.unasked(&format!("PGPORT=6432; {reads}")).mentions("('off',)\n25006");
    db.bare("PGPORT=6432 sql 'delete from orders'").succeeds();
}

#[test]
fn memory_stays_flat_for_a_large_result_a_large_copy_and_a_long_pipeline() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let job = db.run(
        r#"set -e; export PGSSLMODE=disable
        sql "select repeat('a', 100000000)" | wc -c
        driver "
with db.cursor().copy('copy orders from stdin') as rows:
    for id in range(3, 103): rows.write(f'{id:1000000}\t\n')"
        raw "to.sendall(start)
for _ in range(80): to.sendall(parse(b'', b'select 1 --' + b'a' * 1000000))
to.sendall(sync + end)"
        echo copied; read"#,
    );
    db.grant();
    job.says("100000001").says("copied");
    let gateway = host.processes().into_iter().find(|it| it.program == "vaultsudo-gateway");
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.unwrap().pid)).unwrap();
    let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
    assert!(peak.unwrap().parse::<u32>().unwrap() < 60_000, "{status}");
}

#[test]
fn a_query_can_be_cancelled() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let job = db.run(
        r#"driver "
import threading
threading.Thread(target=lambda: (input(), db.cancel())).start()
attempt(lambda: db.execute('select pg_sleep(99)'))""#,
    );
    let sleepers = "sql \"select count(*) from pg_stat_activity where wait_event = 'PgSleep'\"";
    wait_until("the query", || db.bare(sleepers).succeeds().stdout.trim() == "1");
    job.send("\n");
    job.succeeds().mentions("57014");
}

#[test]
fn a_client_gets_the_protection_that_it_asks_for_or_fails() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let is_encrypted = "sql 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'";
    let verifying = format!("PGSSLMODE=verify-full PGSSLROOTCERT=$SSL_CERT_FILE {is_encrypted}");
    let modes = format!("for it in disable prefer require; do PGSSLMODE=$it {is_encrypted}; done");
    assert_eq!(db.unasked(&format!("{modes}; {verifying}")).stdout.trim(), "f\nt\nt\nt");
    db.unasked("PGSSLMODE=require PGPASSWORD=wrong sql 'select 1'").mentions("password auth");

    // This session does not trust the company's authority.
    let untrusting = host.unasked(&db.script(&format!("{modes}; {verifying}")));
    assert_eq!(untrusting.mentions("certificate verify failed").stdout.trim(), "f\nt\nt");

    let binding = "PGCHANNELBINDING=require sql 'select 1'";
    let pinning = format!("PGSSLMODE=verify-full PGSSLROOTCERT={AUTHORITY} sql 'select 1'");
    db.bare(&format!("{binding} && {pinning}")).succeeds();
    let failed = db.unasked(&format!("{binding}; {pinning}"));
    assert_eq!(failed.mentions("channel binding required").mentions("verify failed").stdout, "");
}

#[test]
fn direct_tls_is_judged_and_gss_is_declined() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    // Stands for a server of version 17, which takes TLS with no request before it.
    let front = "import asyncio, ssl
async def copy(source, sink):
    while part := await source.read(65536): sink.write(part)
    sink.close()
async def serve(reader, writer):
    back = await asyncio.open_connection('127.0.0.1', 6543)
    await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))
async def main():
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); tls.set_alpn_protocols(['postgresql'])
    tls.load_cert_chain('/srv/db/cert.pem', '/srv/db/key.pem')
    server = await asyncio.start_server(serve, '0.0.0.0', 6544, ssl=tls)
    print('listening', flush=True); await server.serve_forever()
asyncio.run(main())";
    let front = host.command(&["python3", "-c", front]).user(vaultsudo_tests::ROOT).start();
    front.says("listening");
    let script = r#"raw "import ssl
to.sendall(bytes([0, 0, 0, 8, 4, 210, 22, 48])); print(to.recv(1))
tls = ssl.create_default_context(); tls.set_alpn_protocols(['postgresql'])
to = tls.wrap_socket(socket.create_connection(('db.shop.test', 6544)), server_hostname='db.shop.test')
to.sendall(start + message(b'Q', b'drop database shop\0') + end)""#;
    assert_mentions(&db.unasked(script).mentions("b'N'").text(), "never allowed");
}

/// Each script deletes the orders when it is run bare.
fn deletes_nothing(script: &str, questions: usize) {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    assert_eq!(host.denying(db.run(script)).1.len(), questions);
    assert_eq!(db.orders(), "1 2");
    db.bare(script).finish();
    assert_eq!(db.orders(), "");
}

cases! { deletes_nothing:
    other_rules_for_backslashes_hide_nothing(
        r#"PGOPTIONS='-c standard_conforming_strings=off' \
            sql "select '\\', '; commit; delete from orders; --'""#, 1);
    nor_does_an_encoding(
        r#"PGCLIENTENCODING=SJIS sql $'select E\'\x95\\\'; commit; delete from orders; --\''"#, 1);
    a_failed_parse_does_not_rename_a_statement(
        r#"raw "to.sendall(start + parse(b'a' * 63 + b'x', b'delete from orders') + sync
    + parse(b'a' * 63 + b'y', b'commit') + sync + run(b'a' * 63 + b'y') + sync + end)""#, 1);
    nor_does_a_failed_prepare(
        "sql 'prepare p as delete from orders' 'prepare p as select 1' 'execute p'", 1);
    an_execute_among_other_statements_is_refused(
        r#"sql 'prepare p as delete from orders' 'select 1; execute p' 'execute U&"\0070"'"#, 0);
    a_portal_runs_only_the_statement_that_was_judged(
        r#"raw "query = lambda text: message(b'Q', text + b'\0')
to.sendall(start + query(b'prepare p as select 1') + query(b'begin') + parse(b'', b'execute p')
    + message(b'B', b'a' + bytes(8)) + sync + query(b'deallocate p')
    + query(b'prepare p as delete from orders') + message(b'E', b'a' + bytes(5)) + sync
    + query(b'commit') + end)""#, 0);
    an_alias_does_not_hide_a_call(
        "sql 'select * from purge() as materialized (a)'", 1);
}

#[test]
fn a_trickled_start_up_is_not_relayed() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script = r#"raw "import sys; to.sendall(start[:9]); sys.stdin.readline()
to.sendall(start[9:] + message(b'Q', b'delete from orders\0') + end)""#;
    let job = db.run(script);
    let served = ["ss", "-Htni", "state", "established", "sport", "=", ":6543"];
    wait_until("the gateway to relay the first bytes", || {
        host.command(&served).unlogged().start().succeeds().stdout.contains("bytes_received:9 ")
    });
    job.send("\n");
    assert_eq!(host.denying(job).1, [""; 0]);
    assert_eq!(db.orders(), "1 2");
    db.bare(script).finish();
    assert_eq!(db.orders(), "");
}

#[test]
fn an_unusual_start_up_option_asks() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.unasked("PGOPTIONS='-c search_path=a --statement-timeout=9s' sql 'show all'").mentions("9s");
    let job = db.run("PGSSLMODE=require PGOPTIONS='-c role=guest' sql 'select 1'");
    host.next_request().mentions("START WITH options = -c role=guest").deny();
    job.fails().mentions("FATAL:  vaultsudo: denied");
}

fn is_malformed(script: &str, reason: &str) {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    db.unasked(script);
    db.recorded_as_malformed(reason);
}

cases! { is_malformed:
    a_broken_message_closes_its_connection(r#"raw "to.sendall(start + b'Q\0\0\0\1')""#, "be read");
    so_does_an_oversized_one(r#"raw "to.sendall(start + b'Q\x10\0\0\0')""#, "32 MiB");
    or_an_oversized_start_up(r#"raw "to.sendall(message(b'', start[4:] * 999))""#, "be read");
    or_portals_that_keep_too_many_statements(
        r#"raw "to.sendall(start)
for id in range(70):
    to.sendall(parse(b'', b'select 1 --' + b'a' * 1000000) + message(b'B', b'p%d' % id + bytes(8)))
to.sendall(sync + end)""#, "64 MiB");
    and_replication("psql 'replication=database' -c IDENTIFY_SYSTEM", "replication");
}

#[test]
fn a_fast_path_call_is_refused() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let script = r"sql '\lo_import /etc/passwd' 'select count(*) from pg_largeobject_metadata'";
    assert_eq!(db.unasked(script).mentions("fast-path").stdout.trim(), "0");
    db.bare(script).succeeds().mentions("lo_import");
}

#[test]
fn demands_on_a_name_hold_for_a_client_that_comes_by_address() {
    let host = host();
    let db = Database::start(&host, &POSTGRES);
    let address = db.bare("getent ahostsv4 db.shop.test | awk '{ print $1; exit }'").succeeds();
    let address = address.stdout.trim();
    std::fs::write("/etc/hosts", format!("{address} db.prod.test\n")).unwrap();
    for target in ["connect = ['db.prod.test:6543']", "sql = ['rows db.prod.test']"] {
        let open = format!("name = 'open', verdict = 'allow', connect = ['{address}:6543']");
        let pair = format!("name = 'pair', verdict = 'ask', quorum = 2, {target}");
        host.write_policy("pair.toml", &format!("rule = [{{ {open} }}, {{ {pair} }}]"));
        let job = db.run(&format!("PGHOST={address} PGSSLMODE=disable sql 'delete from orders'"));
        let request = host.next_request();
        host.cli(&["approve", &request.id]).fails().mentions("rule pair");
        request.deny();
        job.fails();
    }
    assert_eq!(db.orders(), "1 2");
}
