//! The guest's first files: BusyBox, the modules that reach the share, and a list of commands.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::kernel::Kernel;
use super::verdict::ENDED;
use super::{Lent, Plan};
use crate::cargo::target;
use crate::command::Run;

/// The share's name in the guest.
pub const TAG: &str = "host";
const MODULES: [&str; 3] = ["virtio_pci", "virtio_console", "virtiofs"];
/// Each is a type, its options and its place.
const MOUNTS: [[&str; 3]; 10] = [
    ["proc", "rw", "/proc"],
    ["sysfs", "rw", "/sys"],
    ["securityfs", "rw", "/sys/kernel/security"],
    ["bpf", "mode=700", "/sys/fs/bpf"],
    ["cgroup2", "nsdelegate", "/sys/fs/cgroup"],
    ["devtmpfs", "rw", "/dev"],
    ["devpts", "ptmxmode=666", "/dev/pts"],
    ["tmpfs", "mode=1777", "/dev/shm"],
    ["tmpfs", "mode=1777", "/tmp"],
    ["tmpfs", "mode=755", "/run"],
];
/// Each is a target and a link.
const LINKS: [[&str; 2]; 9] = [
    ["usr/bin", "/bin"],
    ["usr/sbin", "/sbin"],
    ["usr/lib", "/lib"],
    ["usr/lib64", "/lib64"],
    ["/run", "/var/run"],
    ["/proc/self/fd", "/dev/fd"],
    ["fd/0", "/dev/stdin"],
    ["fd/1", "/dev/stdout"],
    ["fd/2", "/dev/stderr"],
];

/// Makes the initramfs in the empty folder `scratch`.
pub fn archive(plan: &Plan, kernel: &Kernel, lent: &[Lent], scratch: &Path) -> Result<PathBuf> {
    let tree = scratch.join("tree");
    fs::create_dir_all(tree.join("vm"))?;
    fs::copy(plan.system.join("bin/busybox"), tree.join("vm/busybox"))?;
    symlink("busybox", tree.join("vm/sh"))?;
    let mut boot = Vec::new();
    for module in kernel.modules(&MODULES)? {
        let name = module.file_name().context("a module has no name")?;
        fs::copy(&module, tree.join(name))?;
        boot.push(format!("insmod {}", quote(name)));
    }
    boot.extend(root(lent)?);
    let modprobe = format!("exec /sbin/modprobe --dirname {} \"$@\"", quote(&kernel.tree));
    for (name, lines) in [("init", boot), ("vm/test", test(plan)), ("vm/modprobe", vec![modprobe])]
    {
        // BusyBox's shell runs its own programs in place of those on PATH, once /proc is there.
        fs::write(tree.join(name), format!("#!/vm/sh -e\n{}\n", lines.join("\n")))?;
        fs::set_permissions(tree.join(name), fs::Permissions::from_mode(0o755))?;
    }

    let (list, archive) = (scratch.join("list"), scratch.join("initramfs"));
    fs::write(&list, Command::new("find").current_dir(&tree).read()? + "\n")?;
    let mut cpio = Command::new("cpio");
    cpio.args(["--create", "--format=newc", "--owner=0:0", "--quiet"]).current_dir(&tree);
    cpio.stdin(File::open(list)?).stdout(File::create(&archive)?).run()?;
    Ok(archive)
}

/// Lays out a root in memory and moves there, since `pivot_root` fails on the initramfs.
fn root(lent: &[Lent]) -> Result<Vec<String>> {
    let mount = |options: String, place: &Path| {
        format!("mkdir -p /new{0}; mount {options} /new{0}", quote(place))
    };
    let mut lines = vec![
        "mkdir -p /proc /share /new; /vm/busybox mount -t proc proc /proc".into(),
        format!("mount -t virtiofs -o ro {TAG} /share"),
        "mount -t tmpfs -o mode=755 root /new; cp -a /vm /new".into(),
        "cd /new; mkdir -p home mnt opt root srv var/lib var/log; mkdir -m 1777 var/tmp".into(),
    ];
    for [kind, options, place] in MOUNTS {
        lines.push(mount(format!("-t {kind} -o {options} {kind}"), place.as_ref()));
    }
    lines.extend(LINKS.map(|[target, link]| format!("ln -s {target} /new{link}")));
    for (index, Lent { place, .. }) in lent.iter().enumerate() {
        lines.push(mount(format!("-o bind /share/{index}"), place));
    }
    // Where cargo lets tests write.
    let scratch = target()?.join("tmp");
    fs::create_dir_all(&scratch)?;
    lines.push(mount("-t tmpfs tmpfs".into(), &crate::suite::real(&scratch)?));
    lines.push("exec switch_root /new /vm/test".into());
    Ok(lines)
}

fn test(plan: &Plan) -> Vec<String> {
    let mut lines = vec![
        "exec </dev/null >/dev/hvc0 2>&1; stty -F /dev/hvc0 raw".into(),
        "echo /vm/modprobe >/proc/sys/kernel/modprobe".into(),
        // As under systemd. The kernel's own is 4096.
        "ulimit -Hn 524288".into(),
        "ip link set lo up".into(),
        "export TERM=dumb HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin".into(),
        format!("export VAULTSUDO_BIN={}", quote(&plan.programs)),
        "export VAULTSUDO_SLOWDOWN=5".into(),
        "set +e".into(),
    ];
    lines.extend(plan.tools.iter().map(|tools| format!("export VAULTSUDO_TOOLS={}", quote(tools))));
    for suite in &plan.suites {
        let arguments: Vec<_> = suite.arguments.iter().map(quote).collect();
        let (folder, program) = (quote(&suite.folder), quote(&suite.program));
        lines.push(format!("cd {folder} && {program} {}", arguments.join(" ")));
        lines.push(format!("echo {} $?", quote(format!("{ENDED}{}", suite.name))));
    }
    // The kernel frees cgroups and eBPF programs a moment later, and may warn only then.
    lines.push("sleep 1; poweroff -f".into());
    lines
}

fn quote(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quoted_word_reaches_the_program_unchanged() {
        let word = "it's $HOME; `id` \"*\"\n\\";
        let script = format!("printf %s {}", quote(word));
        assert_eq!(Command::new("sh").args(["-c", &script]).read().unwrap(), word);
    }
}
