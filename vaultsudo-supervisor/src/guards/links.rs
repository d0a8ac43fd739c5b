//! Finds all the names of a file that has several. One of them may be outside the zones.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use vaultsudo_common::Bytes;
use vaultsudo_common::time::BootTime;

use super::survey::{Sighting, survey};
use crate::view::{Stat, Views};

/// The search gives up after this many names, and the change then asks.
const MAX_NAMES: usize = 2_000_000;
const MAX_REMEMBERED: usize = 50_000;

/// Names by inode number. It is only a hint: each name is looked at again before it counts.
#[derive(Default)]
pub struct Census {
    names: HashMap<u64, Vec<PathBuf>>,
    /// Until then, and until a rename, what the last search did not find is not looked for again.
    fresh: Option<BootTime>,
}

impl Census {
    pub fn record(&mut self, file: &Stat, from: &Path, to: &Path) {
        if self.names.len() >= MAX_REMEMBERED {
            *self = Self::default();
        }
        self.names.entry(file.0.stx_ino).or_default().extend([from.into(), to.into()]);
    }

    pub fn outdate(&mut self) {
        self.fresh = None;
    }

    /// The file's names in the zones. If there are fewer than its links, the rest are elsewhere.
    pub fn names<'a>(
        &mut self,
        views: &Views,
        file: &Stat,
        zones: impl Iterator<Item = &'a Path>,
    ) -> Vec<PathBuf> {
        let names = self.confirmed(views, file);
        if names.len() == file.0.stx_nlink as usize
            || self.fresh.is_some_and(|until| !until.has_passed())
        {
            return names;
        }
        self.retake(views, &zones.collect::<Vec<_>>());
        self.fresh = Some(BootTime::after(Duration::from_secs(2)));
        self.confirmed(views, file)
    }

    /// Any one of the file's names in the zones.
    pub fn any_name(&mut self, views: &Views, file: &Stat, zones: &[Bytes]) -> Option<PathBuf> {
        if let Some(name) = self.confirmed(views, file).pop() {
            return Some(name);
        }
        let zones: Vec<_> = zones.iter().map(Bytes::as_path).collect();
        let mut hints = Vec::new();
        each_file(views, &zones, |zone, seen| {
            hints.extend((seen.inode == file.0.stx_ino).then(|| zone.join(seen.path)));
        });
        self.names.insert(file.0.stx_ino, hints);
        self.confirmed(views, file).pop()
    }

    fn confirmed(&self, views: &Views, file: &Stat) -> Vec<PathBuf> {
        // A bind mount or a file system that ignores case shows one name under two paths.
        let entry = |path: &PathBuf| {
            views.stat(path).ok().filter(|found| found.identity() == file.identity())?;
            let folder = views.stat(path.parent()?).ok()?.identity();
            Some(((folder, path.file_name()?.to_ascii_lowercase()), path.clone()))
        };
        let hints = self.names.get(&file.0.stx_ino).into_iter().flatten();
        hints.filter_map(entry).collect::<HashMap<_, _>>().into_values().collect()
    }

    /// Two passes, so that only the names of inodes seen twice are kept.
    fn retake(&mut self, views: &Views, zones: &[&Path]) {
        let mut twice = HashMap::new();
        each_file(views, zones, |_, seen| {
            twice.entry(seen.inode).and_modify(|twice| *twice = true).or_insert(false);
        });
        self.names.clear();
        each_file(views, zones, |zone, seen| {
            if twice.get(&seen.inode) == Some(&true) {
                self.names.entry(seen.inode).or_default().push(zone.join(seen.path));
            }
        });
    }
}

fn each_file(views: &Views, zones: &[&Path], mut visit: impl FnMut(&Path, &Sighting)) {
    let mut budget = MAX_NAMES;
    for zone in zones {
        let count = |seen: &Sighting| {
            budget = budget.checked_sub(1).ok_or(Errno::TOOBIG)?;
            visit(zone, seen);
            Ok(true)
        };
        // What was not seen is not counted, and that errs toward asking.
        let _ = views.open(zone).and_then(|top| survey(&top, count, |_| Ok(())));
    }
}
