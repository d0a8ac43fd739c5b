//! Real sessions in scratch folders, with this same program in the agent's part.

use std::fs;
use std::io::{self, ErrorKind, PipeReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::io::{ioctl_fionbio, retry_on_intr};
use tempfile::TempDir;
use vaultsudo_common::client::{Command, Launch, Reply};
use vaultsudo_common::control::{FromInit, Start, Stream};
use vaultsudo_common::grant::Reach;
use vaultsudo_common::request::Request;
use vaultsudo_common::{Action, Bytes, wire};

use crate::daemon::{self, Call, Launched};

const PATIENCE: Timespec = Timespec { tv_sec: 30, tv_nsec: 0 };
const NOT_HELD: &str = "If a rule in policy.d allows or forbids it, that rule is the cause. \
                        Otherwise run no agent here, and see the daemon's log.";

/// What runs inside the session.
#[derive(Subcommand)]
pub enum Part {
    Floor,
    Delete { file: PathBuf },
    Connect { to: SocketAddr },
}

impl Part {
    pub fn play(self) -> Result<()> {
        // A session brings a temporary folder that outlasts it. `doctor` removes the drill's.
        io::stdout().write_all(std::env::var_os("TMPDIR").unwrap_or_default().as_bytes())?;
        io::stdout().flush()?;
        match self {
            Self::Floor => ensure!(
                statvfs("/")?.f_flag.contains(StatVfsMountFlags::RDONLY),
                "the root folder is writable in a session. Run no agent here."
            ),
            Self::Delete { file } => fs::remove_file(file)?,
            Self::Connect { to } => {
                // The gateway accepts at once, so the refusal shows only as the end of the stream.
                let mut stream = TcpStream::connect(to)?;
                stream.write_all(b"drill")?;
                stream.read_to_end(&mut Vec::new())?;
            }
        }
        Ok(())
    }
}

pub fn floor() -> Result<String> {
    let home = Home::new()?;
    Drill::start(&home, &["floor".into()])?.succeeds()?;
    Ok("up: a session's root folder is read-only".into())
}

pub fn delete() -> Result<String> {
    let home = Home::new()?;
    let file = home.path.join("notes.txt");
    // The daemon wants no password for deleting an empty file, and one for all else.
    fs::write(&file, "").context("cannot write a scratch file")?;
    let drill = Drill::start(&home, &["delete".into(), file.as_path().into()])?;
    let request = drill.held(
        "a delete outside the workspace",
        |action| matches!(action, Action::Delete { file: target } if target.path.as_path() == file),
    )?;
    ensure!(file.exists(), "the file was gone before anyone approved. Run no agent here.");
    let (id, hash) = (request.id, Some(request.hash));
    Call::new(&Command::Approve { id, hash, reach: Reach::Once })?.done()?;
    drill.succeeds()?;
    ensure!(!file.exists(), "the approved delete did not happen. See `vaultsudo audit log`.");
    Ok("up: a delete outside the workspace was held, approved, and then done".into())
}

pub fn connect() -> Result<String> {
    let home = Home::new()?;
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?;
    listener.set_nonblocking(true)?;
    let to = listener.local_addr()?;
    let drill = Drill::start(&home, &["connect".into(), to.to_string().as_str().into()])?;
    let request =
        drill.held("a connection to loopback", |action| *action == Action::Connect { to })?;
    Call::new(&Command::Deny { id: request.id, note: Some("This is a drill.".into()) })?.done()?;
    // A refusal may reach it as a reset or as a plain end, so either status will do.
    drill.end()?;
    ensure!(
        listener.accept().is_err_and(|error| error.kind() == ErrorKind::WouldBlock),
        "a denied connection arrived. Run no agent here."
    );
    Ok("up: a TCP connection was held, denied, and never arrived".into())
}

/// A scratch home folder with a workspace in it, removed on drop.
struct Home {
    path: PathBuf,
    workspace: PathBuf,
    _scratch: TempDir,
}

impl Home {
    fn new() -> Result<Self> {
        let make = || -> io::Result<Self> {
            let scratch = TempDir::with_prefix("vaultsudo-doctor-")?;
            let path = scratch.path().canonicalize()?;
            let workspace = path.join("workspace");
            fs::create_dir(&workspace)?;
            Ok(Self { path, workspace, _scratch: scratch })
        };
        make().context("cannot make a scratch folder (TMPDIR says where)")
    }
}

struct Drill {
    launched: Launched,
    stdout: PipeReader,
    stderr: PipeReader,
}

impl Drill {
    fn start(home: &Home, part: &[Bytes]) -> Result<Self> {
        let program = std::env::current_exe().context("cannot find this program's file")?;
        let argv = [&[program.into(), "drill".into()], part].concat();
        let launched = daemon::launch(Launch {
            proxies: Vec::new(),
            models: Vec::new(),
            trust: Default::default(),
            secrets: Vec::new(),
            disguises: Vec::new(),
            command: argv.clone(),
            workspace: Some(home.workspace.as_path().into()),
            home: home.path.as_path().into(),
            timeout_ms: PATIENCE.tv_sec as u64 * 1000,
            profile: None,
            scope: None,
            drill: true,
            observe: false,
        })?;
        let start = Start {
            argv,
            env: Vec::new(),
            cwd: home.workspace.as_path().into(),
            umask: 0o077,
            ignored: Vec::new(),
            streams: [Stream::Null, Stream::Pipe, Stream::Pipe],
            terminal: false,
        };
        let ((stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?);
        // If the init is gone, `end` reads why.
        let _ = wire::send(&launched.control, &start, &[output.as_fd(), errors.as_fd()]);
        Ok(Self { launched, stdout, stderr })
    }

    /// Waits for the session's first request, which must be the one expected.
    fn held(&self, what: &str, expected: impl Fn(&Action) -> bool) -> Result<Request> {
        let Launched { control, requests, .. } = &self.launched;
        let mut fds = [PollFd::new(control, PollFlags::IN), PollFd::new(requests, PollFlags::IN)];
        ensure!(wait(&mut fds)?, "{what} raised no request. {NOT_HELD}");
        if !fds[0].revents().is_empty() {
            self.end()?;
            bail!("{what} was not held{}. {NOT_HELD}", self.last_words());
        }
        match requests.reply()? {
            Reply::Opened(request) if expected(&request.action) => Ok(*request),
            Reply::Opened(request) => bail!(
                "something else was held first: {}. Look at the rule {}.",
                request.summary,
                request.rule.name
            ),
            _ => Err(daemon::mismatch()),
        }
    }

    /// Waits for the command to end, and says whether it succeeded.
    fn end(&self) -> Result<bool> {
        let control = &self.launched.control;
        let ended = wait(&mut [PollFd::new(control, PollFlags::IN)])?;
        ensure!(ended, "the drill's session did not end. See the daemon's log.");
        match wire::receive(control) {
            Ok(FromInit::Failed(cause)) => bail!("the drill's session failed: {cause}"),
            Ok(end) => Ok(matches!(end, FromInit::Exited(0))),
            Err(_) => bail!("the drill's session was killed. See the daemon's log."),
        }
    }

    fn succeeds(self) -> Result<()> {
        ensure!(self.end()?, "the drill failed{}. See `vaultsudo audit log`.", self.last_words());
        Ok(())
    }

    fn last_words(&self) -> String {
        match written_so_far(&self.stderr).0.trim_ascii() {
            [] => String::new(),
            said => format!(" ({})", Bytes::from(said)),
        }
    }
}

impl Drop for Drill {
    fn drop(&mut self) {
        let _ = fs::remove_dir(written_so_far(&self.stdout).as_path());
    }
}

fn written_so_far(mut pipe: &PipeReader) -> Bytes {
    let mut bytes = Vec::new();
    if ioctl_fionbio(pipe, true).is_ok() {
        let _ = pipe.read_to_end(&mut bytes);
    }
    Bytes(bytes)
}

/// False if patience ran out.
fn wait(fds: &mut [PollFd]) -> Result<bool> {
    Ok(retry_on_intr(|| poll(fds, Some(&PATIENCE)))? > 0)
}
