//! Finds all the names of a file that has several. One of them may be outside the zones.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use super::survey::{Sighting, survey};
use crate::view::{Stat, Views};

/// The search gives up after this many names, and the change then asks.
const MAX_NAMES: usize = 2_000_000;
const MAX_REMEMBERED: usize = 50_000;

/// Names by inode number. It is only a hint: each name is looked at again before it counts.
#[derive(Default)]
pub struct Census(HashMap<u64, Vec<PathBuf>>);

impl Census {
    pub fn record(&mut self, file: &Stat, from: &Path, to: &Path) {
        if self.0.len() >= MAX_REMEMBERED {
            self.0.clear();
        }
        self.0.entry(file.0.stx_ino).or_default().extend([from.into(), to.into()]);
    }

    /// Every name of the file, or `None` if the zones do not hold them all.
    pub fn names<'a>(
        &mut self,
        views: &Views,
        file: &Stat,
        zones: impl Iterator<Item = &'a Path>,
    ) -> Option<Vec<PathBuf>> {
        self.complete(views, file).or_else(|| {
            self.retake(views, &zones.collect::<Vec<_>>());
            self.complete(views, file)
        })
    }

    fn complete(&self, views: &Views, file: &Stat) -> Option<Vec<PathBuf>> {
        // A bind mount or a file system that ignores case shows one name under two paths.
        let mut names = HashMap::new();
        for path in self.0.get(&file.0.stx_ino)? {
            if views.stat(path).is_ok_and(|found| found.identity() == file.identity()) {
                let folder = views.stat(path.parent()?).ok()?.identity();
                names.insert((folder, path.file_name()?.to_ascii_lowercase()), path.clone());
            }
        }
        (names.len() == file.0.stx_nlink as usize).then(|| names.into_values().collect())
    }

    /// Two passes, so that only the names of inodes seen twice are kept.
    fn retake(&mut self, views: &Views, zones: &[&Path]) {
        let each_file = |visit: &mut dyn FnMut(&Path, &Sighting)| {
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
        };
        let mut twice = HashMap::new();
        each_file(&mut |_, seen| {
            twice.entry(seen.inode).and_modify(|twice| *twice = true).or_insert(false);
        });
        self.0.clear();
        each_file(&mut |zone, seen| {
            if twice.get(&seen.inode) == Some(&true) {
                self.0.entry(seen.inode).or_default().push(zone.join(seen.path));
            }
        });
    }
}
