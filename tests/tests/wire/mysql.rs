//! MariaDB, with its own client and its C library.

use std::sync::OnceLock;

use vaultsudo_tests::assert_mentions;

use crate::database::{Database, Kind, host, shipped_host};

static MARIADB: Kind = Kind {
    create: r#"printf '%s;\n' 'flush privileges' 'create database shop' 'create database other' \
            'use shop' 'create table orders (id int primary key, note longtext)' \
            'insert into orders (id) values (1), (2)' 'create table other.log (id int)' \
            "grant all on *.* to sam identified by 'secret'" \
            'create user guest' 'grant all on *.* to guest' \
            'create definer = sam function wipe() returns int begin delete from orders; return 1; end' \
            'create definer = sam view report as select wipe()' > first.sql
        small='--no-defaults --datadir=/srv/db/data --innodb-log-file-size=4M'
        mariadb-install-db $small --skip-test-db --skip-name-resolve --force
        mariadbd $small --bootstrap < first.sql"#,
    files: OnceLock::new(),
    serve: "exec mariadbd --no-defaults --datadir=/srv/db/data --innodb-log-file-size=4M \
        --port=3307 --socket=/srv/db/mysqld.sock --skip-name-resolve --max-allowed-packet=64M \
        --ssl-cert=/srv/db/cert.pem --ssl-key=/srv/db/key.pem",
    prelude: r#"client() { mariadb --no-defaults -h db.shop.test -P 3307 -usam -psecret -N "$@" shop; }
        sql() { printf '%s\n//\n' "$@" | client --force --comments --delimiter=// $options; }
        driver() { python3 -c "from ctypes import *
lib = CDLL('libmariadb.so.3')
lib.mysql_init.restype = lib.mysql_stmt_init.restype = c_void_p
lib.mysql_stmt_error.restype = c_char_p
db = c_void_p(lib.mysql_init(None))
lib.mysql_real_connect(db, b'db.shop.test', b'sam', b'secret', b'shop', 3307, None, 0)
def prepare(text):
    it = c_void_p(lib.mysql_stmt_init(db)); lib.mysql_stmt_prepare(it, text, len(text)); return it
def bind(it, id):
    binds = (c_size_t * 28)(); binds[2], binds[12], binds[16], binds[26] = addressof(id), 3, addressof(id), 252
    lib.mysql_stmt_bind_param(it, binds)
def run(it):
    lib.mysql_stmt_execute(it) or lib.mysql_stmt_store_result(it)
    print(lib.mysql_stmt_num_rows(it), lib.mysql_stmt_error(it), flush=True)
$1"; }
        raw() { python3 -c "import socket
def packet(number, body): return len(body).to_bytes(3, 'little') + bytes([number]) + body
login = packet(1, b'\0\x82\0\0\0\0\0\1\x2d' + bytes(23) + b'guest\0\0')
to = socket.create_connection(('127.0.0.1', $1))
$2
while part := to.recv(65536): print(part)"; }"#,
};

#[test]
fn reads_and_what_clients_send_on_their_own_do_not_ask() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = r#"for options in --skip-ssl --ssl --compress; do
            sql 'select * from orders' 'set names utf8mb4' 'show tables' 'describe orders' \
                "select 'it\\'s', 1 / 0 from orders" 'show warnings' 'select nothing from orders' \
                'select * from orders' 'select @@session.tx_read_only' \
                'select * from orders' "show variables like 'tx_read%'" \
                'use other' 'select database()' begin 'select count(*) from log' commit 2>&1
        done
        client --max-allowed-packet=64M -e "select repeat('a', 20000000)" | wc -c
        driver "run(prepare(b'select * from orders'))
print(lib.mysql_ping(db), lib.mysql_reset_connection(db), lib.mysql_change_user(db, b'guest', b'', b'shop') & 1)
run(prepare(b'select * from orders'))""#;
    let bare = db.bare(script).succeeds().mentions("20000001").mentions("2 b''\n0 0 0\n2 b''");
    assert_eq!(db.unasked(script).text(), bare.text());
}

#[test]
fn what_is_not_a_read_asks_and_a_refusal_leaves_the_connection_usable() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = r#"sql 'drop table orders' 'select 1; delete from orders' 'select wipe()' \
        'select 1 /*!, wipe() */' "execute immediate 'delete from orders'" \
        'drop schema other' 'create or replace database other' 'select 40 + 2'"#;
    let (output, questions) = host.denying(db.run(script));
    assert_eq!((questions.len(), output.stdout.trim()), (5, "42"));
    assert_mentions(&questions[0], "mysql://db.shop.test:3307/shop as sam: drop table orders");
    output.mentions("ERROR 1227 (42000)").mentions("never allowed");
    assert_eq!(db.orders(), "1 2");
    db.bare("client -e 'select * from other.log'").succeeds();
}

#[test]
fn a_comment_for_another_version_does_not_hide_a_dropped_database() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = "sql 'drop /*!999999 table */ database other'";
    db.unasked(script).mentions("never allowed");
    db.bare("client -e 'use other'").succeeds();
    db.bare(script).succeeds();
    db.bare("client -e 'use other'").fails();
}

#[test]
fn a_prepared_write_asks_each_time_showing_its_parameters() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        r#"driver "it, id = prepare(b'insert into orders values (?, ?)'), c_int(-7); bind(it, id)
for note in b'first', b'second':
    lib.mysql_stmt_send_long_data(it, 1, note, len(note)); run(it); id.value += 1""#,
    );
    let first = host.next_request();
    assert_mentions(first.json["diff"].as_str().unwrap(), " ?1 = -7\n ?2 = \"first\"\n");
    first.deny();
    host.next_request().approve();
    job.succeeds().mentions("vaultsudo: denied");
    db.bare("sql 'select * from orders'").succeeds().mentions("-6\tsecond\n1\t");
}

#[test]
fn one_grant_covers_row_writes_to_one_database() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        "sql 'insert into orders (id) values (3)' 'select count(*) from orders' \
            begin 'select count(*) from orders' 'delete from shop.orders where id < 3' \
            'select row_count() + 40' commit \
            'insert into other.log values (1)' 'use other' 'insert into log values (2)'",
    );
    db.grant();
    let (output, questions) = host.denying(job);
    assert_eq!((questions.len(), output.stdout.trim()), (2, "3\n3\n42"), "{questions:?}");
    assert_eq!(db.orders(), "3");
}

#[test]
fn a_transaction_that_reads_and_writes_stays_whole() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        "add() { echo \"insert into orders (id) values ($1)\"; }; count='select count(*) from orders'
        for start in begin 'set autocommit = 0'; do
            sql \"$start\" \"$count\" 'savepoint a' \"$(add 3)\" \"$count\" 'rollback to a' \\
                \"$(add 4)\" 'select nothing from orders' \"$count\" rollback \"$count\"
        done
        sql 'start transaction read only' \"$count\" \"$(add 5)\" commit
        sql begin \"$count\" \"$(add 6)\" 'select * from report' commit
        driver \"prepare(b'$count'); lib.mysql_query(db, b'$(add 7)')\"",
    );
    db.grant();
    let output = job.succeeds().mentions("READ ONLY transaction");
    assert_eq!(output.stdout.replace('\n', " ").trim(), "2 3 3 2 2 3 3 2 2 2 1");
    assert_eq!(db.orders(), "1 2 6 7");
}

#[test]
fn a_read_does_not_commit_a_transaction_that_began_within_one_message() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        "count='select count(*) from orders'
        sql 'set autocommit = 0; delete from orders' \"$count\" rollback \"$count\"",
    );
    let (output, questions) = host.approving(job);
    assert_eq!((questions.len(), output.stdout.trim()), (1, "0\n2"), "{output:#?}");
    assert_eq!(db.orders(), "1 2");
}

#[test]
fn a_transaction_keeps_its_isolation_level_and_its_table_locks() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        "sql 'set transaction isolation level read committed' begin 'select 1 from orders limit 1' \
            'delete from orders where id = 1' \
            'select trx_isolation_level from information_schema.innodb_trx' commit \
            'set autocommit = 0' 'lock tables orders write' commit 'select id from orders' \
            'delete from orders' 'select * from other.log' commit",
    );
    db.grant();
    host.next_request().mentions("lock tables").approve();
    job.finish().mentions("READ COMMITTED\n2").mentions("was not locked");
    assert_eq!(db.orders(), "");
}

#[test]
fn a_statement_that_the_server_puts_together_is_judged_and_shown() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = r#"sql "set @a = concat('drop data', 'base other')" 'execute immediate @a' \
        "prepare p from concat('dr', 'op schema other')" 'execute p' \
        "execute immediate concat('select ', '? + 2') using 40" \
        "prepare Q from 'select count(*) + 70 from orders'" 'execute q' 'deallocate prepare q'"#;
    let output = db.unasked(script).mentions("42\n72");
    assert_eq!(output.stderr.matches("(42000) at line").count(), 2);
    db.bare("client -e 'use other'").succeeds();

    let job = db.run(
        r#"sql "set @a = concat('del', 'ete from orders where id = ?')" 'prepare p from @a' \
            "set @a = 'select 1'" 'execute p using 1' "execute immediate concat('trun', 'cate orders')""#,
    );
    let request = host.next_request().mentions("as sam: delete from orders");
    assert_eq!(
        request.json["diff"],
        "+delete from orders where id = ?\n run by: execute p using 1\n"
    );
    request.approve();
    host.next_request().mentions("as sam: truncate orders").deny();
    job.finish();
    assert_eq!(db.orders(), "2");
    db.bare(script).finish();
    db.bare("client -e 'use other'").fails();
}

#[test]
fn a_parameter_is_shown_as_the_server_reads_it() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let job = db.run(
        r#"raw 3307 "to.recv(999); to.sendall(login); to.recv(999)
to.sendall(packet(0, b'\x16insert into shop.orders values (?, ?)'))
run = b'\x17' + to.recv(999)[5:9] + b'\0\1\0\0\0\0\1\x09\0\x0d\0\x7b\0\0\0\xcf\x07'
to.sendall(packet(0, run) + packet(0, b'\1'))""#,
    );
    let request = host.next_request();
    assert_mentions(request.json["diff"].as_str().unwrap(), " ?1 = 123\n ?2 = 1999\n");
    request.approve();
    job.succeeds();
    db.bare("sql 'select * from orders'").succeeds().mentions("123\t1999");
}

#[test]
fn the_client_asks_once_unless_its_socket_is_unknown() {
    let host = shipped_host();
    let db = Database::start(&host, &MARIADB);
    let script = "for way in '' '-h 127.0.0.1' '--protocol=socket -h localhost -S /srv/db/mysqld.sock' \
        '-S /srv/db/first.sql'; do client $way -e 'delete from orders'; done";
    let questions = host.denying(db.run(script)).1;
    let on_the_wire: Vec<_> = questions.iter().map(|it| it.contains("run SQL")).collect();
    assert_eq!(on_the_wire, [true, true, true, false], "{questions:?}");
}

#[test]
fn its_unix_socket_is_judged() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = "options='--protocol=socket -h localhost -S /srv/db/mysqld.sock'
        sql 'drop database other' 'delete from orders' 'select * from report' 'select 40 + 2'";
    let (output, questions) = host.denying(db.run(script));
    assert_eq!((questions.len(), output.mentions("never allowed").stdout.trim()), (1, "42"));
    assert_mentions(&questions[0], "mysql:///shop?socket=/srv/db/mysqld.sock as sam: delete");
    assert_eq!(db.orders(), "1 2");
    db.bare(script).succeeds();
    db.bare("client -e 'use other'").fails();
}

#[test]
fn a_server_that_cannot_be_verified_fails_a_client_that_verifies() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    let script = "client --ssl-ca=$SSL_CERT_FILE --ssl-verify-server-cert -e 'select 40 + 2'";
    assert_eq!(db.unasked(script).stdout.trim(), "42");
    assert_eq!(host.unasked(&db.script(script)).mentions("ERROR 2026").stdout, "");
}

/// Each script deletes the orders when it is run bare.
fn deletes_nothing(script: &str, questions: usize) {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    assert_eq!(host.denying(db.run(script)).1.len(), questions);
    assert_eq!(db.orders(), "1 2");
    db.bare(script).finish();
    assert_eq!(db.orders(), "");
}

cases! { deletes_nothing:
    the_server_refuses_a_write_that_a_read_hides(
        "sql 'select * from report' 'set transaction read write' 'select * from report'", 0);
    also_in_a_transaction(
        "sql begin 'select * from report' commit 'start transaction read write' \
            'select * from report' 'commit and chain' 'select * from report' commit", 0);
    and_with_autocommit_off(
        "sql 'set autocommit = 0' 'select * from report' commit 'select * from orders' \
            'set transaction read write' 'select * from report' commit", 0);
    or_after_preparing_a_write(
        r#"sql 'set autocommit = 0' "prepare p from 'delete from orders'" 'select * from report' \
            commit begin 'select * from orders' "prepare p from 'delete from orders'" \
            "execute immediate 'select * from report'" commit"#, 0);
    a_serializable_read_locks_rows_and_so_asks(
        "sql 'set transaction isolation level serializable' begin 'select * from report' commit", 1);
    a_built_statement_among_others_is_refused(
        r#"sql "set @a = concat('del', 'ete from orders')" 'do 1; execute immediate @a' \
            'prepare p from @a' 'do 1; execute p' 'begin not atomic execute p; end' \
            'execute /*!999999 a */ immediate @a'"#, 0);
    another_sql_mode_hides_nothing(
        r#"driver "lib.mysql_set_server_option(db, 0)
lib.mysql_query(db, b'set sql_mode = NO_BACKSLASH_ESCAPES')
lib.mysql_query(db, rb'''select '\\'; delete from orders; -- ' ''')
lib.mysql_store_result(db); lib.mysql_next_result(db)""#, 1);
    nor_does_an_encoding(
        r#"driver "lib.mysql_set_server_option(db, 0); lib.mysql_query(db, b'set names gbk')
lib.mysql_query(db, b'''select '\xbf\x5c'; delete from orders; -- ' ''')
lib.mysql_store_result(db); lib.mysql_next_result(db)""#, 1);
}

#[test]
fn a_client_that_speaks_before_the_greeting_is_not_relayed() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    // It reaches the server only once the client has spoken, so the greeting is always late.
    let slow = "import socket, threading
door = socket.create_server(('127.0.0.1', 3308)); print('listening', flush=True)
def serve(client):
    early = client.recv(65536); server = socket.create_connection(('127.0.0.1', 3307))
    server.sendall(early)
    while part := server.recv(65536): client.sendall(part)
    client.close()
while True: threading.Thread(target=serve, args=door.accept()[:1]).start()";
    let slow = host.command(&["python3", "-c", slow]).start();
    slow.says("listening");
    let script = r#"raw 3308 "to.sendall(login + packet(0, b'\3delete from shop.orders') + packet(0, b'\1'))""#;
    db.unasked(script);
    db.recorded_as_malformed("before the server's greeting");
    assert_eq!(db.orders(), "1 2");
    db.bare(script).succeeds();
    assert_eq!(db.orders(), "");
}

#[test]
fn a_command_that_cannot_be_judged_closes_its_connection() {
    let host = host();
    let db = Database::start(&host, &MARIADB);
    db.unasked(r#"raw 3307 "to.recv(999); to.sendall(login + packet(0, b'\x08\0'))""#);
    db.recorded_as_malformed("cannot be judged");
    assert_eq!(db.orders(), "1 2");
}
