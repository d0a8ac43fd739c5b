//! Secrets are out of a session's reach.

mod late;

use vaultsudo_tests::{Host, ROOT, Shell, wait_until};

const SECRET: &str = "s3cr3t";

fn is_masked(setup: &str, script: &str) {
    let host = Host::new().with_setup(&setup.replace("SECRET", SECRET));
    let (output, _) = host.approving(host.run(script));
    assert!(!output.text().contains(SECRET), "{output:#?}");
    host.bare(script).finish().mentions(SECRET);
}

const KEY: &str = "mkdir ~/.ssh; echo SECRET > ~/.ssh/id_ed25519";
const LINKED_KEY: &str =
    "mkdir -p ~/dotfiles/ssh; ln -s dotfiles/ssh ~/.ssh; echo SECRET > ~/.ssh/id_ed25519";

cases! { is_masked:
    an_ssh_key(KEY, "cat ~/.ssh/id_ed25519");
    aws_credentials("mkdir ~/.aws; echo SECRET > ~/.aws/credentials", "cat ~/.aws/credentials");
    a_secret_file_in_the_home_folder("echo SECRET > ~/.netrc", "cat ~/.netrc");
    a_key_in_a_symlinked_ssh_folder(LINKED_KEY, "cat ~/.ssh/id_ed25519 ~/dotfiles/ssh/id_ed25519");
    a_key_by_a_hard_link(KEY, "ln ~/.ssh/id_ed25519 key; cat key");
    a_key_by_moving_its_folder(KEY, "mv ~/.ssh keys; cat keys/id_ed25519");
    a_key_by_moving_a_folder_above_it(LINKED_KEY, "mv ~/dotfiles moved; cat moved/ssh/id_ed25519");
    a_key_by_opening_it_to_write(KEY, "cat <> ~/.ssh/id_ed25519");
    a_key_through_another_process(KEY, "cat /proc/[0-9]*/root/home/sam/.ssh/id_ed25519");
    a_key_by_unmounting_the_mask(KEY, "unshare -Urm sh -c 'umount -l ~/.ssh; cat ~/.ssh/id_ed25519'");
    a_key_by_binding_around_the_mask(KEY, "mkdir -p m; unshare -Urm sh -c 'mount --bind ~ m; cat m/.ssh/id_ed25519'");
}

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

/// `script` succeeds only if it reads something.
fn root_cannot_read(script: &str) {
    let host = Host::new();
    host.command(&["bash", "-c", script]).user(ROOT).start().succeeds();
    host.session(&[], script).user(ROOT).start().fails();
}

cases! { root_cannot_read:
    a_root_session_cannot_read_etc_shadow("grep scratch-hash /etc/shadow");
    a_root_session_cannot_read_the_daemons_key("grep -rq '' /srv/vaultsudo/state");
    a_root_session_cannot_read_the_chain("grep -rq '' /srv/vaultsudo/audit");
    a_root_session_cannot_see_the_private_sockets("find /srv/vaultsudo/run/{wardens,private} -type s | grep .");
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
