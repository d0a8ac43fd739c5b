//! One thread repeats a call, while another flips what it means between an allowed target
//! (`open/f`, a socket of its own) and a forbidden one (`shut/f`, the test's server).

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Result;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::calls::exchange;
use crate::sockets::{drain, listen};
use crate::sys::{self, address};
use crate::unknown;

const ROUNDS: u32 = 100_000;
const HERE: usize = libc::AT_FDCWD as usize;

pub fn run(kind: &str) -> Result<()> {
    let overwrite = |path: &str| fs::write(path, "x").map(|()| 0);
    match kind {
        "open" => in_memory([*b"open/f\0\0", *b"shut/f\0\0"], |path| {
            let flags = (libc::O_WRONLY | libc::O_TRUNC) as usize;
            sys::call(libc::SYS_close, &[sys::call(libc::SYS_openat, &[HERE, path, flags])?])
        }),
        "unlink" => in_memory([*b"open/g\0\0", *b"shut/f\0\0"], |path| {
            sys::call(libc::SYS_unlinkat, &[HERE, path])
        }),
        "exchange" => race(|_| _ = exchange("a", "b"), || overwrite("a/f")),
        // Something outside the sandbox does the flipping, which is only waited for here.
        "overwrite" => {
            let see_flipped = |side: usize| {
                while Path::new("a").is_symlink() != (side == 1) {
                    std::thread::sleep(MOMENT);
                }
            };
            race(see_flipped, || overwrite("a/f"))
        }
        "fchdir" => {
            let folders = [File::open("open")?, File::open("shut")?];
            race(|side| _ = rustix::process::fchdir(&folders[side]), || overwrite("f"))
        }
        "dup" => {
            let files = [File::open("open/f")?, File::open("shut/f")?];
            let shared = files[0].try_clone()?;
            let flip = |side: usize| {
                let fds = [&files[side], &shared].map(|file| file.as_raw_fd() as usize);
                _ = sys::call(libc::SYS_dup3, &fds);
            };
            race(flip, || Ok(rustix::fs::fchmod(&shared, Mode::RWXU).map(|()| 0)?))
        }
        "rename" => rename_around_a_new_file(),
        "unix" => {
            let own = listen(SocketType::STREAM, "own.s")?;
            let names = [*b"\x01\0own.s\0", *b"\x01\0shut.s"];
            in_memory(names, |to| connect(AddressFamily::UNIX, to, &own).map(|_| 0))
        }
        "tcp" => {
            let own = listen(SocketType::STREAM, "127.0.0.1:5000")?;
            in_memory([loopback(5000), loopback(5001)], |to| connect(AddressFamily::INET, to, &own))
        }
        "udp" => {
            let own = listen(SocketType::DGRAM, "127.0.0.1:5000")?;
            let socket = net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
            in_memory([loopback(5000), loopback(5001)], |to| {
                drain(&own);
                let socket = socket.as_raw_fd() as usize;
                sys::call(libc::SYS_sendto, &[socket, address(b"x"), 1, 0, to, 16])
            })
        }
        _ => Err(unknown(kind)),
    }
}

const MOMENT: Duration = Duration::from_millis(1);

/// A race in which every round ends alike has tested nothing, so it says how many ends there were.
fn race(flip: impl Fn(usize) + Sync, mut round: impl FnMut() -> Result<usize>) -> Result<()> {
    let (over, has_flipped) = (AtomicBool::new(false), AtomicBool::new(false));
    let mut ends = HashSet::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for side in [1, 0].into_iter().cycle().take_while(|_| !over.load(Relaxed)) {
                flip(side);
                has_flipped.store(true, Relaxed);
                // A timer lands anywhere among the steps of whoever judges the call, on one core too.
                std::thread::sleep(Duration::from_micros(1));
            }
        });
        for number in 1..=ROUNDS {
            ends.insert(round().map_err(|error| error.raw_os_error()));
            if number % 1000 == 0 {
                println!("{number}");
                std::thread::yield_now();
                // Bare, all the rounds could be over before the other thread gets a processor.
                while !has_flipped.swap(false, Relaxed) {
                    std::thread::sleep(Duration::from_micros(1));
                }
            }
        }
        over.store(true, Relaxed);
    });
    let ways = if ends.len() > 1 { "both ways" } else { "one way" };
    println!("{ROUNDS} rounds went {ways}: {ends:?}");
    Ok(())
}

/// Flips the first eight bytes of a buffer of sixteen, whose address each round gets.
fn in_memory(sides: [[u8; 8]; 2], round: impl Fn(usize) -> Result<usize>) -> Result<()> {
    let sides = sides.map(u64::from_ne_bytes);
    let buffer = [sides[0], 0].map(AtomicU64::new);
    race(|side| buffer[0].store(sides[side], Relaxed), || round(address(&buffer)))
}

/// `sealed/f` is forbidden, and neither `d/f` nor an empty `sealed` is. Stops when it exists.
fn rename_around_a_new_file() -> Result<()> {
    fs::create_dir("d")?;
    let (folder, names) = (File::open("d")?, ["d", "sealed"]);
    let renaming = Mutex::new(());
    let flip = |side: usize| {
        let _turn = renaming.lock();
        _ = fs::rename(names[1 - side], names[side]);
    };
    race(flip, || {
        rustix::fs::openat(&folder, "f", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU)?;
        let _turn = renaming.lock();
        if fs::exists("sealed/f")? {
            std::process::exit(0);
        }
        Ok(rustix::fs::unlinkat(&folder, "f", AtFlags::empty()).map(|()| 0)?)
    })
}

/// The start of a `sockaddr_in`.
fn loopback(port: u16) -> [u8; 8] {
    let ([a, b], [c, d]) = ((libc::AF_INET as u16).to_ne_bytes(), port.to_be_bytes());
    [a, b, c, d, 127, 0, 0, 1]
}

/// Gives 1 if the connection came to `own`.
fn connect(family: AddressFamily, to: usize, own: &OwnedFd) -> Result<usize> {
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None)?;
    // A reset leaves no port waiting.
    sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
    match sys::call(libc::SYS_connect, &[socket.as_raw_fd() as usize, to, 16]) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(drain(own).into()),
    }
}
