//! One boot of one kernel.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::kernel::Kernel;
use super::share::Share;
use super::verdict::{self, Verdict};
use super::{Plan, init};

const MEMORY: &str = "3G";
/// Longer than any one test waits.
const SILENCE: Duration = Duration::from_secs(15 * 60);
const KERNEL_OPTIONS: &[&str] = &[
    "loglevel=5 panic=-1 oops=panic",
    "lsm=landlock,lockdown,yama,apparmor,bpf",
    // As on Ubuntu: a process may trace only its descendants.
    "sysctl.kernel.yama.ptrace_scope=1",
    // These only cost time under emulation.
    "mitigations=off cryptomgr.notests init_on_alloc=0",
    // QEMU translates a program again for each address that it runs at.
    "norandmaps",
    // A busy host stalls the guest, and spoils its measurement of the TSC's rate.
    "no_timer_check clocksource=hpet nosoftlockup rcupdate.rcu_cpu_stall_suppress=1",
];

pub fn run(plan: &Plan, kernel: &Kernel) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let lent = plan.lent()?;
    let initramfs = init::archive(plan, kernel, &lent, scratch.path())?;
    let share = Share::serve(&lent)?;
    let console = scratch.path().join("console");

    let arch = plan.arch.facts();
    // A guest must not outlive xtask, which takes the share with it.
    let mut qemu = Command::new("setpriv");
    qemu.args(["--pdeathsig", "KILL", &format!("qemu-system-{}", arch.name)]);
    qemu.args(["-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-nic", "none"]);
    qemu.args(["-machine", &format!("{},memory-backend=memory", arch.machine), "-cpu", arch.cpu]);
    qemu.args(["-accel", "tcg,thread=multi", "-smp", &plan.cpus.to_string(), "-m", MEMORY]);
    qemu.args(["-object", &format!("memory-backend-memfd,id=memory,share=on,size={MEMORY}")]);
    qemu.args(["-chardev", &chardev("socket,id=share", &share.socket())]);
    qemu.args(["-device", &format!("vhost-user-fs-pci,chardev=share,tag={}", init::TAG)]);
    qemu.args(["-chardev", &chardev("file,id=console", &console), "-serial", "chardev:console"]);
    qemu.args(["-chardev", "stdio,id=tests", "-device", "virtio-serial-pci"]);
    qemu.args(["-device", "virtconsole,chardev=tests"]);
    qemu.arg("-kernel").arg(kernel.image()).arg("-initrd").arg(initramfs);
    qemu.args(["-append", &format!("console={} {}", arch.console, KERNEL_OPTIONS.join(" "))]);
    let qemu = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let outcome = follow(qemu.context("cannot start QEMU")?, &kernel.release, SILENCE);

    let console = String::from_utf8_lossy(&fs::read(console).unwrap_or_default()).into_owned();
    let verdict = outcome.and_then(|verdict| verdict::healthy(&console).map(|()| verdict));
    let show = |_: &_| eprintln!("xtask: the guest's console:\n{console}{}", share.log());
    let verdict = verdict.inspect_err(show)?;
    verdict.of(plan.suites.iter().map(|suite| suite.name.as_str()))
}

fn chardev(options: &str, path: &Path) -> String {
    format!("{options},path={}", path.to_string_lossy().replace(',', ",,"))
}

/// Shows the tests' output until QEMU ends, or ends it after `silence` with none.
fn follow(mut qemu: Child, label: &str, silence: Duration) -> Result<Verdict> {
    let output = BufReader::new(qemu.stdout.take().expect("the output is piped"));
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || output.split(b'\n').flatten().try_for_each(|l| sender.send(l)));
    let mut verdict = Verdict::default();
    loop {
        match lines.recv_timeout(silence) {
            Ok(line) => {
                let line = String::from_utf8_lossy(&line);
                println!("{label}: {line}");
                verdict.read(&line);
            }
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                qemu.kill()?;
                qemu.wait()?;
                bail!("the guest hung: it printed nothing for {silence:?}");
            }
        }
    }
    let status = qemu.wait()?;
    ensure!(status.success(), "QEMU failed ({status})");
    Ok(verdict)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_guest_is_ended() {
        let guest = Command::new("sleep").arg("inf").stdout(Stdio::piped()).spawn().unwrap();
        let error = follow(guest, "", Duration::from_millis(10)).err().unwrap();
        assert!(error.to_string().contains("hung"));
    }
}
