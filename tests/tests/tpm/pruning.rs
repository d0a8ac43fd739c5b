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
