//! Standard input, output and error. A descriptor carries the host's mounts with it, so only
//! anonymous pipes enter a session, and everything else is copied through one.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::thread::{Builder, JoinHandle};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, SeekFrom, fstat, fstatfs, makedev};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, retry_on_intr};
use rustix::stdio;
use vaultsudo_common::control::Stream;

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const CHUNK: usize = 64 << 10;
const STANDARD: [BorrowedFd<'static>; 3] = [stdio::stdin(), stdio::stdout(), stdio::stderr()];

enum Route {
    Terminal,
    Null,
    /// An anonymous pipe, handed over as it is.
    Direct,
    Relayed {
        reader: PipeReader,
        writer: PipeWriter,
    },
    /// Standard error leads to the same file as a relayed standard output. One pipe keeps the order.
    WithOutput,
}

pub struct Streams([Route; 3]);

/// The threads that copy.
pub struct Relays {
    /// Closed when the session is over.
    running: PipeWriter,
    outputs: Vec<JoinHandle<io::Result<()>>>,
    rewind: Option<Rewind>,
}

/// What it takes to give back the part of a regular file that the command did not read.
struct Rewind {
    file: OwnedFd,
    start: u64,
    pipe: PipeReader,
    feeder: JoinHandle<u64>,
}

impl Streams {
    /// A closed descriptor needs no case, since Rust's runtime has opened `/dev/null` in its place.
    pub fn inspect() -> io::Result<Self> {
        let [input, output, error] = STANDARD;
        let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let output_route = route(output)?;
        let error_route = match output_route {
            Route::Relayed { .. } if identity(output)? == identity(error)? => Route::WithOutput,
            _ => route(error)?,
        };
        Ok(Self([route(input)?, output_route, error_route]))
    }

    pub fn layout(&self) -> [Stream; 3] {
        self.0.each_ref().map(|route| match route {
            Route::Terminal => Stream::Terminal,
            Route::Null => Stream::Null,
            Route::Direct | Route::Relayed { .. } | Route::WithOutput => Stream::Pipe,
        })
    }

    pub fn has_terminal(&self) -> bool {
        self.layout().contains(&Stream::Terminal)
    }

    /// The first of these streams that is a terminal.
    pub fn terminal_among(&self, numbers: [usize; 3]) -> Option<BorrowedFd<'static>> {
        numbers.into_iter().find(|&n| matches!(self.0[n], Route::Terminal)).map(|n| STANDARD[n])
    }

    /// Whether output goes to another program, which may be a pager.
    pub fn feeds_a_program(&self) -> bool {
        // Some shells make their pipelines of sockets.
        let leads_on = |fd| matches!(file_type(fd), Ok(FileType::Fifo | FileType::Socket));
        STANDARD[1..].iter().copied().any(leads_on)
    }

    /// The session's end of each [`Stream::Pipe`].
    pub fn pipes(&self) -> Vec<BorrowedFd<'_>> {
        (0..3).filter_map(|number| self.pipe(number)).collect()
    }

    fn pipe(&self, number: usize) -> Option<BorrowedFd<'_>> {
        match &self.0[number] {
            Route::Terminal | Route::Null => None,
            Route::Direct => Some(STANDARD[number]),
            Route::Relayed { reader, .. } if number == 0 => Some(reader.as_fd()),
            Route::Relayed { writer, .. } => Some(writer.as_fd()),
            Route::WithOutput => self.pipe(1),
        }
    }

    pub fn relay(self) -> io::Result<Relays> {
        let layout = self.layout();
        let (over, running) = io::pipe()?;
        let mut relays = Relays { running, outputs: Vec::new(), rewind: None };
        for (number, route) in self.0.into_iter().enumerate() {
            let Route::Relayed { reader, writer } = route else { continue };
            let (file, over) = (STANDARD[number].try_clone_to_owned()?, over.try_clone()?);
            if number == 0 {
                relays.rewind = start_feeding(file, reader, writer, over)?;
            } else {
                relays.outputs.push(Builder::new().spawn(move || collect(reader, file, over))?);
            }
        }
        // With our copies gone, the far side notices when the command closes its input or output.
        let null = File::options().read(true).write(true).open("/dev/null")?;
        if layout[0] == Stream::Pipe {
            stdio::dup2_stdin(&null)?;
        }
        if layout[1] == Stream::Pipe {
            stdio::dup2_stdout(&null)?;
        }
        Ok(relays)
    }
}

impl Relays {
    /// Waits until all that the command wrote has been passed on.
    pub fn finish(self) -> Result<()> {
        drop(self.running);
        let rewound = self.rewind.map_or(Ok(()), Rewind::apply);
        let written: Vec<_> = self.outputs.into_iter().map(join).collect();
        rewound.context("cannot seek back over the input that the command left")?;
        written.into_iter().collect::<io::Result<()>>().context("cannot write the command's output")
    }
}

impl Rewind {
    fn apply(self) -> io::Result<()> {
        let consumed = join(self.feeder).saturating_sub(ioctl_fionread(&self.pipe)?);
        rustix::fs::seek(&self.file, SeekFrom::Start(self.start + consumed))?;
        Ok(())
    }
}

fn route(fd: BorrowedFd) -> io::Result<Route> {
    let stat = fstat(fd)?;
    Ok(match FileType::from_raw_mode(stat.st_mode) {
        FileType::CharacterDevice if stat.st_rdev == makedev(1, 3) => Route::Null,
        FileType::CharacterDevice if rustix::termios::isatty(fd) => Route::Terminal,
        FileType::Fifo if fstatfs(fd)?.f_type as u64 == PIPEFS_MAGIC => Route::Direct,
        _ => io::pipe().map(|(reader, writer)| Route::Relayed { reader, writer })?,
    })
}

fn file_type(fd: BorrowedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(fd)?.st_mode))
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn start_feeding(
    file: OwnedFd,
    pipe: PipeReader,
    writer: PipeWriter,
    over: PipeReader,
) -> io::Result<Option<Rewind>> {
    let regular = file_type(file.as_fd())? == FileType::RegularFile;
    let start = rustix::fs::tell(&file).ok().filter(|_| regular);
    ioctl_fionbio(&writer, true)?;
    let source = file.try_clone()?;
    let feeder = Builder::new().spawn(move || feed(source, writer, over))?;
    Ok(start.map(|start| Rewind { file, start, pipe, feeder }))
}

/// Copies until either side ends or the session does. Returns how much went into the pipe.
fn feed(source: OwnedFd, pipe: PipeWriter, over: PipeReader) -> u64 {
    let mut buffer = vec![0; CHUNK];
    let (mut unsent, mut sent) = (0..0, 0);
    loop {
        let (fd, event) = match unsent.is_empty() {
            true => (source.as_fd(), PollFlags::IN),
            false => (pipe.as_fd(), PollFlags::OUT),
        };
        if !ready_before(&over, fd, event) {
            return sent;
        }
        let step = if unsent.is_empty() {
            rustix::io::read(fd, &mut buffer[..]).inspect(|&count| unsent = 0..count)
        } else {
            rustix::io::write(fd, &buffer[unsent.clone()]).inspect(|&count| {
                unsent.start += count;
                sent += count as u64;
            })
        };
        if !matches!(step, Ok(1..) | Err(Errno::AGAIN | Errno::INTR)) {
            return sent;
        }
    }
}

/// Copies the command's output. Giving up closes the pipe, so the command gets its SIGPIPE.
fn collect(pipe: PipeReader, sink: OwnedFd, over: PipeReader) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    // After the session only what is already in the pipe counts, whoever still holds it open.
    while ready_before(&over, pipe.as_fd(), PollFlags::IN) || ioctl_fionread(&pipe)? > 0 {
        let count = retry_on_intr(|| rustix::io::read(&pipe, &mut buffer[..]))?;
        match write_all(sink.as_fd(), &buffer[..count]) {
            Ok(()) if count > 0 => {}
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Waits for `fd`, and returns false if the session is over.
fn ready_before(over: &PipeReader, fd: BorrowedFd, event: PollFlags) -> bool {
    let mut fds = [PollFd::new(over, PollFlags::IN), PollFd::new(&fd, event)];
    retry_on_intr(|| poll(&mut fds, None)).is_ok() && fds[0].revents().is_empty()
}

/// Writes everything, also to a descriptor that does not block.
pub fn write_all(sink: BorrowedFd, mut bytes: &[u8]) -> rustix::io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(sink, bytes)) {
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&sink, PollFlags::OUT)], None))?;
            }
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
