//! Which program listens on a loopback port. Only root can see that of every user's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use vaultsudo_common::Bytes;

/// "postgres listens there: process 812 of uid 113". A process chooses its own name, so this is for
/// the wording of a question, never for a verdict.
pub fn describe(inode: u32) -> Option<String> {
    let socket = format!("socket:[{inode}]");
    let holds = |pid: &u32| {
        let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.any(|fd| fs::read_link(fd.path()).is_ok_and(|it| it == Path::new(&socket)))
    };
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // The init keeps a copy of each socket that it has handed to a service.
    let pid = pids.filter(|&pid| pid != 1).chain([1]).find(holds)?;
    let name = Bytes::from(fs::read(format!("/proc/{pid}/comm")).ok()?.trim_ascii_end());
    let uid = fs::metadata(format!("/proc/{pid}")).ok()?.uid();
    Some(format!("{name} listens there: process {pid} of uid {uid}"))
}
