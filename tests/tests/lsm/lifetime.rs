//! The wall across reloads, crashes and restarts, and what is left of it at the end.

use std::os::fd::AsRawFd;

use vaultsudo_tests::{Dice, Signal, wait_for};

use super::*;
use crate::kills::{self, pins};
use crate::round::{POLICY, Stage, Victim};

const ZONE: &str = "version = 1\n[[rule]]\nname = 'zone'\nverdict = 'allow'\nwrite = ['~/zone']";

fn doctor(host: &Host) -> String {
    let checks = host.cli(&["doctor", "--json"]).finish().list();
    checks.iter().find(|check| check["name"] == "LSM wall").unwrap().to_string()
}

#[test]
fn the_wall_outlasts_the_daemon_and_the_next_one_takes_it_up() {
    let host = Host::new().with_setup("touch ~/kept ~/approved own");
    let mut session = host.shell();
    let mut supervisor = intruder(&host, &host, "supervisor");
    refused(&mut supervisor, "rm ~/kept");
    recorded(&host, &["delete /home/sam/kept"]);

    host.stop_daemon(Signal::KILL);
    session.succeeds("mv own moved && rm moved");
    refused(&mut supervisor, "rm $(yes ~/kept | head -99)");
    assert!(host.exists("~/kept"));

    // The next daemon's trial fails, which only new sessions notice.
    fs::write(host.root().join("run/private/trial"), "").unwrap();
    host.start_daemon();
    assert_mentions(&doctor(&host), "their trial failed");

    // Each of the hundred refusals has a record, or is counted.
    let lost = wait_for("a count of losses", || host.events("kernel_lost").pop());
    let listed = host.events("kernel_refused").len() as u64;
    assert!(listed >= 64, "{listed}");
    assert_eq!(listed + lost["total"].as_u64().unwrap(), 100);

    session.begin("rm ~/approved");
    host.next_request().approve();
    session.end().unwrap();
    refused(&mut supervisor, "rm ~/kept");

    // To a daemon of another version, the pins have another name.
    host.stop_daemon(Signal::TERM);
    let mut folders = fs::read_dir(BPFFS).unwrap().map(|entry| entry.unwrap().path());
    let ours = folders.find(|path| path.is_dir()).unwrap();
    fs::rename(&ours, format!("{}0", ours.display())).unwrap();
    fs::remove_file(host.root().join("run/private/trial")).unwrap();
    host.start_daemon();
    assert_mentions(&doctor(&host), "End that session");

    session.job.close_input();
    wait_until("the session to end", || host.sessions().is_empty());
    assert_eq!(pins(), 2);
    host.stop_daemon(Signal::TERM);
    assert_eq!(pins(), 0);
    assert!(host.cgroups().iter().all(|it| !it.to_string_lossy().contains("vaultsudo-")));
}

#[test]
fn kills_leave_no_pin() {
    let host = Host::new();
    host.write_policy("test.toml", POLICY);
    let plan = [
        (Victim::Daemon, Stage::Launch),
        (Victim::Gateway, Stage::Launch),
        (Victim::Supervisor, Stage::Work),
    ];
    kills::survive(&host, Dice::new(1), &plan);
    assert!(host.events("session_started").iter().all(|it| it["walls"][3] == "lsm"));
    assert_eq!(pins(), 1);
    host.stop_daemon(Signal::TERM);
    assert_eq!(pins(), 0);
}

#[test]
fn a_folder_of_programs_that_hangs_keeps_back_no_launch_and_no_zone() {
    const NEVER: &str = "[[rule]]\nname = 'no'\nverdict = 'never'\nrun = ['wreck']";
    let host = Host::new().with_setup("mkdir ~/zone; touch ~/zone/a");
    host.write_policy("never.toml", NEVER);
    // Nobody serves it.
    let fuse = fs::File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options =
        format!("fd={},rootmode=40000,user_id=0,group_id=0,allow_other", fuse.as_raw_fd());
    let options = std::ffi::CString::new(options).unwrap();
    fs::create_dir("/srv/stuck").unwrap();
    mount("stuck", "/srv/stuck", "fuse", MountFlags::empty(), &*options).unwrap();

    let plan = host.command(&["vaultsudo-run", "bash"]);
    let mut session = Shell::new(plan.env("PATH", "/srv/bin:/usr/bin:/srv/stuck/bin").start());
    let mut supervisor = intruder(&host, &host, "supervisor");
    refused(&mut supervisor, "rm ~/zone/a");
    host.write_policy("zone.toml", ZONE);
    wait_until("the zone to open", || supervisor.run("rm ~/zone/a").is_ok());
    session.succeeds("true");
}

#[test]
fn zones_follow_each_daemons_own_policy() {
    let host = Host::new().with_setup("mkdir ~/zone; touch ~/zone/{a,b}");
    let other = host.second_daemon();
    let (mut session, _other_session) = (host.shell(), other.shell());
    let mut supervisor = intruder(&host, &host, "supervisor");
    let mut other_supervisor = intruder(&host, &other, "supervisor");
    assert_eq!(pins(), 2);
    refused(&mut supervisor, "rm ~/zone/a");

    host.write_policy("zone.toml", ZONE);
    wait_until("the zone to open", || supervisor.run("rm ~/zone/a").is_ok());
    refused(&mut other_supervisor, "rm ~/zone/b");
    recorded(&other, &["delete /home/sam/zone/b"]);
    session.succeeds("rm ~/zone/b");

    host.write_policy("zone.toml", "version = 1");
    wait_until("the zone to close", || supervisor.run(": >~/zone/c; rm ~/zone/c").is_err());
}
