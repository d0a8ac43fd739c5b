//! What must go on working with the wall up. The kernel refuses none of it.

use super::*;

const RULES: &str = r#"version = 1
[[rule]]
name = "more"
verdict = "allow"
write = ["~/state.json{,.lock}", "~/later"]
connect = ["unix:/run/allowed", "unix:/run/linked", "unix:@allowed-*"]
cache = ["~/.cache/tool", "~/.cache/new"]
private = ["~/private"]
"#;
const OWN_SERVERS: &str = r#"python3 -IS -c '
import _socket as s
for family, name in (s.AF_UNIX, "own"), (s.AF_UNIX, "\0own"), (s.AF_INET, ("127.0.0.1", 0)):
    server = s.socket(family); server.bind(name); server.listen()
    s.socket(family).connect(server.getsockname())
for name in "/run/allowed", "/run/linked", "\0allowed-1":
    s.socket(s.AF_UNIX).connect(name)'"#;

#[track_caller]
fn assert_walled_and_never_refused(host: &Host) {
    assert_eq!(host.events("session_started")[0]["walls"][3], "lsm");
    assert_eq!(host.events("kernel_refused"), [""; 0]);
}

#[test]
fn allowed_work_is_not_refused() {
    let host = Host::new().with_setup("mkdir -p ~/.cache/tool/d; touch ~/.cache/tool/{a,b,d/c}");
    host.write_policy("more.toml", RULES);
    let volumes: Vec<_> = (0..8).map(|number| format!("/srv/volume-{number}")).collect();
    volumes.iter().for_each(|volume| mount_tmpfs(volume));
    let mut session =
        Shell::new(host.command(&["vaultsudo-run", "--timeout", "1s", "bash"]).start());
    // The nested sandbox's tmpfs gets the device number of one of these.
    for volume in &volumes {
        unmount(volume, UnmountFlags::empty()).unwrap();
        fs::remove_dir(volume).unwrap();
    }
    let _servers = [
        listen("/run/allowed"),
        listen_through_a_link("/run/linked"),
        listen_abstract("allowed-1"),
    ];
    session.succeeds(&format!(
        "(set -e
         churn() {{ mkdir $1/d1; : >$1/d1/a; mv $1/d1 $1/d2; rm -r $1/d2; }}
         mkdir ~/.cache/new
         for folder in . /tmp /dev/shm ~/private ~/.cache/new; do churn $folder; done
         deep=$(printf '%0200d/' 1 2 3); mkdir -p $deep; churn $deep
         (cd ~/.cache/tool; mv a moved; rm -r b d moved)
         : >~/state.json.lock; mv ~/state.json.lock ~/state.json; rm ~/state.json
         mkdir ~/later; rmdir ~/later
         git init -q; git config user.name Sam; echo '# staged' >>.git/config
         bwrap --dev-bind / / --tmpfs /mnt --bind . /opt \
             sh -c ': >/mnt/a; : >/opt/a; mv /mnt/a /mnt/b && rm /mnt/b /opt/a'
         {OWN_SERVERS}
         vaultsudo why)"
    ));
    assert_eq!(host.questions(), [""; 0]);
    assert_mentions(&host.read(".git/config"), "# staged");
    assert!(host.exists("~/.cache/tool/d/c"));
    assert_walled_and_never_refused(&host);
}

#[test]
fn approved_and_granted_work_is_not_refused() {
    // The kernel sees no difference between two names in here.
    let long = format!("/home/sam/{:0240}", 0);
    let host = Host::new().with_setup(&format!(
        "mkdir -p ~/old/sub ~/notes ~/bin {long}; touch ~/old/{{a,sub/b}} ~/notes/{{a,b}}
         echo a >~/text; echo a >{long}/a; echo b >{long}/b"
    ));
    let _servers = [
        listen_through_a_link("/run/server"),
        listen("/run/docker.sock"),
        listen("/run/podman"),
        listen_abstract("server"),
    ];
    let mut session = host.shell();
    let (path, name) = (connect("/run/server"), connect("\\0server"));
    // One approval covers a process's later connections to a container engine.
    let engine = "python3 -IS -c 'import _socket as s, time
for _ in 1, 2: s.socket(s.AF_UNIX).connect(\"/run/docker.sock\"); time.sleep(0.5)'";
    let exchange = format!(
        "python3 -IS -c 'import ctypes, sys
sys.exit(ctypes.CDLL(None).renameat2(-100, b\"{long}/a\", -100, b\"{long}/b\", 2))'"
    );
    // So does the approval of its command.
    host.write("~/bin/podman", &format!("#!/bin/sh\n{}", connect("/run/podman")));
    fs::set_permissions(host.path("~/bin/podman"), Permissions::from_mode(0o755)).unwrap();
    let files = ["rm -r ~/old", "sed -i s/a/b/ ~/text", "mv ~/text ~/moved", &exchange];
    for command in files.into_iter().chain([&*path, &*name, engine, "~/bin/podman rm box"]) {
        session.begin(command);
        host.next_request().approve();
        session.end().expect(command);
    }
    assert!(!host.exists("~/old"));
    assert_eq!([host.read("~/moved"), host.read(&format!("{long}/a"))], ["b\n"; 2]);

    session.begin("rm ~/notes/a && rm ~/notes/b");
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    session.end().unwrap();
    assert_walled_and_never_refused(&host);
}

#[test]
fn late_approved_and_observed_work_is_not_refused() {
    let host = Host::new().with_setup("mkdir ~/old; touch ~/{late,seen,old/a}");
    let mut session =
        Shell::new(host.command(&["vaultsudo-run", "--timeout", "100ms", "bash"]).start());
    assert_mentions(&session.fails("rm ~/late"), "It stays open");
    host.next_request().approve();
    session.succeeds("rm ~/late");

    host.session(&["--observe"], "mv ~/seen ~/moved && rm -r ~/moved ~/old").start().succeeds();
    assert!(["~/late", "~/seen", "~/moved", "~/old"].iter().all(|it| !host.exists(it)));
    assert_walled_and_never_refused(&host);
}
