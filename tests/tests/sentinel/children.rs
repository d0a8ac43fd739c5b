//! The sibling session of an elevated command.

use vaultsudo_tests::{ROOT, assert_mentions, wait_until};

use crate::{PROBE, VIOLATE, field, host};

#[test]
fn a_child_inherits_half_and_is_frozen_and_resumed_with_its_parent() {
    let host = host("secret_probe = 3\ndenial = 0");
    let elevated = "sudo sh -c 'mkdir /home/sam/vault/new; echo went on'";
    let job = host.run(&format!("{PROBE}; {VIOLATE}; {elevated}"));
    host.next_request().approve();
    job.prints("is frozen");
    assert_eq!(field(&host, "score_inherited", "score"), [1.5]);
    wait_until("both to freeze", || {
        let agents = host.cgroups().into_iter().filter(|cgroup| cgroup.ends_with("agent"));
        let events = agents.flat_map(|it| std::fs::read_to_string(it.join("cgroup.events")));
        events.filter(|text| text.contains("frozen 1")).count() == 2
    });
    let parent = field(&host, "score_inherited", "parent").remove(0);
    host.cli(&["resume", parent.as_str().unwrap()]).succeeds();
    assert_eq!(job.succeeds().stdout, "went on\n");
}

#[test]
fn each_sudo_counts_whatever_processes_it_names() {
    let host = host("");
    let job = host.run("sh -c 'sudo id -u; sudo id -g; true'; true");
    host.next_request().mentions("id -u").deny();
    host.next_request().mentions("id -g").deny();
    job.succeeds();
    assert_eq!(field(&host, "signal", "signal"), ["denial", "denial"]);
}

#[test]
fn at_critical_even_an_allowed_read_starts_no_child() {
    let host = host("secret_probe = 9").with_file("~/.kube/config", "");
    let rule = "[[rule]]\nname = 'reads'\nverdict = 'allow'\nrun = ['kubectl get']";
    host.write_policy("reads.toml", rule);
    host.write("/srv/tool", "#!/bin/sh\necho listed");
    let install = ["install", "-D", "/srv/tool", "/srv/opt/kubectl"];
    host.command(&install).user(ROOT).start().succeeds();
    let (mut shell, read) = (host.shell(), "/srv/opt/kubectl get pods </dev/null");
    assert_mentions(&shell.succeeds(read), "listed");
    shell.fails(PROBE);
    assert_mentions(&shell.fails(read), "restricted-session");
    assert_eq!(host.events("session_started").len(), 2);
}
