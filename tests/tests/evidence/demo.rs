//! `vaultsudo demo`, on a machine whose own daemon, policy and files it must leave alone.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use vaultsudo_tests::{Host, ROOT, Signal, Tree, wait_until};

/// All that the demo could leave behind or change.
#[derive(Debug, PartialEq)]
struct Traces {
    trees: [Tree; 6],
    mounts: String,
    cgroups: Vec<PathBuf>,
    processes: usize,
}

impl Traces {
    fn of(host: &Host) -> Self {
        let folders = ["/tmp", "/dev/shm", "/home", "/root", "/run", "/srv/vaultsudo"];
        Self {
            trees: folders.map(|folder| Tree::exact(Path::new(folder))),
            mounts: fs::read_to_string("/proc/thread-self/mountinfo").unwrap(),
            cgroups: host.cgroups(),
            processes: host.processes().len(),
        }
    }
}

#[test]
fn the_demo_plays_through_and_leaves_the_machine_as_it_was() {
    let host = Host::new().with_policy("[[rule]]\nname='no'\nverdict='never'\nrun=['cat']\n");
    let before = Traces::of(&host);
    let told = host.cli(&["demo"]).succeeds();
    assert_eq!(Traces::of(&host), before);
    assert_eq!(told.stderr, "");
    assert!(told.stdout.lines().all(|line| line.chars().count() <= 80), "{}", told.stdout);
    assert_eq!(told.stdout.lines().filter(|it| it.trim_start().starts_with('✓')).count(), 10);
    // The product's own words, and not the story's.
    told.mentions("outside-workspace").mentions("not done").mentions("git-history");
}

#[test]
fn it_waits_for_the_person_and_clears_up_however_it_is_stopped() {
    let host = Host::new();
    let mut before = Traces::of(&host);
    for signal in [Signal::INT, Signal::KILL] {
        let demo = host.command(&["vaultsudo", "demo"]).user(ROOT).on_terminal().start();
        demo.prints("Press Enter to begin").send("\n");
        demo.prints("Press Enter to go on").send("\n");
        demo.prints("Press Enter to approve it");
        assert!(host.pending().is_empty() && Traces::of(&host) != before);
        if signal == Signal::INT {
            demo.send("\x03");
        } else {
            demo.signal(signal);
        }
        assert_eq!(demo.finish().status.signal(), Some(signal.as_raw()));
        if signal == Signal::KILL {
            wait_until("its processes to end", || host.processes().len() == before.processes);
            // The daemon may stop before it has seen the session end, and leave its empty cgroup.
            before.cgroups = host.cgroups();
        }
        assert_eq!(Traces::of(&host), before);
    }
}

#[test]
fn it_says_what_it_needs_and_fails_if_nothing_is_enforced() {
    let host = Host::new();
    host.bare("vaultsudo demo").exits(1).mentions("sudo /srv/bin/vaultsudo demo");
    let rootless = ["setpriv", "--bounding-set=-sys_admin", "vaultsudo", "demo"];
    host.command(&rootless).user(ROOT).start().exits(1).mentions("privileged container");

    // In /tmp, which the demo covers with its own.
    fs::create_dir("/tmp/copy").unwrap();
    // By a child, or another test's fork could hold the copy open for writing as it starts.
    host.command(&["cp", "/srv/bin/vaultsudo", "/tmp/copy"]).user(ROOT).start().succeeds();
    let demo = || host.command(&["/tmp/copy/vaultsudo", "demo"]).user(ROOT).start().exits(1);
    demo().mentions("needs /tmp/copy/vaultsudo-run");

    let install = |name: &str, script: &str| {
        let path = Path::new("/tmp/copy").join(name);
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    };
    for name in ["vaultsudo-launcher", "vaultsudo-supervisor", "vaultsudo-gateway"] {
        install(name, "exit 1");
    }
    install("vaultsudo-run", "shift 4; exec \"$@\"");
    install("vaultsudod", "echo no eBPF here >&2; exit 1");
    demo().mentions("Linux 6.1").mentions("no eBPF here");
    install("vaultsudod", "exec /srv/bin/vaultsudod \"$@\"");
    assert!(!demo().mentions("step 2").mentions("was not held").stdout.contains("3/6"));
}
