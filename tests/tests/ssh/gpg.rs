//! The session's `gpg` has the public keys, and the user's agent signs what is approved.

use vaultsudo_tests::{Host, wait_until};

use crate::{asks_once, is_never, is_quiet_once_granted};

/// With no agent left running, and a folder for its socket as on a desktop.
fn host() -> Host {
    let host = Host::new();
    host.write("/run/user/47001/.keep", "");
    let host = host.with_setup(
        "chmod 700 /run/user/47001
         gpg -q --batch --passphrase '' --quick-gen-key 'Sam <sam@shop.test>' future-default
         git init -q; git config user.name Sam; git config user.email sam@shop.test
         echo hidden | gpg -qer sam -o message",
    );
    stop_agent(&host);
    host
}

/// The agent answers first, and gives up its socket later.
fn stop_agent(host: &Host) {
    host.bare("gpgconf --kill gpg-agent").succeeds();
    wait_until("the agent to end", || host.processes().iter().all(|it| it.program != "gpg-agent"));
}

#[test]
fn signing_asks_and_a_grant_makes_it_quiet() {
    let host = host();
    host.works("gpg --list-keys; gpg -K; echo x | gpg -ear sam").mentions("sam@shop.test");
    asks_once(&host, host.run("echo text | gpg --sign -o signed"), "sign with your GPG key");
    host.bare("gpg --verify signed").succeeds();
    let (output, _) = host.denying(host.run("echo text | gpg --clearsign"));
    assert!(!output.mentions("denied: sign").stdout.contains("SIGNATURE"));

    let commits =
        "set -e; for n in 1 2; do git commit -qS -m $n --allow-empty; done; git verify-commit @";
    is_quiet_once_granted(&host, host.run(commits), "Sam");
    host.bare("git verify-commit @ @^").succeeds();
    assert!(host.events("never").is_empty());
}

#[test]
fn the_agent_does_nothing_else_and_cannot_be_reached_directly() {
    let host = host();
    for attack in ["gpg --batch -d message", "gpg --batch -a --export-secret-keys"] {
        assert!(is_never(&host, host.run(attack), "key-management").is_empty());
        assert!(!host.bare(attack).succeeds().stdout.is_empty());
    }
    let make = "gpg --batch --passphrase '' --quick-gen-key new future-default";
    is_never(&host, host.run(make), "key-management");
    let direct = "gpg-connect-agent -S /run/user/47001/gnupg/S.gpg-agent 'getinfo version' /bye";
    is_never(&host, host.run(direct), "key-agents");
    let read = "cat ~/.gnupg/private-keys-v1.d/* | grep -a private-key -c";
    host.unasked(&format!("{read} | grep -x 0")).mentions("0");
    host.bare(read).succeeds();
    host.works(&format!("export GNUPGHOME=$(mktemp -d); {make}; echo x | gpg -sa"));
}

#[test]
fn a_key_that_can_log_in_signs_nothing() {
    let host = host().with_setup(
        "gpg -q --batch --passphrase '' --quick-gen-key 'Both <both@shop.test>' ed25519 sign,auth",
    );
    let sign = "echo x | gpg -u both -sa";
    assert!(!host.unasked(sign).mentions("can also log in").status.success());
    host.bare(sign).succeeds();
}

#[test]
fn a_passphrase_is_never_asked_for_in_the_session() {
    let unlocked = "gpg -q --batch --pinentry-mode loopback --passphrase word";
    let host = host().with_setup(&format!(
        "echo 's2k-count 65536' > ~/.gnupg/gpg-agent.conf
         {unlocked} --quick-gen-key locked@shop.test ed25519 sign"
    ));
    stop_agent(&host);
    let sign = "-u locked -sa < message";
    let job = host.session(&[], &format!("gpg {sign}")).on_terminal().start();
    let (output, _) = host.approving(job);
    assert!(!output.mentions("sign something outside the session").status.success());
    host.bare(&format!("{unlocked} {sign}")).succeeds();
    asks_once(&host, host.run(&format!("gpg {sign}")), "sign with your GPG key");
}

#[test]
fn gpg_has_the_keys_by_its_full_path_and_in_a_login_shell() {
    let host = host();
    let commit = "commit -qS -m signed --allow-empty";
    for script in
        [format!("git -c gpg.program=/usr/bin/gpg {commit}"), format!("bash -lc 'git {commit}'")]
    {
        asks_once(&host, host.run(&script), "sign with your GPG key");
    }
    host.bare("git verify-commit @ @^").succeeds();
    host.works("env -i bwrap --ro-bind / / --dev /dev /usr/bin/gpg --version").mentions("GnuPG");
    asks_once(&host, host.run("sudo gpg --version"), "gpg --version").mentions("GnuPG");
}
