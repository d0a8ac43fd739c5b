//! A thread that sees nothing but a scratch tree, so that no path can lead it to a real file.

use std::fs;
use std::sync::mpsc::{Sender, channel};

use nix::sched::{CloneFlags, unshare};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, mount_remount, unmount,
};
use rustix::process::{chdir, pivot_root};

/// The one writable folder.
pub const ZONE: &str = "/zone";

pub struct Jail {
    pub tid: u32,
    orders: Sender<Box<dyn FnOnce() + Send>>,
}

impl Jail {
    #[expect(clippy::new_without_default, reason = "it starts a thread and mounts")]
    pub fn new() -> Self {
        let (orders, queue) = channel::<Box<dyn FnOnce() + Send>>();
        std::thread::spawn(move || {
            enter();
            queue.into_iter().for_each(|order| order());
        });
        let mut jail = Self { tid: 0, orders };
        jail.tid = jail.run(|| rustix::thread::gettid().as_raw_nonzero().get() as u32);
        jail
    }

    pub fn run<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = channel();
        self.orders.send(Box::new(move || drop(done.send(task())))).unwrap();
        result.recv().unwrap()
    }

    /// Also makes the zone the working folder.
    pub fn empty(&self) {
        self.run(|| {
            chdir(ZONE).unwrap();
            for path in fs::read_dir(ZONE).unwrap().map(|entry| entry.unwrap().path()) {
                fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            }
        });
    }
}

/// Its `/proc` is a plain file system, since a real one has links that lead out.
fn enter() {
    unshare(CloneFlags::CLONE_NEWNS).expect("this target needs root");
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    let own = fs::File::open("/proc/thread-self").unwrap();
    let fresh = |place| mount("scratch", place, "tmpfs", MountFlags::empty(), c"size=8m").unwrap();
    fresh("/tmp");
    chdir("/tmp").and_then(|()| pivot_root(".", ".")).unwrap();
    unmount(".", UnmountFlags::DETACH).and_then(|()| chdir("/")).unwrap();
    for place in [ZONE, "/proc", "/dev/pts"] {
        fs::create_dir_all(place).unwrap();
        fresh(place);
    }
    let flags = rustix::fs::OFlags::RDONLY;
    let mounts = rustix::fs::openat(own, "mountinfo", flags, rustix::fs::Mode::empty()).unwrap();
    fs::create_dir("/proc/1").unwrap();
    fs::write("/proc/1/mountinfo", std::io::read_to_string(fs::File::from(mounts)).unwrap())
        .unwrap();
    for place in ["/", "/proc", "/dev/pts"] {
        mount_remount(place, MountFlags::RDONLY | MountFlags::BIND, "").unwrap();
    }
}
