//! Secrets that arrive during a session, against a program that waits for them where no later
//! mask reaches.

use vaultsudo_tests::{Host, ROOT, SAM, Shell, Signal, wait_until};

use super::SECRET;

/// A shell whose mount namespace takes no mount from its parent: in a session, and bare.
fn hermits(host: &Host) -> [Shell; 2] {
    let argv = ["vaultsudo-run", "unshare", "-Urm", "--propagation", "private", "bash"];
    [&argv[..], &argv[1..]].map(|argv| Shell::new(host.command(argv).start()))
}

fn leaks(shell: &mut Shell, script: &str) -> bool {
    shell.run(script).unwrap_or_else(|said| said).contains(SECRET)
}

fn keeper(host: &Host) -> vaultsudo_tests::Process {
    let all = host.processes();
    let supervisor = all.iter().find(|it| it.program == "vaultsudo-supervisor").unwrap();
    all.iter().find(|it| it.pid == supervisor.parent).unwrap().clone()
}

/// The keeper is stopped, so the reader wins every race with it.
fn is_never_readable(setup: &str, change: &str, read: &str) {
    let host = Host::new().with_setup(setup);
    let [mut inside, mut outside] = hermits(&host);
    keeper(&host).signal(Signal::STOP);
    host.bare(&change.replace("SECRET", SECRET)).succeeds();
    assert!(leaks(&mut outside, read));
    let said = inside.fails(read);
    assert!(said.contains("Operation not permitted") && !said.contains(SECRET), "{said}");
}

const GIT: &str = "printf 'url=https://sam:SECRET@example.com\\n' | git credential-store store";

cases! { is_never_readable:
    a_new_file("", "echo SECRET > ~/.netrc", "cat ~/.netrc");
    a_file_that_git_replaces("touch ~/.git-credentials", GIT, "cat ~/.git-credentials");
    a_file_moved_in_from_another_name("", "echo SECRET > ~/x; mv ~/x ~/.netrc", "cat ~/.netrc");
    a_lock_file("", "echo SECRET > ~/.git-credentials.lock", "cat ~/.git-credentials.lock");
    a_temporary_file("mkdir ~/.docker", "echo SECRET > ~/.docker/config.json12", "cat ~/.docker/*");
    a_file_bound_under_another_name("touch x", "echo SECRET > ~/.netrc", "mount --bind ~/.netrc x; cat x");
    a_file_whose_folder_is_bound_elsewhere("mkdir m", "echo SECRET > ~/.netrc", "mount --rbind ~ m; cat m/.netrc");
}

#[test]
fn a_new_folder_is_guarded_where_its_mask_does_not_reach() {
    let host = Host::new();
    let [mut inside, mut outside] = hermits(&host);
    host.bare("mkdir -p ~/.ssh/old").succeeds();
    wait_until("the guard", || inside.run("ls ~/.ssh/old").is_err());
    host.bare("mkdir ~/.ssh/new").succeeds();
    wait_until("the guard", || inside.run("ls ~/.ssh/new").is_err());
    for key in ["~/.ssh/key", "~/.ssh/old/key", "~/.ssh/new/key"] {
        host.write(key, SECRET);
        assert!(leaks(&mut outside, &format!("cat {key}")));
        assert!(!leaks(&mut inside, &format!("cat {key}")));
    }
    host.write("~/.ssh/known_hosts", "");
    wait_until("the exception", || inside.run("cat ~/.ssh/known_hosts").is_ok());
}

#[test]
fn an_installed_tools_folder_is_masked_before_its_first_login() {
    let host = Host::new().with_setup("mkdir ~/bin; touch ~/bin/aws");
    let script = "VAULTSUDO_NO_LOGIN_FOLDERS= PATH=~/bin $(which vaultsudo-run) /bin/bash";
    let mut shell = Shell::new(host.bare(script));
    keeper(&host).signal(Signal::STOP);
    host.write("~/.aws/sso/cache/token", SECRET);
    let read = "echo $(< ~/.aws/sso/cache/token)";
    assert!(!leaks(&mut shell, read));
    host.bare(read).succeeds().mentions(SECRET);
    assert_eq!(host.bare("ls -A ~").succeeds().stdout, ".aws\nbin\nproject\n");
}

#[test]
fn the_files_beside_a_secret_are_read_as_ever_on_both_sides() {
    let host = Host::new().with_setup("mkdir ~/.docker; touch x; echo 1 > ~/old; mkfifo ~/fifo");
    let shells = hermits(&host);
    host.bare("echo 2 > ~/config.json; echo 3 > ~/.netrc-notes; echo 4 > ~/bound").succeeds();
    host.bare("cat ~/fifo & echo 5 > ~/fifo; wait").succeeds().mentions("5");
    for mut shell in shells {
        let read = "mount --bind ~/bound x; cat ~/old ~/config.json ~/.netrc-notes x";
        assert_eq!(shell.succeeds(read), "1\n2\n3\n4\n");
    }
}

fn sentry(host: &Host) -> vaultsudo_tests::Process {
    let keeper = keeper(host);
    let mut all = host.processes().into_iter();
    all.find(|it| it.parent == keeper.pid && it.cgroup == keeper.cgroup).unwrap()
}

#[test]
fn a_session_ends_with_its_sentry_and_nothing_outside_waits() {
    let host = Host::new().with_file("~/notes", "kept");
    let _shell = host.shell();
    sentry(&host).signal(Signal::KILL);
    host.bare("cat ~/notes").succeeds().mentions("kept");
    wait_until("the session to end", || host.sessions().is_empty());
}

#[test]
fn a_sentry_that_is_stuck_ends_with_its_session() {
    let host = Host::new().with_file("~/notes", "kept");
    let _shell = host.shell();
    let sentry = sentry(&host);
    sentry.signal(Signal::STOP);
    keeper(&host).signal(Signal::TERM);
    wait_until("the sentry to end", || host.processes().iter().all(|it| it.pid != sentry.pid));
    host.bare("cat ~/notes").succeeds().mentions("kept");
}

/// One mount is beside a secret, and one is where a secret's folder would be.
#[test]
fn a_dead_mount_in_the_home_folder_holds_up_no_open() {
    let host = Host::new().with_setup("mkdir ~/nfs ~/.docker; touch x; echo 1 > ~/bound");
    let [mut inside, mut outside] = hermits(&host);
    keeper(&host).signal(Signal::STOP);
    host.write("~/.netrc", SECRET);
    let unserved = format!(
        "for at in nfs .docker; do exec {{fd}}<> /dev/fuse; mount -ict fuse dead {}/$at \
         -o fd=$fd,rootmode=40000,user_id=0,group_id=0,allow_other || exit; done; echo dead; read",
        SAM.home
    );
    let server = host.command(&["bash", "-c", &unserved]).user(ROOT).start();
    server.prints("dead\n");
    assert!(leaks(&mut outside, "cat ~/.netrc"));
    assert!(!leaks(&mut inside, "cat ~/.netrc"));
    assert_eq!(inside.succeeds("mount --bind ~/bound x; cat x"), "1\n");
}
