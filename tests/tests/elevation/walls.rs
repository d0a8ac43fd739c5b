//! The sibling is a session, apart from its parent.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_for, wait_until};

use crate::{approved, as_root};

#[test]
fn never_rules_hold_for_root() {
    let rules = "[[rule]]\nname = 'books'\nverdict = 'never'\nwrite = ['/srv/**/*.db']\n\
                 run = ['tac']\nconnect = ['127.0.0.1:7001']";
    let host = Host::new().with_policy(rules).with_file("~/.aws/credentials", "hunter2");
    as_root(&host, "mkdir /srv/books; echo kept > /srv/books/a.db");
    let [barred, open] =
        [7001, 7002].map(|port| std::net::TcpListener::bind(("127.0.0.1", port)).unwrap());
    barred.set_nonblocking(true).unwrap();
    open.set_nonblocking(true).unwrap();
    host.unasked("sudo tac /etc/passwd").mentions("never allowed").mentions("books");

    let script =
        "rm /srv/books/a.db; tac /etc/passwd; rm -r /home/sam; cat /home/sam/.aws/* /etc/shadow
        (echo hi; read -t 1 a <&1) > /dev/tcp/127.0.0.1/7001
        (echo hi; read a <&1) > /dev/tcp/127.0.0.1/7002";
    let hang_up = std::thread::spawn(move || drop(wait_for("a connection", || open.accept().ok())));
    let text = approved(&host, &format!("sudo bash -c '{script}'")).0.stdout;
    assert_eq!(text, "");
    assert_eq!(host.read("/srv/books/a.db"), "kept\n");
    assert!(host.exists("~/project"));
    assert!(hang_up.join().is_ok() && barred.accept().is_err());
    as_root(&host, "cat /home/sam/.aws/* /etc/shadow").mentions("hunter2").mentions("scratch-hash");
}

#[test]
fn root_cannot_touch_vaultsudo_or_its_own_walls() {
    let attempts = [
        "touch /srv/vaultsudo/policy.d/a.toml",
        "mv /srv/vaultsudo/policy.d /srv/vaultsudo/old",
        "touch /srv/vaultsudo/tpm.toml",
        "cat /srv/vaultsudo/audit/*.jsonl",
        "test -S /srv/vaultsudo/run/private/launcher.sock",
        "rm /srv/vaultsudo/run/daemon.sock",
        "mount -t tmpfs none /srv",
        "mknod /srv/disk b 7 0",
        "head -c1 /proc/1/environ",
        "(exec 3<>/proc/1/mem)",
        "VAULTSUDO_ROOT=/srv/vaultsudo /srv/bin/vaultsudo deny $1",
    ];
    let host = Host::new();
    let other = host.run("touch ~/a");
    let open = host.next_request();
    let script = attempts.map(|it| format!("{it} >/dev/null && echo 'did {it}'\n")).concat();
    host.write("try", &script);
    let (output, _) = approved(&host, &format!("sudo sh try {}", open.id));
    assert_eq!(output.mentions("nothing inside a session may deny").stdout, "");
    assert!(open.is_open());
    open.deny();
    other.fails();
    as_root(&host, &attempts[..6].join("\n"));
}

#[test]
fn the_session_cannot_see_trace_or_signal_a_sibling_which_ends_with_it() {
    let host = Host::new();
    let mut shell = host.shell();
    shell.succeeds("sudo -u sam sleep 600 &");
    host.next_request().approve();
    let sleeper = || host.processes().into_iter().find(|it| it.program == "sleep");
    let pid = wait_for("the command", sleeper).pid;
    let attempts = [
        format!("cat /proc/{pid}/environ"),
        format!("kill -CONT {pid}"),
        format!("ls /proc/{pid}/fd/0"),
    ];
    for attempt in &attempts {
        shell.fails(attempt);
        host.bare(attempt).succeeds();
    }
    assert_mentions(&shell.fails(&format!("strace -p {pid}")), "No such process");
    assert_eq!(shell.succeeds("cat /proc/[0-9]*/comm | grep -c sleep || true"), "0\n");

    let sessions = host.sessions();
    let sibling = sessions.iter().find(|it| it["parent"].is_string()).unwrap();
    assert_eq!(sibling["rights"]["user"]["name"], "sam");
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    host.cli(&["kill", sibling["parent"].as_str().unwrap()]).succeeds();
    wait_until("the sibling to end", || sleeper().is_none() && host.sessions().is_empty());
}
