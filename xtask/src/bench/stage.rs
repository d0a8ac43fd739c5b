//! The scratch folders that the contenders run in, as an unprivileged user.

use std::env;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::json;

use super::contender::{Contender, TRAP_ONLY, bare};
use super::report::median;
use crate::command::{Run, wait_for};
use crate::daemon::{Daemon, Root};
use crate::{cargo, install, servers};

/// Not in /tmp, which sandboxes treat specially. One fixed place, so that the next run clears up
/// after an interrupted one.
const STAGE: &str = "/var/lib/vaultsudo-bench";
pub const NOBODY: u32 = 65534;

/// Prints the nanoseconds that it took, so that the sandbox's start is not counted.
const JOB: &str = r#"set -e; export TMPDIR="$PWD"; start=$(date +%s%N)
for i in $(seq "$1"); do mkdir -p job/$i; tar -xf ../tree.tar -C job/$i; done
grep -r -c include job >/dev/null
for i in $(seq $((3 * $1))); do cc -O1 -o job/program ../program.c; done
rm -rf job; echo $(($(date +%s%N) - start))"#;

/// `timed COUNT LINE` prints the mean microseconds of that command line.
const PRELUDE: &str = r#"set -eo pipefail
timed() {
    local i start=${EPOCHREALTIME/./}
    for ((i = 0; i < $1; i++)); do eval "$2" >/dev/null; done
    printf '%s ' $(((${EPOCHREALTIME/./} - start) / $1))
}
"#;

/// What the job compiles.
const PROGRAM: &str = "#include <fcntl.h>\n#include <spawn.h>\n#include <stdio.h>\n\
    #include <stdlib.h>\n#include <sys/stat.h>\n#include <sys/wait.h>\n#include <time.h>\n\
    #include <unistd.h>\nint main(void) { return printf(\"%ld\\n\", (long)time(NULL)) < 0; }\n";

#[derive(Clone, Copy)]
pub enum Medium {
    Tmpfs,
    Disk,
}

impl Medium {
    fn folder(self) -> PathBuf {
        Path::new(STAGE).join(match self {
            Self::Tmpfs => "tmpfs",
            Self::Disk => "disk",
        })
    }

    pub fn home(self) -> PathBuf {
        self.folder().join("home")
    }

    pub fn data(self) -> PathBuf {
        self.folder().join("data")
    }

    pub fn work(self) -> PathBuf {
        self.data().join("work")
    }

    fn furnish(self) -> Result<()> {
        fs::create_dir_all(self.work())?;
        fs::create_dir_all(self.home().join(".codex"))?;
        for (file, hosts) in
            [("srt.json", &[][..]), ("srt-online.json", &["passed.test", super::network::ADDRESS])]
        {
            let srt = json!({
                "network": {"allowedDomains": hosts, "deniedDomains": []},
                "filesystem": {"denyRead": [], "allowWrite": [self.work()], "denyWrite": []},
            });
            fs::write(self.home().join(file), srt.to_string())?;
        }
        fs::write(self.data().join("job.sh"), JOB)?;
        fs::write(self.data().join("program.c"), PROGRAM)?;
        fs::copy(cargo::release()?.join("probe"), self.data().join("probe"))?;
        let tree = self.data().join("tree.tar");
        Command::new("tar").arg("-cf").arg(tree).args(["-C", "/usr", "include"]).run()?;
        Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(self.folder()).run()
    }
}

pub struct Stage {
    /// On disk, so that an approval pays for a real sync.
    pub root: Root,
    /// How many times the usual size a task is.
    pub scale: u32,
    _lock: File,
}

impl Stage {
    pub fn build(scale: u32) -> Result<Self> {
        rustix::process::umask(Mode::from(0o022));
        fs::create_dir_all(STAGE)?;
        let lock = File::open(STAGE)?;
        lock.try_lock().context("another benchmark is running; wait for it to end")?;
        for leftover in fs::read_dir(STAGE)? {
            fs::remove_dir_all(leftover?.path())?;
        }
        let stage = Self { root: Root(Path::new(STAGE).join("daemon")), scale, _lock: lock };
        install::programs(&cargo::release()?, &stage.root.programs())?;
        fs::copy(cargo::release()?.join(TRAP_ONLY), stage.root.programs().join(TRAP_ONLY))?;
        fs::create_dir(Medium::Tmpfs.folder())?;
        let options = c"mode=755,nr_inodes=0";
        mount("bench", Medium::Tmpfs.folder(), "tmpfs", MountFlags::empty(), options)?;
        Medium::Tmpfs.furnish()?;
        Medium::Disk.furnish()?;
        Ok(stage)
    }

    /// Replaces the rules that the next daemon has beside the built-in ones.
    pub fn set_rules(&self, text: &str) -> Result<()> {
        let folder = self.root.0.join("policy.d");
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join("bench.toml"), text)?)
    }

    /// So many times the usual size.
    pub fn scaled(&self, usual: usize) -> usize {
        usual * self.scale as usize
    }

    pub fn daemon(&self) -> Result<Daemon> {
        let mut command = self.root.daemon();
        // Without this a private daemon uses no bus, so held calls raise no dialog.
        command.env_remove("DBUS_SYSTEM_BUS_ADDRESS");
        let mut daemon = Daemon(self.root.spawn_logged(&mut command)?);
        self.root.wait_until_served(&mut daemon.0)?;
        Ok(daemon)
    }

    /// Empties the workspace, and returns the contender's command, to which the task is added.
    pub fn under(&self, contender: &Contender, medium: Medium) -> Result<Command> {
        let (home, data, work) = (medium.home(), medium.data(), medium.work());
        for leftover in fs::read_dir(&work)? {
            let leftover = leftover?.path();
            fs::remove_dir_all(&leftover).or_else(|_| fs::remove_file(&leftover))?;
        }
        // Nobody pays for the writes of the turn before.
        rustix::fs::syncfs(File::open(&work)?)?;
        let fill = |word: &str| {
            word.replace("{home}", &home.to_string_lossy())
                .replace("{data}", &data.to_string_lossy())
                .replace("{work}", &work.to_string_lossy())
        };
        let mut command = Command::new(contender.program());
        command
            .args(contender.words().skip(1).map(fill))
            .current_dir(&work)
            .uid(NOBODY)
            .gid(NOBODY)
            .env_clear()
            .env("PATH", format!("{}:{}", self.root.programs().display(), env::var("PATH")?))
            .env("HOME", &home)
            .env("VAULTSUDO_ROOT", &self.root.0)
            .env("NONO_NO_UPDATE_CHECK", "1");
        Ok(command)
    }

    /// The file-heavy job, in milliseconds.
    pub fn job(&self, contender: &Contender, medium: Medium) -> Result<f64> {
        let mut job = self.under(contender, medium)?;
        let [nanoseconds] =
            numbers(&job.args(["sh", "../job.sh", &self.scale.to_string()]).read()?)?;
        Ok(nanoseconds / 1e6)
    }

    pub fn probe(&self, contender: &Contender, task: &str) -> Result<Command> {
        let mut command = self.under(contender, Medium::Tmpfs)?;
        command.arg(Medium::Tmpfs.data().join("probe")).arg(task);
        Ok(command)
    }

    /// A bash script on tmpfs, which has [`PRELUDE`] and `$SCALE`.
    pub fn script(&self, contender: &Contender, script: &str) -> Result<Command> {
        let mut command = self.under(contender, Medium::Tmpfs)?;
        command.args(["bash", "-c", &format!("{PRELUDE}{script}"), "bench"]);
        command.env("SCALE", self.scale.to_string());
        Ok(command)
    }

    /// Runs the script bare, and returns once it listens on that port of loopback.
    pub fn serve(&self, script: &str, port: u16) -> Result<Daemon> {
        let log = Path::new(STAGE).join(format!("tmpfs/{port}.log"));
        let (mut command, file) = (self.script(bare(), script)?, File::create(&log)?);
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut server = Daemon(command.spawn()?);
        wait_for(&format!("a server on port {port}"), || {
            let has_ended = server.0.try_wait()?.is_some();
            ensure!(!has_ended, "a server did not start:\n{}", fs::read_to_string(&log)?);
            Ok(TcpStream::connect(("127.0.0.1", port)).ok())
        })?;
        Ok(server)
    }

    /// Returns what the command printed. Its first question gets a grant for the session, and a
    /// second is an error. The notice says when, so no polling disturbs what is timed.
    pub fn granting(&self, command: &mut Command) -> Result<String> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn()?;
        let (mut said, mut has_asked) = (String::new(), false);
        for line in BufReader::new(child.stderr.take().expect("it is piped")).lines() {
            let line = line?;
            let offer = line.split_once(" vaultsudo approve ");
            if let Some(id) = offer.and_then(|(_, rest)| rest.split(' ').next()) {
                let answer =
                    if has_asked { &["deny", id][..] } else { &["approve", id, "--session"] };
                self.root.command("vaultsudo").args(answer).read()?;
                has_asked = true;
            }
            said += &format!("\n{line}");
        }
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "a task failed ({}):{said}", output.status);
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Copies the servers to `../servers`, since the checkout may be closed to the user.
    pub fn copy_servers(&self) -> Result<()> {
        let copy = Medium::Tmpfs.data().join("servers");
        Command::new("cp").arg("-a").arg(servers::folder()?.join(".")).arg(copy).run()
    }

    /// Makes a folder of the user's, outside the workspace.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let folder = Medium::Tmpfs.folder().join(name);
        fs::create_dir(&folder)?;
        chown(&folder, Some(NOBODY), Some(NOBODY))?;
        Ok(folder)
    }

    /// Makes a file of the user's, outside the workspace.
    pub fn precious_file(&self) -> Result<PathBuf> {
        let file = Medium::Tmpfs.home().join("notes.txt");
        fs::write(&file, "notes")?;
        chown(&file, Some(NOBODY), Some(NOBODY))?;
        Ok(file)
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        _ = unmount(Medium::Tmpfs.folder(), UnmountFlags::DETACH);
        if let Err(error) = fs::remove_dir_all(STAGE) {
            eprintln!("xtask: cannot remove {STAGE}: {error}");
        }
    }
}

/// Milliseconds from the command's start to its exit. What it prints is dropped.
pub fn time(command: &mut Command) -> Result<f64> {
    let before = Instant::now();
    command.stdout(Stdio::null()).read()?;
    Ok(before.elapsed().as_secs_f64() * 1e3)
}

/// The median of so many runs.
pub fn typical_time(runs: u32, command: &mut Command) -> Result<f64> {
    Ok(median((0..runs).map(|_| time(command)).collect::<Result<_>>()?))
}

/// The numbers on the last line, since a sandbox may print lines of its own first.
pub fn numbers<const N: usize>(printed: &str) -> Result<[f64; N]> {
    let words = printed.lines().last().unwrap_or_default().split_whitespace();
    let numbers: Option<Vec<f64>> = words.map(|word| word.parse().ok()).collect();
    let numbers = numbers.and_then(|numbers| numbers.try_into().ok());
    numbers.with_context(|| format!("expected {N} numbers, and got {printed:?}"))
}
