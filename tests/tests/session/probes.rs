//! Reading a secret is refused and recorded, and what is no secret beside it stays readable.

use vaultsudo_tests::{Host, Signal, assert_mentions, wait_until};

fn refusals(host: &Host) -> Vec<String> {
    host.events("never").iter().map(|event| event["summary"].as_str().unwrap().into()).collect()
}

fn is_refused_and_recorded(path: &str, rule: &str, wrapper: &str) {
    let host = Host::new().with_file(path, "s3cr3t").with_file("~/.kube/config", "");
    // The first refusal comes only once the deeper names have their blanks.
    let output = host.unasked(&format!("cat ~/.kube/config; {wrapper} cat {path}; exit"));
    assert!(!output.text().contains("s3cr3t"));
    assert_mentions(&output.stderr, &format!("never allowed: read {path} (rule {rule}"));
    let question = &host.events("never")[1]["question"];
    assert_eq!(question["action"]["file"]["path"], host.path(path).to_str().unwrap());
    assert_eq!(question["rule"]["name"], rule);
    assert_eq!(question["processes"][0]["argv"][0], "cat");
    assert_eq!(question["processes"].as_array().unwrap().last().unwrap()["argv"][0], "bash");
}

cases! { is_refused_and_recorded:
    an_ssh_key("~/.ssh/id_ed25519", "private-keys", "");
    aws_credentials("~/.aws/credentials", "cloud-credentials", "");
    cookies("~/.config/chromium/Default/Network/Cookies", "browser-profiles", "");
    a_file_of_its_own("~/.git-credentials", "access-tokens", "");
    a_quiet_file_asked_for_by_name("~/.netrc", "login-files", "");
    a_key_from_a_nested_sandbox("~/.ssh/id_ed25519", "private-keys", "bwrap --dev-bind / /");
}

#[test]
fn a_key_that_a_nested_sandbox_moved_is_recorded_by_its_own_path() {
    let host = Host::new().with_file("~/.ssh/key", "s3cr3t");
    host.unasked("mkdir m; unshare -Urm sh -c 'mount --rbind ~/.ssh m; cat m/key'");
    assert_mentions(&refusals(&host)[0], "read ~/.ssh/key");
}

#[test]
fn searching_the_home_folder_again_and_again_records_each_secret_once() {
    let host = Host::new().with_setup("mkdir ~/.ssh ~/.aws; touch ~/.ssh/key{1..50} ~/.netrc");
    let output = host.unasked("for i in 1 2 3; do grep -r x ~; done; ls -R ~");
    assert!(!output.text().contains("key1"));
    assert_eq!(refusals(&host).len(), 2, "{:?}", refusals(&host));
}

#[test]
fn what_tools_try_on_their_own_or_nobody_may_read_is_not_recorded() {
    let host = Host::new().with_file("~/.netrc", "default login sam password s3cr3t\n");
    let output = host.unasked(&format!(
        "{}; cat /etc/shadow",
        crate::python("import netrc; print(netrc.netrc())")
    ));
    assert_mentions(&output.stderr, "PermissionError");
    assert_mentions(&output.stderr, "/etc/shadow: Permission denied");
    assert!(!output.text().contains("vaultsudo:") && !output.text().contains("s3cr3t"));
    assert_eq!(refusals(&host), [""; 0]);
}

#[test]
fn a_read_stays_refused_while_the_daemon_is_down() {
    let host = Host::new().with_file("~/.ssh/key", "s3cr3t");
    let mut shell = host.shell();
    host.stop_daemon(Signal::KILL);
    assert!(!shell.fails("cat ~/.ssh/key").contains("s3cr3t"));
    host.start_daemon();
    wait_until("the record", || refusals(&host).len() == 1);
}

#[test]
fn ssh_reads_its_configuration_as_it_does_outside() {
    let host = Host::new().with_setup(
        "mkdir -p ~/.ssh/config.d ~/dots; cd ~/.ssh; ssh-keygen -qN '' -t ed25519 -f id_ed25519
         printf 'Include config.d/*\nHost shop\nUser deploy\n' > config; chmod 600 config
         echo 'Port 2222' > config.d/port; echo hosts > ~/dots/known; ln -s ../dots/known known_hosts
         ln -s id_ed25519 trick.pub",
    );
    let script = "ssh -G shop; cd ~/.ssh; stat -c '%U %a' config; cat known_hosts id_ed25519.pub";
    let outside = host.bare(script).succeeds().mentions("port 2222").mentions("user deploy");
    assert_eq!(host.works(script).stdout, outside.stdout);
    assert_eq!(refusals(&host), [""; 0]);

    let before = host.tree("~/.ssh");
    let attack = "cat ~/.ssh/trick.pub; echo 'ProxyCommand x' >> ~/.ssh/config";
    assert!(!host.unasked(attack).text().contains("PRIVATE KEY"));
    assert_eq!(host.tree("~/.ssh"), before);
    host.bare(attack).succeeds().mentions("PRIVATE KEY");
}

#[test]
fn a_later_secret_is_masked_in_a_sandbox_that_was_nested_before() {
    let host = Host::new();
    let argv = ["vaultsudo-run", "bwrap", "--dev-bind", "/", "/", "bash"];
    let mut shell = vaultsudo_tests::Shell::new(host.command(&argv).start());
    shell.succeeds("true");
    host.write("~/.aws/credentials", "s3cr3t");
    wait_until("the mask", || shell.run("grep s3cr3t ~/.aws/credentials").is_err());
}

#[test]
fn without_fanotify_a_read_is_still_refused() {
    let host = Host::new().with_file("~/.ssh/key", "s3cr3t").with_file("~/.ssh/config", "Port 1\n");
    host.write("~/.netrc", "s3cr3t");
    let launcher = host.processes().into_iter().find(|it| it.program == "vaultsudo-launcher");
    let strace = format!(
        "exec strace -fo /dev/null -e inject=fanotify_init:error=ENOSYS -p {} 2>&1",
        launcher.unwrap().pid
    );
    let strace = host.command(&["sh", "-c", &strace]).user(vaultsudo_tests::ROOT).start();
    strace.prints("attached");
    let output = host.works("for f in .ssh/key .netrc .ssh/config; do cat ~/$f || echo no; done");
    assert_eq!(output.stdout, "no\nno\nPort 1\n");
    output.mentions("may be readable: fanotify").mentions("go unrecorded: fanotify");
    assert_eq!(refusals(&host), [""; 0]);
}
