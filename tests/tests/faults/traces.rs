//! All that a session could leave behind on the machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use vaultsudo_tests::{DEADLINE, Host, wait_until};

pub const BPFFS: &str = "/sys/fs/bpf";

pub struct Traces(Vec<String>);

impl Traces {
    pub fn when_idle(host: &Host) -> Self {
        wait_until("the daemon and its launcher to be alone", || {
            host.sessions().is_empty() && host.processes().len() == 2
        });
        Self::of(host)
    }

    fn of(host: &Host) -> Self {
        let processes = host.processes().into_iter().map(|it| format!("process {}", it.program));
        let cgroups = host.cgroups().into_iter().map(|path| format!("cgroup {}", path.display()));
        let mut traces: Vec<_> = processes.chain(cgroups).collect();
        let mounts = fs::read_to_string("/proc/thread-self/mountinfo").unwrap();
        traces.extend(mounts.lines().map(|line| format!("mount {line}")));
        files(Path::new(BPFFS), &mut traces);
        // Sockets, and the files that describe live sessions.
        files(&host.root().join("run"), &mut traces);
        traces.sort();
        Self(traces)
    }

    #[track_caller]
    pub fn assert_no_more(&self, host: &Host) {
        let start = Instant::now();
        loop {
            let now = Self::of(host).0;
            if now == self.0 {
                return;
            }
            let (now, idle): (BTreeSet<_>, BTreeSet<_>) =
                (now.iter().collect(), self.0.iter().collect());
            let odd: Vec<_> = now.symmetric_difference(&idle).collect();
            assert!(start.elapsed() < DEADLINE, "left behind: {odd:#?}\n{:#?}", host.processes());
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn files(folder: &Path, traces: &mut Vec<String>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        traces.push(format!("file {}", entry.path().display()));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files(&entry.path(), traces);
        }
    }
}
