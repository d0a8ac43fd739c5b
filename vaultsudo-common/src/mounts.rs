//! `/proc/PID/mountinfo`, with paths kept as bytes.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    pub parent: u64,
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
    let mut number = || str::from_utf8(fields.next()?).ok()?.parse().ok();
    Some(Mount {
        id: number()?,
        parent: number()?,
        device: String::from_utf8_lossy(fields.next()?).into(),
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

/// The mount that an absolute path with no symlink in it lies on. The list's order says nothing
/// of which mount hides which, so this descends as a look-up does.
pub fn holder<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let on_the_way: Vec<_> = mounts.iter().filter(|it| path.starts_with(&it.point)).collect();
    let first = |fits: &dyn Fn(&Mount) -> bool| {
        let fitting = on_the_way.iter().copied().filter(|it| fits(it));
        fitting.min_by_key(|it| it.point.as_os_str().len())
    };
    let is_on = |upper: &Mount, lower: &Mount| upper.parent == lower.id && upper.id != lower.id;
    let root = first(&|it| !on_the_way.iter().any(|lower| is_on(it, lower)));
    std::iter::successors(root, |lower| first(&|it| is_on(it, lower))).take(mounts.len()).last()
}

impl Mount {
    /// Where `path`, which is on this mount, appears on `other`, if it does.
    pub fn translate(&self, path: &Path, other: &Mount) -> Option<PathBuf> {
        (self.device == other.device).then_some(())?;
        let inside = self.root.join(path.strip_prefix(&self.point).ok()?);
        let rest = inside.strip_prefix(&other.root).ok()?;
        Some(other.point.components().chain(rest.components()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_lies_on_the_mount_that_hides_the_others() {
        let mounts = parse(
            b"2 1 0:2 / /a/b rw - tmpfs hidden rw\n\
              4 3 0:4 / /a rw - tmpfs top rw\n\
              1 9 8:1 / / rw - ext4 /dev/sda rw\n\
              3 1 0:3 / /a rw - tmpfs covered rw\n",
        );
        let id = |path| holder(&mounts, Path::new(path)).unwrap().id;
        assert_eq!(["/", "/ab", "/a", "/a/b/c"].map(id), [1, 1, 4, 4]);
    }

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
