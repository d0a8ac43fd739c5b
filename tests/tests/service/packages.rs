//! The packages, on a system that has never had VaultSudo.

use vaultsudo_tests::{assert_mentions, example};

use crate::container::Container;
use crate::image;
use crate::terminal::Terminal;

/// Makes a package in root's home folder there.
fn package(system: &Container, format: &str, revision: &str) {
    let mut xtask = image::xtask("package");
    xtask.args([format, "--quick", "--revision", revision, "--out"]).arg(system.path("/root"));
    image::output(&mut xtask);
}

/// Runs an example of install.md as root.
#[track_caller]
fn follow(system: &Container, part: &str) {
    system.sh(&format!("cd /root; sudo() {{ \"$@\"; }}\n{}", example("install", part)));
}

#[test]
fn the_deb_installs_upgrades_under_a_live_session_and_leaves_the_chain() {
    let system = Container::fresh();
    package(&system, "deb", "1");
    follow(&system, "apt install");
    system.sh("id vaultsudo; test -z \"$(dpkg --verify vaultsudo)\"");
    assert!(system.path("/usr/share/man/man8/vaultsudod.8.gz").exists());

    let sam = Terminal::log_in(&system, "sam");
    let walk = example("install", "~/hello");
    sam.start(&walk.lines().collect::<Vec<_>>().join("; "));
    let request = system.request("~/hello");
    assert!(!system.path("/home/sam/hello").exists());
    sam.shows(&format!("vaultsudo approve {}", request.id));
    system.sh(&format!("vaultsudo approve {}", request.id));
    assert_eq!(sam.status(), 0);
    assert!(system.path("/home/sam/hello").exists());

    assert_eq!(sam.run("mkdir -pm 700 ~/.gnupg ~/.gnupg/private-keys-v1.d"), 0);
    let session = Terminal::in_session(&system, "sam");
    let desktop = Terminal::with_agent(&system, "sam");
    let units = || system.sh("systemctl show -P MainPID vaultsudo vaultsudo-launcher");
    let before = units();
    package(&system, "deb", "2");
    system.sh("dpkg --install /root/vaultsudo_*-2_*.deb");
    assert!(units().split_whitespace().all(|pid| before.split_whitespace().all(|old| old != pid)));
    assert_mentions(&system.sh("readlink /proc/$(pidof vaultsudo-run)/exe"), "(deleted)");
    assert_eq!(session.run("touch work.txt"), 0);
    assert_eq!(session.run("grep -q /usr/bin/gpg /proc/self/mountinfo"), 0);
    assert_eq!(session.run("timeout 20 gpg --version && timeout 20 /usr/bin/gpg --version"), 0);
    session.start("rm ~/hello");
    desktop.asks_for_a_password();
    desktop.types("sam-password");
    assert_eq!(session.status(), 0);
    assert!(!system.path("/home/sam/hello").exists());
    assert_eq!(sam.run("vaultsudo-run true"), 0);

    let (notes, decisions) = (system.give("sam", "notes.txt"), system.events("decided"));
    system.sh("touch /etc/vaultsudo/policy.d/mine.toml; dpkg --purge vaultsudo");
    assert_eq!(leftovers(&system), "");
    assert_eq!(session.run("touch more.txt"), 0);
    assert_eq!(session.run("rm ~/notes.txt"), 1);
    assert!(notes.exists() && system.path("/etc/vaultsudo/policy.d/mine.toml").exists());

    // The tarball takes over the chain, and can go again too.
    package(&system, "tar", "1");
    follow(&system, "tar -xf");
    system.sh("vaultsudo audit verify");
    assert_eq!(system.events("decided")[..decisions.len()], decisions);
    system.sh("/root/vaultsudo-*/install.sh --remove; test -s /var/lib/vaultsudo/audit.pub");
    assert_eq!(leftovers(&system), "");
}

/// Installed files, enabled units and running daemons.
fn leftovers(system: &Container) -> String {
    system.sh("find /usr /etc/systemd -name '*vaultsudo*'; pidof vaultsudod || true")
}
