//! A disk that is full or failing.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use libseccomp::{ScmpAction, ScmpFilterContext, ScmpSyscall};
use rustix::io::Errno;
use tempfile::TempDir;
use vaultsudo_audit::{Chain, Error, verify};

use crate::scratch::{Scratch, entry};

/// A small tmpfs in the private mount namespace of a child, which lives until its input closes.
struct SmallDisk {
    holder: Child,
    path: PathBuf,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn new() -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let mut holder = Command::new("unshare")
            .args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"))
            .args(["--mount", "--propagation=private", "sh", "-c"])
            .arg(r#"mount -t tmpfs -o size=512k tmpfs "$0" && cd "$0" && echo ready && read _"#)
            .arg(mount_point.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut said = String::new();
        BufReader::new(holder.stdout.take().unwrap()).read_line(&mut said).unwrap();
        assert_eq!(said, "ready\n", "this test needs root, or user namespaces");
        let path = format!("/proc/{}/cwd", holder.id()).into();
        Self { holder, path, _mount_point: mount_point }
    }

    fn fill(&self) {
        let error = fs::write(self.path.join("ballast"), vec![1; 1 << 20]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.path.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}

/// Runs `work` on a thread of its own, on which these system calls fail with EIO.
fn failing<T: Send>(calls: &[&str], work: impl FnOnce() -> T + Send) -> T {
    let filtered = || {
        let mut filter = ScmpFilterContext::new(ScmpAction::Allow).unwrap();
        for call in calls {
            let fail = ScmpAction::Errno(Errno::IO.raw_os_error());
            filter.add_rule(fail, ScmpSyscall::from_name(call).unwrap()).unwrap();
        }
        filter.load().unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

fn is_full<T>(result: Result<T, Error>) -> bool {
    matches!(result, Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::StorageFull)
}

#[test]
fn a_full_disk_takes_none_of_a_batch_until_there_is_space() {
    let disk = SmallDisk::new();
    let chain = Scratch::within(&disk.path);
    chain.add(1);
    let before = chain.bytes();
    disk.fill();

    // The first of these would fit in the page that the chain already has.
    let batch = [entry("small"), entry(&"x".repeat(100_000))];
    let mut writer = chain.open();
    assert!(is_full(writer.append(&batch)));
    assert_eq!((chain.bytes(), chain.verified()), (before, 1));

    disk.free();
    assert_eq!(writer.append(&batch).unwrap()[0].seq, 2);
    assert_eq!(chain.verified(), 3);
}

#[test]
fn a_first_start_on_a_full_disk_leaves_no_half_key() {
    let disk = SmallDisk::new();
    let chain = Scratch::within(&disk.path);
    disk.fill();
    assert!(is_full(Chain::open(&chain.layout)));
    assert!(!chain.key().exists());
    disk.free();
    assert_eq!((chain.add(1), chain.verified()), (1, 1));
}

#[test]
fn a_failed_sync_is_not_acknowledged_and_does_not_move_the_note() {
    for calls in [&["fdatasync"][..], &["fdatasync", "ftruncate"]] {
        let chain = Scratch::with(1);
        let mut writer = chain.open();
        let note = fs::read(chain.note()).unwrap();
        for _ in 0..2 {
            failing(calls, || writer.append(&[entry("lost"), entry("lost")])).unwrap_err();
        }
        assert_eq!(fs::read(chain.note()).unwrap(), note);

        assert_eq!(writer.append(&[entry("kept")]).unwrap()[0].seq, 2);
        assert!(!chain.lines().concat().contains("lost"));
        assert_eq!(chain.verified(), 2);
    }
}

#[test]
fn a_writer_that_takes_writes_back_never_alarms_a_verifier() {
    let chain = Scratch::with(1);
    let mut writer = chain.open();
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let verifier = scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                verify(&chain.layout).unwrap();
            }
        });
        for _ in 0..12 {
            // Longer than a reader's buffer, so that a reader can hold half of it.
            let lost = [entry(&"x".repeat(100_000))];
            let failed = failing(&["fdatasync"], || writer.append(&lost)).is_err();
            if !(failed && writer.append(&[entry(&"y".repeat(70_000))]).is_ok()) {
                break;
            }
        }
        done.store(true, Ordering::Relaxed);
        verifier.join().unwrap();
    });
    assert_eq!(chain.verified(), 13);
}
