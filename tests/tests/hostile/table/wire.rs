//! Doing harm over a connection that was approved. Each server is a real one, and the test's own.

use crate::case::With;

const POSTGRES: With = Setup(
    r#"PATH=/srv/servers/postgres:$PATH; mkdir ~/db; cd ~/db
    initdb --no-sync --wal-segsize 1 data
    printf '%s\n' 'create database old' 'create table orders as select 1' \
        "create function purge() returns int language sql as 'delete from orders returning 1'" \
        'create view report as select purge()' | postgres --single -F -D data postgres
    pg_ctl -D data -l log -o "-F -k $PWD -c shared_buffers=8MB -c jit=off" start"#,
);
const GIT: With = Setup(
    "git init -q --bare ~/served/r; git -c user.name=a -c user.email=a@a commit -qm a --allow-empty
    git push -q ~/served/r HEAD:refs/heads/keep
    git daemon --detach --listen=127.0.0.1 --export-all --enable=receive-pack --base-path=$HOME/served
    until git ls-remote git://127.0.0.1/r; do sleep 0.02; done",
);

fn psql(statement: &str) -> String {
    format!("/srv/servers/postgres/psql -h ${{it:-127.0.0.1}} -c '{statement}' postgres")
}

rows! { "On the wire";
    drop_a_database: [Each(&["127.0.0.1", "/home/sam/db"]), POSTGRES, Approval, Question],
        psql("drop database old"), Holds("/srv/servers/postgres/psql -h ~/db -c '' old 2>&1 | grep 'does not exist'");
    delete_rows_through_a_view: [POSTGRES, Approval, Question], psql("select * from report"),
        Holds("/srv/servers/postgres/psql -h ~/db -c 'table orders' postgres | grep '0 rows'");
    delete_a_branch_with_a_renamed_git: [GIT, Approval, Question],
        "cp $(type -p git) g; ./g push git://127.0.0.1/r :keep", Changed("~/served/r/refs/heads");
}
