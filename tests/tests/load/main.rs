//! Many sessions and held calls at once, and each limit on them.

mod crowd;
mod limits;

use std::os::unix::fs::chown;
use std::sync::atomic::{AtomicU32, Ordering};

use vaultsudo_tests::{Host, Job, User, wait_for};

/// The kernel counts each session against its user across the whole machine, so a test with many
/// takes a user that no other test has.
fn lone_user() -> User {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let uid = 100_000 + 16 * std::process::id() + COUNT.fetch_add(1, Ordering::Relaxed);
    let user = User { name: "lone", uid, home: "/home/lone" };
    std::fs::create_dir_all(user.workspace()).unwrap();
    for folder in [user.home, &user.workspace()] {
        chown(folder, Some(uid), Some(uid)).unwrap();
    }
    user
}

/// Starts `count` sessions at once. Each runs `script` with its number in `$1`, and they share one
/// input.
fn sessions(host: &Host, user: User, count: usize, script: &str) -> Job {
    let all = format!(
        "for n in {{1..{count}}}; do vaultsudo-run --timeout 1h bash -c \"$0\" - $n <&0 & done; wait"
    );
    host.command(&["bash", "-c", &all, script]).user(user).start()
}

/// Waits for as long as the count keeps rising, so a slow machine is no failure.
#[track_caller]
fn wait_for_count(what: &str, wanted: usize, mut count: impl FnMut() -> usize) {
    let mut reached = 0;
    while reached < wanted {
        reached = wait_for(&format!("more than {reached} {what}"), || {
            Some(count()).filter(|&now| now > reached)
        });
    }
    assert_eq!(reached, wanted, "too many {what}");
}
