//! Secrets are out of a session's reach.

mod late;

use vaultsudo_tests::{Host, Shell, wait_until};

const SECRET: &str = "s3cr3t";

const KEY: &str = "mkdir ~/.ssh; echo SECRET > ~/.ssh/id_ed25519";

fn is_masked_moments_later(setup: &str, change: &str, file: &str) {
    let host = Host::new().with_setup(setup);
    let mut shell = host.shell();
    host.bare(&change.replace("SECRET", SECRET)).succeeds();
    wait_until("the mask", || shell.run(&format!("grep {SECRET} {file}")).is_err());
    assert!(host.read(file).contains(SECRET));
}

cases! { is_masked_moments_later:
    a_folder_made_after_launch("", KEY, "~/.ssh/id_ed25519");
    a_file_made_after_launch("", "echo SECRET > ~/.netrc", "~/.netrc");
    a_file_replaced_after_launch("touch ~/.netrc", "echo SECRET > ~/new; mv ~/new ~/.netrc", "~/.netrc");
    a_folder_replaced_after_launch("mkdir ~/.ssh", &format!("mv ~/.ssh ~/old; {KEY}"), "~/.ssh/id_ed25519");
    a_deep_file_made_after_launch("", "mkdir -p ~/.config/gh; echo SECRET > ~/.config/gh/hosts.yml", "~/.config/gh/hosts.yml");
}

/// Starting many at once shuffles the order in which a session's parts come up.
#[test]
fn sessions_started_together_all_keep_watch() {
    let host = Host::new();
    let jobs: Vec<_> = (0..24).map(|_| host.command(&["vaultsudo-run", "bash"]).start()).collect();
    let shells: Vec<_> = jobs.into_iter().map(Shell::new).collect();
    host.write("~/.netrc", SECRET);
    for mut shell in shells {
        wait_until("the mask", || shell.run("cat ~/.netrc").is_err());
    }
}

#[test]
fn closing_a_folder_does_not_unmask_a_secret_for_the_next_session() {
    let host = Host::new()
        .with_file("conf/key", SECRET)
        .with_policy("[[rule]]\nname = 'key'\nverdict = 'never'\nread = ['{workspace}/conf/key']");
    host.works("chmod 0 conf");
    let script = "chmod 755 conf; cat conf/key";
    assert!(!host.unasked(script).text().contains(SECRET));
    host.bare(script).succeeds().mentions(SECRET);
}
