//! The time that single file calls take.

use std::process::Command;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use rustix::fs::{CWD, Mode, OFlags};

const FILES: usize = 5000;
const FILES_OF_A_WRITER: usize = 2000;
const SPAWNS: usize = 200;
const CONTENT: [u8; 4096] = [b'x'; 4096];

/// Microseconds for each create, open for reading, rename, unlink and spawn.
pub fn measure(scale: usize) -> Result<()> {
    let names = names("calls", FILES * scale)?;
    let moves: Vec<_> = names.iter().map(|name| (name, format!("{name}.moved"))).collect();
    let create = mean(&names, |name| Ok(create(name)?))?;
    let read = mean(&names, |name| Ok(open(name, OFlags::RDONLY)?))?;
    let rename = mean(&moves, |(from, to)| Ok(rustix::fs::rename(*from, to)?))?;
    let unlink = mean(&moves, |(_, name)| Ok(rustix::fs::unlink(name)?))?;
    let spawn = mean(&["/bin/true"; SPAWNS], |program| {
        ensure!(Command::new(program).status()?.success(), "{program} failed");
        Ok(())
    })?;
    println!("{create} {read} {rename} {unlink} {spawn}");
    Ok(())
}

/// Microseconds for each file of 4 KiB: with one writer, then with one for each core.
pub fn side_by_side(scale: usize) -> Result<()> {
    let cores = thread::available_parallelism()?.get();
    let files = FILES_OF_A_WRITER * scale;
    println!("{} {}", write("one", 1, files)?, write("many", cores, files)?);
    Ok(())
}

fn write(label: &str, writers: usize, files: usize) -> Result<f64> {
    let folders = (0..writers).map(|number| names(&format!("{label}-{number}"), files));
    let folders = folders.collect::<Result<Vec<_>>>()?;
    let fill = |names: &[String]| names.iter().try_for_each(|name| std::fs::write(name, CONTENT));
    let start = Instant::now();
    thread::scope(|scope| {
        let threads: Vec<_> = folders.iter().map(|names| scope.spawn(|| fill(names))).collect();
        threads.into_iter().try_for_each(|it| it.join().expect("a writer does not panic"))
    })?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / (writers * files) as f64)
}

/// Makes the folder.
fn names(folder: &str, files: usize) -> Result<Vec<String>> {
    std::fs::create_dir(folder)?;
    Ok((0..files).map(|number| format!("{folder}/{number}")).collect())
}

fn mean<T>(inputs: &[T], call: impl FnMut(&T) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    inputs.iter().try_for_each(call)?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / inputs.len() as f64)
}

pub fn create(name: &str) -> rustix::io::Result<()> {
    open(name, OFlags::CREATE | OFlags::WRONLY)
}

/// The same `openat` that libc makes. The standard library would hide EINTR.
fn open(name: &str, flags: OFlags) -> rustix::io::Result<()> {
    rustix::fs::openat(CWD, name, flags, Mode::from(0o644)).map(drop)
}
