//! The session lists keys and has them sign. It never holds or manages one.

use vaultsudo_tests::{Host, Job, assert_mentions, wait_until};

use crate::servers::host;
use crate::{is_never, is_quiet_once_granted};

const AGENT: &str = "/home/sam/agent";

/// Sam's key now has a passphrase, and is in a running agent.
fn with_agent(host: &Host) -> Job {
    let agent = host.bare(&format!("ssh-agent -D -a {AGENT}"));
    agent.prints("Agent pid");
    let lock = "ssh-keygen -qp -P '' -N passphrase -f ~/.ssh/id_ed25519";
    host.bare(&format!("SSH_AUTH_SOCK={AGENT} ssh-add -q && {lock}")).succeeds();
    agent
}

fn run(host: &Host, script: &str) -> Job {
    host.session(&[], script).env("SSH_AUTH_SOCK", AGENT).start()
}

fn is_running(host: &Host, program: &str) -> bool {
    host.processes().iter().any(|process| process.program == program)
}

#[test]
fn nothing_starts_before_the_first_use_or_outlasts_the_session() {
    let host = host();
    let mut shell = host.shell();
    shell.succeeds("git status");
    assert!(!is_running(&host, "vaultsudo-keys"));
    assert_mentions(&shell.succeeds("ssh-add -l"), "sams-key");
    assert!(is_running(&host, "vaultsudo-keys") && is_running(&host, "ssh-agent"));
    assert!(!shell.fails("cat ~/.ssh/id_ed25519").contains("PRIVATE"));

    let private = "SSH_AUTH_SOCK=$(echo /tmp/ssh-*/agent.keys) ssh-add -l";
    host.bare(private).succeeds();
    is_never(&host, host.run(private), "key-agents");
    shell.begin("exit");
    let programs = ["vaultsudo-keys", "ssh-agent"];
    wait_until("both to end", || programs.iter().all(|program| !is_running(&host, program)));
    host.bare("! ls -d /tmp/ssh-*").succeeds();
    assert!(host.questions().is_empty());
}

#[test]
fn the_users_agent_cannot_be_changed_or_reached() {
    let host = host().with_setup("ssh-keygen -qN '' -t ed25519 -f other");
    let _agent = with_agent(&host);
    for order in ["other", "-D", "-d ~/.ssh/id_ed25519.pub", "-e /x.so", "-x"] {
        let script = format!("SSH_ASKPASS=/bin/true SSH_ASKPASS_REQUIRE=force ssh-add {order}");
        assert!(is_never(&host, run(&host, &script), "key-management").is_empty());
    }
    is_never(&host, run(&host, &format!("SSH_AUTH_SOCK={AGENT} ssh-add -D")), "key-agents");
    assert_eq!(run(&host, "ssh-add -l").succeeds().mentions("sams-key").stdout.lines().count(), 1);
    // This has the key sign random bytes, which could as well be a login.
    let test = "ssh-add -T ~/.ssh/id_ed25519.pub";
    is_never(&host, run(&host, test), "key-management");
    host.bare(&format!("export SSH_AUTH_SOCK={AGENT}; {test} && ssh-add -D")).succeeds();
}

#[test]
fn a_grant_to_sign_is_for_one_namespace() {
    let host = host().with_setup(
        "git config gpg.format ssh; git config user.signingKey ~/.ssh/id_ed25519.pub
         echo \"sam@shop.test $(cat ~/.ssh/id_ed25519.pub)\" > ~/.ssh/allowed_signers
         git config gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers",
    );
    let _agent = with_agent(&host);
    let commits = "git add-commit a -S && git add-commit b -S && git verify-commit HEAD";
    is_quiet_once_granted(&host, run(&host, commits), "sign git commits and tags");
    host.bare("git verify-commit HEAD HEAD^").succeeds();

    let file = "echo x | ssh-keygen -Y sign -n file -f ~/.ssh/id_ed25519.pub";
    let job = run(&host, &format!("git add-commit c -S; {file}"));
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    host.next_request().mentions("sign for \"file\"").deny();
    assert!(!job.fails().stdout.contains("SIGNATURE"));
}

#[test]
fn a_key_with_a_passphrase_is_refused_with_the_remedy() {
    let host = host().with_setup("ssh-keygen -qp -P '' -N passphrase -f ~/.ssh/id_ed25519");
    host.unasked("ssh-add -l").mentions("id_ed25519 needs a passphrase").mentions("`ssh-add`");
}

#[test]
fn a_caller_that_leaves_cancels_its_request() {
    let host = host();
    let job =
        host.run("ssh-keygen -Y sign -n git -f ~/.ssh/id_ed25519.pub <<< x & read; kill $!; read");
    let request = host.next_request();
    job.send("\n");
    assert_eq!(request.decision(), "cancelled");
}
