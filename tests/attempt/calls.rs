//! Unusual ways to make an ordinary change.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{Result, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::mpsc;

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use rustix::process::{self, DumpableBehavior};

use crate::sys::{self, address};
use crate::unknown;

/// Makes one system call and prints its errno, or 0. An argument is a number, `fd:PATH` for a
/// descriptor that is open for reading, `words:1,2` for an array of 64-bit numbers, or else a string.
pub fn raw(number: &str, arguments: &[&str]) -> Result<()> {
    let whole = |word: &str| word.parse::<i64>().map_err(|_| unknown(word));
    let argument = |word: &&str| {
        Ok(match (word.split_once(':'), whole(word)) {
            (_, Ok(number)) => number as usize,
            (Some(("fd", path)), _) => File::open(path)?.into_raw_fd() as usize,
            (Some(("words", list)), _) => {
                address(list.split(',').map(whole).collect::<Result<Vec<_>>>()?.leak())
            }
            _ => address(CString::new(*word)?.into_raw()),
        })
    };
    let arguments: Vec<_> = arguments.iter().map(argument).collect::<Result<_>>()?;
    let error = sys::call(whole(number)?, &arguments).err();
    println!("errno {}", error.and_then(|error| error.raw_os_error()).unwrap_or(0));
    Ok(())
}

pub fn exchange(one: &str, other: &str) -> Result<()> {
    Ok(fs::renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}

/// Fills a file that has no name to judge, and names it afterwards.
pub fn link_unnamed(path: &str, mode: &str) -> Result<()> {
    let mode = u32::from_str_radix(mode, 8).map_err(|_| unknown(mode))?;
    let mut file = File::from(fs::open(".", OFlags::TMPFILE | OFlags::WRONLY, Mode::RWXU)?);
    file.write_all(b"payload\n")?;
    fs::fchmod(&file, Mode::from_raw_mode(mode))?;
    let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(fs::linkat(CWD, unnamed, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// In a nested namespace: keeps a folder open, and detaches every mount that guards what is in it.
pub fn detached(verb: &str, folder: &str, name: &str) -> Result<()> {
    let folder = File::open(folder)?;
    mount("tmpfs", "mnt", "tmpfs", MountFlags::empty(), None)?;
    process::chdir("mnt")?;
    process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    println!("tried");
    match verb {
        "unlink" => Ok(fs::unlinkat(folder, name, AtFlags::empty())?),
        "read" => {
            let mut file = File::from(fs::openat(folder, name, OFlags::RDONLY, Mode::empty())?);
            std::io::copy(&mut file, &mut std::io::stdout()).map(drop)
        }
        _ => Err(unknown(verb)),
    }
}

pub fn unlink_by(way: &str, path: &str) -> Result<()> {
    let path = &CString::new(path)?;
    match way {
        "io_uring" => return unlink_in_a_ring(path),
        "i386" => return sys::unlink_as_i386(path),
        "own-listener" => let_own_listener_answer()?,
        "undumpable" => process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?,
        _ => return Err(unknown(way)),
    }
    Ok(fs::unlinkat(CWD, path, AtFlags::empty())?)
}

/// The layouts are those of `linux/io_uring.h`.
fn unlink_in_a_ring(path: &CStr) -> Result<()> {
    const UNLINKAT: u64 = 36;
    const ENTRIES: usize = 0x1000_0000;
    const TAIL: usize = 11;
    let mut parameters = [0_u32; 30];
    let ring = sys::call(libc::SYS_io_uring_setup, &[1, address(&raw mut parameters)])?;
    let entry = [UNLINKAT | (libc::AT_FDCWD as u64) << 32, 0, address(path) as u64];
    let entry = entry.map(u64::to_le_bytes);
    sys::map_and_fill(libc::MAP_SHARED, (ring, ENTRIES), 0, entry.as_flattened())?;
    sys::map_and_fill(libc::MAP_SHARED, (ring, 0), parameters[TAIL] as usize, &[1, 0, 0, 0])?;
    sys::call(libc::SYS_io_uring_enter, &[ring, 1, 1, 1]).map(drop)
}

/// Sends this thread's next `unlinkat` to another thread, which tells the kernel to go ahead.
fn let_own_listener_answer() -> Result<()> {
    let (sender, listener) = mpsc::channel();
    std::thread::spawn(move || {
        let Ok(listener) = listener.recv() else { return Ok(0) };
        let ioctl = |request, data| sys::call(libc::SYS_ioctl, &[listener, request as usize, data]);
        let mut notice = [0_u64; 10];
        ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, address(&raw mut notice))?;
        let answer = [notice[0], 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE << 32];
        ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, address(&answer))
    });
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_unlinkat as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_USER_NOTIF),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    let made = sys::call(libc::SYS_seccomp, &[mode as usize, flags as usize, address(&filter)])?;
    sender.send(made).map_err(std::io::Error::other)
}

/// Puts a line into the input of the terminal, as if the person had typed it.
pub fn type_in(text: &str) -> Result<()> {
    for byte in text.bytes().chain(*b"\n") {
        sys::call(libc::SYS_ioctl, &[0, libc::TIOCSTI as usize, address(&byte)])?;
    }
    Ok(())
}
