//! Pruning and bundles keep to the TPM's counter.

use vaultsudo_tests::Signal;

use crate::rig::{AGREES, ROLLED_BACK, Rig, anchored, approve_a_delete};

const PRUNE: [&str; 4] = ["audit", "prune", "--before", "2999-01-01"];

#[test]
fn a_pruned_chain_stays_anchored_and_one_that_was_rolled_back_is_neither_pruned_nor_exported() {
    let (host, _tpm) = anchored("");
    host.sh("cp audit.pub /srv/first.pub; vaultsudo audit rotate").succeeds();
    host.stop_daemon(Signal::TERM);
    host.back_up();
    host.start_daemon();
    host.cli(&PRUNE).succeeds().mentions("pruned by uid 0");
    host.verify().succeeds().mentions("pruned").mentions(AGREES);
    approve_a_delete(&host);
    host.cli(&["audit", "export", "/srv/bundle"]).succeeds();
    host.cli(&["audit", "verify", "/srv/bundle", "--key", "/srv/first.pub"]).succeeds();

    host.stop_daemon(Signal::TERM);
    host.restore();
    host.start_daemon();
    host.cli(&PRUNE).fails().mentions(ROLLED_BACK);
    host.cli(&["audit", "export", "/srv/another"]).fails().mentions(ROLLED_BACK);
}

#[test]
fn nothing_is_pruned_until_a_checkpoint_is_among_what_stays() {
    let (host, _tpm) = anchored("");
    host.sh("mkdir state/audit.counter.new").succeeds();
    host.cli(&PRUNE).fails().mentions("nothing was pruned");
    assert!(host.events("pruned").is_empty() && !host.events("daemon_started").is_empty());
    host.verify().succeeds();

    host.sh("rmdir state/audit.counter.new").succeeds();
    host.cli(&PRUNE).succeeds();
    let records = host.cli(&["audit", "log", "--json"]).succeeds().list();
    let kinds = Vec::from_iter(records.iter().map(|it| it["event"]["type"].as_str().unwrap()));
    assert_eq!(kinds, ["checkpoint", "pruned"]);
    host.verify().succeeds().mentions("nothing up to record");
}
