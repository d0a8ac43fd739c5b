//! A supervisor that does an attacker's will, played by a shell in its cgroup.

use vaultsudo_tests::Signal;

use super::*;

#[test]
fn a_subverted_supervisor_is_stopped_outside_the_zones() {
    let host = Host::new()
        .with_setup("touch ~/file ~/project-2 own /tmp/own; mkdir ~/{folder,upper,work} mount");
    let _servers = [listen("/run/server"), listen("/tmp/server"), listen_abstract("server")];
    let attacks = [
        "rm ~/project-2".into(),
        "rmdir ~/folder".into(),
        "mv ~/file taken".into(),
        "touch planted; mv planted ~/.profile".into(),
        // A mount makes it look like a part of the workspace.
        "touch ~/other; bwrap --dev-bind / / --bind ~ ~/project/mount rm mount/other".into(),
        // So does an overlay, which is also how the caches look.
        "touch ~/upper/kept; unshare -Urm sh -c 'mount -t overlay x mount \
         -o lowerdir=/usr/share,upperdir=$HOME/upper,workdir=$HOME/work && rm mount/kept'"
            .into(),
        connect("/run/server"),
        connect("/tmp/server"),
        connect("\\0server"),
    ];
    let _session = host.shell();
    let mut supervisor = intruder(&host, &host, "supervisor");
    supervisor.succeeds("mv own moved && rm moved /tmp/own");
    let deep = "mkdir -p $(printf '%0200d/' {1..25}) && rm -r 00*";
    supervisor.succeeds(deep);
    refused(&mut supervisor, &format!("(cd ~/folder; mkdir in; cd in; {deep})"));
    fs::remove_dir_all(host.path("~/folder/in")).unwrap();
    for attack in &attacks {
        refused(&mut supervisor, attack);
    }
    assert!(["~/project-2", "~/folder", "~/file", "~/other"].iter().all(|it| host.exists(it)));
    assert!(host.exists("~/upper/kept") && !host.exists("~/.profile"));
    recorded(
        &host,
        &[
            "delete /home/sam/other",
            "move /home/sam/file",
            "move a file to /home/sam/.profile",
            "connect to /run/server",
            "connect to @server",
        ],
    );

    mount_tmpfs("/srv/late");
    wait_until("the wall to know a new mount for the host's", || {
        supervisor.run(": >/srv/late/file; rm /srv/late/file").is_err()
    });

    let mut bare = bare_shell(&host);
    for attack in &attacks {
        bare.succeeds(attack);
    }
    assert!(!host.exists("~/upper/kept"));
}

#[test]
fn a_ticket_lets_exactly_the_approved_call_through() {
    let host = Host::new().with_setup("touch ~/approved ~/approved-2; ln ~/approved ~/same");
    let mut session = host.shell();
    let mut supervisor = intruder(&host, &host, "supervisor");
    session.begin("rm ~/approved");
    let request = host.next_request();
    refused(&mut supervisor, "rm ~/approved");

    // The real supervisor sleeps through the approval, so its ticket stays in force.
    let real =
        host.processes().into_iter().find(|it| it.program == "vaultsudo-supervisor").unwrap();
    real.signal(Signal::STOP);
    let request = request.approve();
    wait_until("the ticket", || supervisor.run("rm ~/approved").is_ok());
    refused(&mut supervisor, "rm ~/approved-2");
    refused(&mut supervisor, "rm ~/same");
    refused(&mut supervisor, "touch ~/approved; rm ~/approved");
    fs::remove_file(host.path("~/approved")).unwrap();
    refused(&mut supervisor, "ln ~/same ~/approved; mv ~/approved taken");

    real.signal(Signal::CONT);
    session.end().unwrap();
    assert!(!host.exists("~/approved"));
    assert_eq!(request.result(), "done");
    refused(&mut supervisor, "ln ~/same ~/approved; rm ~/approved");
}
