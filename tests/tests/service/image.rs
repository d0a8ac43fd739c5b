//! The container's files: the host's distribution.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const PACKAGES: &str = "systemd,systemd-sysv,dbus,polkitd,libpam-systemd,login,passwd,tmux,gpg,\
                        libseccomp2,libtss2-esys-3.0.2-0,libtss2-tctildr0";

pub fn scratch() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
}

/// What the command printed. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [printed, complaint] = [&output.stdout, &output.stderr].map(|b| String::from_utf8_lossy(b));
    assert!(output.status.success(), "{command:?}: {}\n{printed}{complaint}", output.status);
    printed.into()
}

pub fn unpack(tree: &Path) {
    output(Command::new("tar").arg("-xf").arg(archive()).arg("-C").arg(tree));
}

/// A task that takes the programs under test.
pub fn xtask(task: &str) -> Command {
    // `cargo xtask` built itself there.
    let debug = scratch().with_file_name("debug");
    let programs = std::env::var_os("VAULTSUDO_BIN").map_or(debug.clone(), PathBuf::from);
    let mut xtask = Command::new(debug.join("xtask"));
    xtask.args([task, "--programs"]).arg(programs);
    xtask
}

/// Kept as one file, so that the user who owns the target folder can delete it.
fn archive() -> PathBuf {
    let release = fs::read_to_string("/etc/os-release").unwrap();
    let suite = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let suite = suite.expect("the service tests need Debian or Ubuntu");
    let mut packages = DefaultHasher::new();
    PACKAGES.hash(&mut packages);
    let archive = scratch().join(format!("{suite}-{:016x}.tar", packages.finish()));

    let turn = File::open(scratch()).unwrap();
    turn.lock().unwrap();
    if !archive.exists() {
        let draft = archive.with_extension("draft.tar");
        let mut bootstrap = Command::new("unshare");
        bootstrap.args(["--mount", "mmdebstrap", "--variant=minbase", "--include", PACKAGES]);
        // The host's proxy, if it has one.
        bootstrap.arg("--setup-hook=cp /etc/apt/apt.conf.d/*prox* \"$1\"/etc/apt/apt.conf.d || :");
        output(bootstrap.arg(suite).arg(&draft).args(sources()));
        fs::rename(draft, &archive).unwrap();
    }
    archive
}

/// The host's apt sources, without those of third parties.
fn sources() -> Vec<String> {
    let format = "$(ORIGIN)|deb $(REPO_URI) $(RELEASE) $(COMPONENT)";
    let mut list = Command::new("apt-get");
    let list = output(list.args(["indextargets", "--format", format, "Created-By: Packages"]));
    let sources = list.lines().filter_map(|line| line.split_once('|'));
    let own = sources.filter(|(origin, _)| ["Debian", "Ubuntu"].contains(origin));
    let mut own: Vec<String> = own.map(|(_, source)| source.into()).collect();
    own.sort();
    own.dedup();
    own
}
