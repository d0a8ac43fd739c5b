//! Stored secrets are sealed as the signing key is.

use vaultsudo_tests::{Host, SAM};

use crate::rig::{Rig, Swtpm};

const REAL: &str = "R3alR3alR3alR3al";

#[test]
fn a_secret_moves_into_the_tpm_and_opens_only_for_its_own_hosts() {
    let host = Host::new();
    host.bare(&format!("echo {REAL} | vaultsudo secret add KEY --to a.test")).succeeds();
    let file = format!("state/secrets/{}/KEY", SAM.uid);
    assert!(host.file(&file).contains(REAL));
    let stand_in = host.works("echo $KEY").stdout;

    let _tpm = Swtpm::start(&host, "chip");
    host.configure("pcrs = [7]");
    host.cli(&["audit", "rotate"]).succeeds();
    assert!(!host.file(&file).contains(REAL) && host.file(&file).contains(r#""pcrs":[7]"#));
    host.restart();
    assert_eq!(host.works("echo $KEY").stdout, stand_in);

    host.sh(&format!("sed -i s/a.test/b.test/ {file}")).succeeds();
    host.restart();
    host.works("test -z \"$KEY\"").mentions("cannot open KEY");
    host.bare("vaultsudo secret remove KEY").succeeds();
}
