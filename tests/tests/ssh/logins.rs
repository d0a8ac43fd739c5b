//! A login asks once, for a host that is proven, and is never given for a git host.

use vaultsudo_tests::{ALEX, assert_mentions, cases};

use crate::servers::{Servers, host};
use crate::{asks_once, is_never, is_quiet_once_granted};

const SHOP: &str = "log in to shop.test port 2200 as \"alex\"";

#[test]
fn a_login_is_one_question_and_a_denied_one_runs_nothing() {
    let host = host();
    let _servers = Servers::start(&host);
    let output = asks_once(&host, host.run("ssh shop whoami"), SHOP);
    assert_eq!(output.stdout, "alex\n");
    assert!(!output.stderr.contains("never") && host.events("never").is_empty(), "{output:#?}");
    asks_once(&host, host.run("echo x > f; scp -O f shop:copy"), SHOP);
    assert_eq!(host.read("/home/alex/copy"), "x\n");

    let (output, questions) = host.denying(host.run("ssh shop touch denied"));
    output.mentions("denied: log in to shop.test");
    assert!(questions.len() == 1 && !host.exists("/home/alex/denied"));
}

#[test]
fn a_grant_is_for_one_user_on_one_host_and_not_for_signing() {
    let host = host();
    let _servers = Servers::start(&host);
    let job = host.run(
        "set -e; ssh shop true; ssh alex@shop.test true; echo in
         ! ssh root@shop true; ! echo x | ssh-keygen -Y sign -n git -f ~/.ssh/id_ed25519.pub",
    );
    let request = host.next_request().mentions(SHOP);
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    let (output, more) = host.denying(job);
    assert_eq!((output.stdout.as_str(), more.len()), ("in\n", 2), "{more:?}");
    assert_mentions(&more[0], "as \"root\"");
    assert_mentions(&more[1], "sign git commits");
}

cases! { names_the_host_with_no_stand_in:
    an_ecdsa_host_key("ecdsa");
    an_rsa_host_key("rsa -b 2048");
}

fn names_the_host_with_no_stand_in(kind: &str) {
    let rule = "rule = [{ name = 'shop', verdict = 'allow', connect = ['shop.test:*'] }]";
    let host = host().with_policy(rule);
    let _servers = Servers::with(&host, kind, &[]);
    is_quiet_once_granted(
        &host,
        host.run("/usr/bin/ssh shop true && /usr/bin/ssh shop true"),
        SHOP,
    );
}

#[test]
fn a_git_host_gives_no_login_by_any_name() {
    let host = host();
    let servers = Servers::start(&host);
    servers.resolver.point("mirror.test", servers.forge);
    host.bare("echo \"[mirror.test]:2200 $(cat ~alex/forge.pub)\" >> ~/.ssh/known_hosts")
        .succeeds();
    let trusting = "/usr/bin/ssh -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    for login in [
        "ssh alex@forge.test".into(),
        "ssh alex@mirror.test".into(),
        format!("{trusting} alex@{}", servers.forge),
    ] {
        let script = format!("{login} -o BatchMode=yes touch in");
        is_never(&host, host.run(&script), "git-host-login");
        assert!(!host.exists("/home/alex/in"));
        host.bare(&format!("{script} && {login} rm in")).succeeds();
    }
}

#[test]
fn an_unknown_host_and_a_forwarded_agent_get_no_signature() {
    let host = host();
    let _servers = Servers::start(&host);
    let trusting = "-o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
    let onward = format!("ssh -A shop ssh -p 2200 {trusting} shop.test true");
    host.bare(&format!("ssh-agent sh -c 'ssh-add -q; {onward}'")).succeeds();
    assert_eq!(is_never(&host, host.run(&onward), "unknown-host").len(), 1);

    host.bare("ssh-keygen -R '[shop.test]:2200'").succeeds();
    let login = format!("ssh {trusting} shop true");
    host.bare(&login).succeeds();
    is_never(&host, host.run(&login), "unknown-host");
}

#[test]
fn an_approval_lets_one_connection_through_and_a_jump_host_asks_for_itself() {
    let host = host();
    let _servers = Servers::start(&host);
    let (output, questions) =
        host.approving(host.run("ssh shop true && ssh-keyscan -T 60 -t ed25519 -p 2200 shop.test"));
    assert!(output.status.success(), "{output:#?}");
    assert_mentions(&questions[1], "connect to shop.test:2200");

    let (output, questions) = host.approving(host.run("ssh -J shop shop whoami"));
    assert_eq!((output.stdout.as_str(), questions.len()), ("alex\n", 2), "{questions:?}");
    questions.iter().for_each(|question| assert_mentions(question, SHOP));
}

#[test]
fn a_git_host_gives_no_login_by_another_of_its_keys_or_once_its_remote_is_gone() {
    let host = host();
    let make = ["ssh-keygen", "-qN", "", "-t", "ecdsa", "-f", "/home/alex/second"];
    host.command(&make).user(ALEX).start().succeeds();
    let servers = Servers::with(&host, "ed25519", &["-h", "/home/alex/second"]);
    servers.resolver.point("mirror.test", servers.forge);
    host.bare("echo \"[mirror.test]:2200 $(cat ~alex/second.pub)\" >> ~/.ssh/known_hosts")
        .succeeds();
    let login = "ssh -o UpdateHostKeys=no alex@mirror.test true";
    host.bare(login).succeeds();
    is_never(&host, host.run(login), "git-host-login");

    host.works("git remote remove origin");
    is_never(&host, host.run("ssh alex@forge.test true"), "git-host-login");
}
