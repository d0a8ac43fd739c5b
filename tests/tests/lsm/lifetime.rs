//! The wall across reloads, crashes and restarts, and what is left of it at the end.

use vaultsudo_tests::{Signal, wait_for};

use super::*;

const ZONE: &str = "version = 1\n[[rule]]\nname = 'zone'\nverdict = 'allow'\nwrite = ['~/zone']";

fn pins() -> usize {
    let names = fs::read_dir(BPFFS).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("vaultsudo-")).count()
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

    // Each of the hundred refusals has a record, or is counted.
    host.start_daemon();
    let lost = wait_for("a count of losses", || host.events("kernel_lost").pop());
    let listed = host.events("kernel_refused").len() as u64;
    assert!(listed >= 64, "{listed}");
    assert_eq!(listed + lost["total"].as_u64().unwrap(), 100);

    session.begin("rm ~/approved");
    host.next_request().approve();
    session.end().unwrap();
    refused(&mut supervisor, "rm ~/kept");

    session.job.close_input();
    wait_until("the session to end", || host.sessions().is_empty());
    assert_eq!(pins(), 1);
    host.stop_daemon(Signal::TERM);
    assert_eq!(pins(), 0);
    assert!(host.cgroups().iter().all(|it| !it.to_string_lossy().contains("vaultsudo-")));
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
