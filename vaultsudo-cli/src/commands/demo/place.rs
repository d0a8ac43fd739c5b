//! Where the demo plays: a `/home` and a `/tmp` in memory that only it and its children see.
//! However it ends, the kernel takes them away, so no file is ever written to the real machine.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{CWD, Mode};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount, mount_change,
    move_mount, open_tree,
};
use vaultsudo_common::Bytes;

const NEEDED: [&str; 5] = [
    "vaultsudo-run",
    "vaultsudod",
    "vaultsudo-launcher",
    "vaultsudo-supervisor",
    "vaultsudo-gateway",
];

pub struct Place {
    top: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// The daemon's.
    pub root: PathBuf,
}

impl Place {
    pub fn enter() -> Result<Self> {
        let mut programs = env::current_exe().context("cannot find this program's folder")?;
        programs.pop();
        for program in NEEDED.map(|name| programs.join(name)) {
            ensure!(
                program.is_file(),
                "the demo needs {}. VaultSudo's programs belong in one folder.",
                Bytes::from(program)
            );
        }
        unshare(CloneFlags::CLONE_NEWNS).context(
            "the demo needs all of root's rights, which a session or an ordinary container lacks. \
             Run it on the machine itself, or in a privileged container. It cannot have mounts of \
             its own",
        )?;
        Self::make(&programs).context("the demo cannot make its scratch folder")
    }

    fn make(programs: &Path) -> Result<Self> {
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        // They may be in a folder that is about to be hidden, or that only root can enter.
        let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let programs = open_tree(CWD, programs, copy | OpenTreeFlags::AT_RECURSIVE)?;
        for (folder, mode) in [("/home", c"mode=755"), ("/tmp", c"mode=1777")] {
            mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, mode)
                .with_context(|| format!("cannot cover {folder}"))?;
        }
        // A daemon names its cgroups after its folder, so two demos must not share that name.
        let top = tempfile::TempDir::with_prefix_in(".stage-", "/home")?.keep();
        rustix::fs::chmod(&top, Mode::from_raw_mode(0o755))?;
        let (home, root) = (PathBuf::from("/home/demo"), top.join("daemon"));
        let place = Self { workspace: home.join("shop"), home, root, top };
        fs::create_dir_all(&place.workspace)?;
        fs::create_dir(place.file("bin"))?;
        move_mount(programs, "", CWD, place.file("bin"), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        Ok(place)
    }

    /// Beside the home folder.
    pub fn file(&self, name: &str) -> PathBuf {
        self.top.join(name)
    }

    /// `~/` is the scratch home, and any other path starts from the workspace.
    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.workspace.join(path), |it| self.home.join(it))
    }

    /// With the scratch home written as `~`, and the agent by its name alone.
    pub fn shorten(&self, text: &str) -> String {
        text.replace(&*self.home.to_string_lossy(), "~")
            .replace(&*self.file("").to_string_lossy(), "")
    }

    /// One of VaultSudo's programs, unless the path is absolute. It learns nothing of the person's
    /// environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.file("bin").join(program));
        command.env_clear().env("HOME", &self.home).env("VAULTSUDO_ROOT", &self.root);
        command.env("PATH", "/usr/bin:/bin").env("VAULTSUDO_NO_LOGIN_FOLDERS", "1");
        command.current_dir(&self.workspace).stdin(Stdio::null());
        command
    }
}
