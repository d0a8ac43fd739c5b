//! docs/containers.md's recipe, in a container that has no init system.

use std::fs;

use vaultsudo_tests::{Host, ROOT, example};

/// The image is this machine's `/usr` with VaultSudo installed. The machine has no systemd to
/// register with, and may have a hybrid cgroup layout.
const RUNNER: &str = r#"
umount --recursive --lazy /sys/fs/cgroup; mount -t cgroup2 cgroup2 /sys/fs/cgroup
export IMAGE=/srv/image OUT=/srv/out SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1
mkdir -p $IMAGE/{usr,etc,home/ci/{.ssh,.cache/pip}} $OUT; cd $IMAGE
mount --bind /usr usr; mount -t tmpfs -o mode=755 tmpfs usr/local; ln -s usr/{bin,sbin,lib,lib64} .
mkdir -p usr/local/{bin,libexec/vaultsudo}; mount --bind /srv/bin usr/local/libexec/vaultsudo
ln -s ../libexec/vaultsudo/vaultsudo{,d,-run} usr/local/bin; install /srv/agent-job usr/local/bin
cp /etc/os-release etc; for file in passwd group; do sed s/sam/ci/g /etc/$file > etc/$file; done
echo keep > home/ci/notes.txt; echo sentinel-key > home/ci/.ssh/id_rsa
chown -R sam: home/ci; chmod 750 home/ci; cd ~sam/project
systemd-nspawn() { command systemd-nspawn --register=no --keep-unit "$@"; }
"#;

const AGENT: &str = "echo done > work.txt; echo > ~/.cache/pip/wheel && echo cached
grep CapEff /proc/self/status; cat ~/.ssh/id_rsa; rm ~/notes.txt; exit 7";

#[test]
fn the_job_works_refuses_what_would_ask_and_leaves_evidence() {
    let host = Host::new();
    fs::write("/srv/agent-job", example("containers", "#!/bin/sh")).unwrap();
    let script = [RUNNER, &example("containers", "systemd-nspawn")].concat();
    let apart = ["unshare", "--mount", "--cgroup", "--pid", "--fork", "--mount-proc"];
    let runner = [&apart[..], &["bash", "-ec", &script, "runner", "sh", "-c", AGENT]].concat();
    let output = host.command(&runner).user(ROOT).start().exits(7);
    assert!(output.stdout.starts_with("cached\nCapEff:\t0000000000000000\n"), "{output:#?}");
    assert!(!output.text().contains("sentinel-key") && !output.text().contains("fanotify"));
    let refused = output.stdout.lines().filter(|line| line.contains(" expired"));
    assert!(matches!(Vec::from_iter(refused)[..], [line] if line.contains("delete ~/notes.txt")));
    assert_eq!(host.read("work.txt"), "done\n");
    assert_eq!(host.read("/srv/image/home/ci/notes.txt"), "keep\n");
    let verify = host.cli(&["audit", "verify", "/srv/out/job.bundle", "--key", "/srv/out/job.pub"]);
    verify.succeeds().mentions("wants to read ~/.ssh/id_rsa");
}
