//! `/proc/PID/mountinfo`, with paths kept as bytes.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    /// `MAJOR:MINOR`. Mounts of one file system share it.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub source: PathBuf,
}

pub fn read(mountinfo: impl AsRef<Path>) -> io::Result<Vec<Mount>> {
    Ok(parse(&std::fs::read(mountinfo)?))
}

pub fn parse(mountinfo: &[u8]) -> Vec<Mount> {
    mountinfo.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ');
    Some(Mount {
        id: str::from_utf8(fields.next()?).ok()?.parse().ok()?,
        device: String::from_utf8_lossy(fields.nth(1)?).into(),
        root: unescape(fields.next()?),
        point: unescape(fields.next()?),
        kind: String::from_utf8_lossy(fields.by_ref().skip_while(|it| it != b"-").nth(1)?).into(),
        source: unescape(fields.next()?),
    })
}

/// The kernel writes a space, tab, newline or backslash as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

impl Mount {
    /// Where `path`, which is on this mount, appears on `other`, if it does.
    pub fn translate(&self, path: &Path, other: &Mount) -> Option<PathBuf> {
        let inside = self.root.join(path.strip_prefix(&self.point).ok()?);
        let rest = inside.strip_prefix(&other.root).ok().filter(|_| self.device == other.device)?;
        Some(other.point.components().chain(rest.components()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_found_again_on_another_mount_of_its_file_system() {
        let mounts = parse(
            b"1 0 8:1 / / rw shared:1 - ext4 /dev/sda rw\n\
              2 1 8:1 /home/a\\040b /mnt/x\\134 rw - ext4 /dev/sda rw\n\
              3 1 0:9 / /tmp rw - tmpfs tmpfs rw\n",
        );
        let path = Path::new("/home/a b/.ssh");
        assert_eq!(mounts[0].translate(path, &mounts[1]), Some("/mnt/x\\/.ssh".into()));
        assert_eq!(mounts[0].translate(path, &mounts[2]), None);
        assert_eq!(mounts[2].kind, "tmpfs");
    }
}
