//! The man pages and completions that `vaultsudo manual` writes.

use vaultsudo_tests::{Host, assert_mentions};

#[test]
fn each_command_has_a_page_and_bash_completes_it() {
    let host = Host::new().with_setup("vaultsudo manual share");
    let page = |name: &str| host.read(&format!("share/man/{name}")).replace(r"\-", "-");
    assert_mentions(&page("man1/vaultsudo.1"), "vaultsudo-audit(1)");
    assert_mentions(&page("man1/vaultsudo-audit-verify.1"), "--key");
    assert_mentions(&page("man1/vaultsudo-run.1"), "--workspace");
    assert_mentions(&page("man8/vaultsudod.8"), "--root");
    assert!(!host.exists("share/man/man1/vaultsudo-drill.1"));

    for (typed, offered) in [
        ("vaultsudo pend", "pending"),
        ("vaultsudo audit check-quote --non", "--nonce"),
        ("vaultsudo-run --work", "--workspace"),
        ("vaultsudod --ro", "--root"),
    ] {
        let complete = format!(
            r#"COMP_WORDS=({typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); program=$COMP_WORDS
            source share/bash-completion/completions/$program
            $(complete -p $program | grep -o '_vault[^ ]*') $program "${{COMP_WORDS[@]: -1}}" "${{COMP_WORDS[-2]}}"
            echo "${{COMPREPLY[@]}}""#
        );
        assert_eq!(host.bare(&complete).succeeds().text().trim(), offered);
    }
}
