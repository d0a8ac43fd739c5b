//! Policy that must be signed, by the real minisign.

use vaultsudo_tests::{Host, Job, ROOT, Signal, assert_mentions, example, wait_for};

const KEEP: &str = "[[rule]]\nname = 'keep-notes'\nwrite = ['~/notes.txt']\nverdict = 'never'\n";

/// `release N KEY` signs the folder at second N.
fn as_root(host: &Host, script: &str) -> Job {
    let release = "release() { sha256sum *.toml > SHA256SUMS
        minisign -S -s ~/${2:-ops}.key -m SHA256SUMS -t timestamp:$1; }";
    let script = format!("{release}\ncd /srv/vaultsudo/policy.d\n{script}");
    host.command(&["bash", "-ec", &script]).user(ROOT).start()
}

/// Release 20 is in force, and keeps the notes. Release 10, in `~/10`, does not.
fn signed() -> Host {
    let host = Host::new().with_file("~/notes.txt", "");
    let keys = "for key in ops stranger; do minisign -G -W -p ~/$key.pub -s ~/$key.key; done";
    as_root(&host, &format!("{keys}; release 10; cp -r . ~/10")).succeeds();
    host.write_policy("keep.toml", KEEP);
    as_root(&host, "release 20; cp -r . ~/20; mkdir ~/s; cp ~/ops.pub ~/s; mv ~/s ../signers.d")
        .succeeds();
    host
}

/// The state and the detail of `doctor`'s line on policy.
fn health(host: &Host) -> (String, String) {
    let checks = host.cli(&["doctor", "--json"]).finish().list();
    let policy = checks.iter().find(|check| check["name"] == "policy").unwrap();
    ["health", "detail"].map(|key| policy[key].as_str().unwrap().to_owned()).into()
}

#[track_caller]
fn assert_notes_are_kept(host: &Host) {
    host.unasked("rm ~/notes.txt").mentions("keep-notes");
}

#[test]
fn each_change_without_the_key_leaves_the_last_good_policy() {
    let host = signed();
    assert_mentions(&health(&host).1, "signed by ops at 1970-01-01T00:00:20Z");
    for (change, cause) in [
        ("echo > new.toml", "new.toml: it is unsigned"),
        ("echo > keep.toml", "keep.toml: it is not the file that was signed"),
        ("mv keep.toml a.toml", "a.toml: it is unsigned"),
        ("rm keep.toml", "it lists keep.toml, which is missing"),
        ("rm keep.toml SHA*", "SHA256SUMS: it is missing"),
        ("rm keep.toml; sha256sum *.toml > SHA256SUMS", "does not match SHA256SUMS"),
        ("rm keep.toml; release 30 stranger", "its key is not a signer's"),
        ("rm keep.toml; cp ~/10/* .", "it was rolled back"),
        ("rm keep.toml; cp ~/10/* .; sed -i s/stamp:10/stamp:30/ *.minisig", "does not match"),
        ("rm keep.toml; release 20", "it was rolled back"),
        ("rm keep.toml; release soon", "lacks `timestamp:SECONDS`"),
        ("rm keep.toml; echo > SHA256SUMS.minisig", "it is not a signature"),
        ("rm keep.toml ../signers.d/*", "from 1 to 64 keys"),
        ("rm keep.toml; cp ~/ops.key ../signers.d/ops.pub", "it is not one public key"),
    ] {
        as_root(&host, change).succeeds();
        assert_notes_are_kept(&host);
        host.bare("vaultsudo policy check").fails().mentions(cause);
        as_root(&host, "rm *; cp ~/20/* .; install -m 644 ~/ops.pub ../signers.d").succeeds();
    }

    // The same change works where no signature is needed.
    as_root(&host, "rm -r keep.toml ../signers.d").succeeds();
    assert_eq!(host.denying(host.run("rm ~/notes.txt")).1.len(), 1);
}

#[test]
fn a_rollback_goes_on_record_and_outlasts_a_restart() {
    let host = signed();
    assert_notes_are_kept(&host);
    as_root(&host, "rm keep.toml; cp ~/10/* .").succeeds();
    let is_rollback = |cause: &str| cause.contains("it was rolled back");
    wait_for("the rejection", || {
        let rejected = host.events("policy_rejected");
        rejected.into_iter().find(|event| is_rollback(event["cause"].as_str().unwrap()))
    });
    host.stop_daemon(Signal::KILL);
    host.start_daemon();
    let (state, cause) = health(&host);
    assert!(state == "failed" && is_rollback(&cause), "{cause}");
    assert_notes_are_kept(&host);
    let release = host.events("policy_loaded").pop().unwrap()["release"].take();
    assert_eq!([&release["signer"], &release["time"]], ["ops", "1970-01-01T00:00:20Z"]);

    // With the key gone, its dates no longer count.
    as_root(&host, "release 5 stranger; mv ~/stranger.pub ../signers.d; rm ../signers.d/ops.pub")
        .succeeds();
    assert_mentions(&health(&host).1, "signed by stranger");
}

#[test]
fn the_manuals_release_takes_effect_with_its_last_piece_however_it_was_saved() {
    let host = signed();
    let make_key = example("fleet", "minisign -G").replace("-G", "-G -W");
    let release = example("fleet", "minisign -S");
    let prepare = "mkdir -p ~/repo/policy.d; cd ~/repo; cp ~/10/*.toml policy.d";
    as_root(&host, &format!("{prepare}; echo > policy.d/b.toml\n{make_key}\n{release}"))
        .succeeds()
        .mentions("They were signed by ops");
    as_root(&host, "vaultsudo policy check ~/repo/policy.d").fails().mentions("not a signer's");
    as_root(&host, "vaultsudo policy check . --signers /none").fails().mentions("not a folder");

    let windows = r"windows() { printf '\xef\xbb\xbf\r\n'; sed 's/$/\r\n\r/' $1; }";
    for piece in [
        "windows ~/repo/signers.d/ops.pub > ../signers.d/next.pub",
        "windows ~/repo/policy.d/*.minisig > SHA256SUMS.minisig",
        "rm keep.toml",
        "cp ~/repo/policy.d/SHA256SUMS .",
    ] {
        assert_notes_are_kept(&host);
        as_root(&host, &format!("{windows}\n{piece}")).succeeds();
    }
    assert_notes_are_kept(&host);
    as_root(&host, "cp ~/repo/policy.d/b.toml .").succeeds();
    assert_eq!(host.denying(host.run("rm ~/notes.txt")).1.len(), 1);
    host.cli(&["audit", "log"]).succeeds().mentions("signed by next at");
}

#[test]
fn only_the_daemons_own_grants_need_no_signature() {
    const WRITE: &str = "echo more >> ~/lib/a";
    let host = signed().with_file("~/lib/a", "").with_file("~/other/a", "");
    let job = host.run(WRITE);
    let id = host.next_request().id;
    host.cli(&["approve", &id, "--always"]).succeeds();
    job.succeeds();
    host.stop_daemon(Signal::TERM);
    host.start_daemon();
    host.works(WRITE);

    let copy = format!("cp granted/{id}.toml ~; sed s,/lib,/other, ~/{id}.toml > granted/x.toml");
    as_root(&host, &copy).succeeds();
    as_root(&host, &format!("vaultsudo revoke {id}; cp ~/{id}.toml granted")).succeeds();
    let both = format!("{WRITE}; echo more >> ~/other/a");
    assert_eq!(host.denying(host.run(&both)).1.len(), 2);
    as_root(&host, "rm -r ../signers.d").succeeds();
    host.works(&both);
}

#[test]
fn a_grant_that_was_deleted_while_no_daemon_ran_stays_ended() {
    const WRITE: &str = "echo more >> ~/lib/a";
    let host = signed().with_file("~/lib/a", "");
    let job = host.run(WRITE);
    host.cli(&["approve", &host.next_request().id, "--always"]).succeeds();
    job.succeeds();
    host.stop_daemon(Signal::TERM);
    as_root(&host, "mv granted/*.toml ~").succeeds();
    host.start_daemon();
    as_root(&host, "cp ~/*.toml granted").succeeds();
    assert_eq!(host.denying(host.run(WRITE)).1.len(), 1);
}
