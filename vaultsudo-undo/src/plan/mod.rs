//! What a session changed since a checkpoint, and which of that can be taken back.

mod changes;
mod foreign;
mod history;
mod survey;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;

use serde::Serialize;

pub(crate) use self::changes::Source;
pub use self::changes::{Change, Effect};
pub(crate) use self::survey::survey;
use crate::fact::{NodeId, Place};
use crate::inode::Stat;
use crate::journal::Scan;
use crate::model::Model;
use crate::store::Record;

#[derive(Clone, Default)]
pub struct Scope {
    /// The start is 0.
    pub checkpoint: u32,
    /// Absolute. Each takes in what is beneath it and what it depends on. None stands for all.
    pub paths: Vec<PathBuf>,
    /// Also replaces what was changed from outside.
    pub force: bool,
}

/// Why a change is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    ChangedOutside,
    HoldsOtherFiles,
    SessionRunning,
    NotKept,
    Rebuildable,
    Damaged,
    /// Git's objects, on which a commit or an index from outside may rest.
    Needed,
    /// It goes with another change that has an obstacle.
    Dependent,
}

pub struct Plan {
    pub record: Record,
    pub changes: Vec<Change>,
    /// How many stretches of the journal are unreadable. Changes that they named are missing here.
    pub gaps: usize,
    pub(crate) scope: Scope,
    pub(crate) model: Model,
    pub(crate) scan: Scan,
    pub(crate) steps: Steps,
    pub(crate) shelf: File,
    /// The journal, locked. A plan that is only looked at has none.
    pub(crate) journal: Option<File>,
}

pub(crate) enum Act {
    /// Takes a name away. A node that is wanted elsewhere is parked, and not removed.
    Take {
        place: Place,
        parks: bool,
    },
    Put {
        place: Place,
    },
    /// Gives an inode its old attributes.
    Fix {
        content: bool,
    },
}

pub(crate) struct Step {
    pub act: Act,
    /// None for what the session did not put there.
    pub node: Option<NodeId>,
    pub path: PathBuf,
    /// What the plan saw there.
    pub found: Option<Stat>,
    pub obstacle: Option<Obstacle>,
    pub is_chosen: bool,
    /// The steps that cannot do without this one, and those that it cannot do without.
    needed_by: Vec<usize>,
    needs: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Steps {
    /// A folder's come before those of what is in it.
    pub all: Vec<Step>,
    /// The folders that must be opened up before what is in them can be seen.
    pub locked: Vec<NodeId>,
    /// The folders whose times can be set back, and whether any is off now.
    pub folders: Vec<NodeId>,
    pub is_untidy: bool,
    /// The inodes that are as they were, but for their change times.
    pub unchanged: Vec<NodeId>,
    /// The nodes that were found.
    pub live: HashSet<NodeId>,
    /// The files that were found under a name that the journal does not know.
    pub elsewhere: Vec<(NodeId, PathBuf, Stat)>,
}

impl Record {
    /// For looking at. The session may be running.
    pub fn changes(&self, scope: Scope) -> io::Result<Plan> {
        if !self.is_in_use() {
            self.mend_late()?;
        }
        Plan::new(self, scope.clone(), self.read(scope.checkpoint)?, None)
    }

    /// For applying. Fails with `ResourceBusy` while the session runs.
    pub fn plan(&self, scope: Scope) -> io::Result<Plan> {
        self.mend_late()?;
        let mut journal = self.lock()?;
        let replayed = self.replay(&mut journal, scope.checkpoint)?;
        Plan::new(self, scope, replayed, Some(journal))
    }
}

impl Plan {
    pub fn is_of_some_paths(&self) -> bool {
        !self.scope.paths.is_empty()
    }

    fn new(
        record: &Record,
        scope: Scope,
        (model, scan): (Model, Scan),
        journal: Option<File>,
    ) -> io::Result<Self> {
        if scope.checkpoint > model.epoch {
            let (number, last) = (scope.checkpoint, model.epoch);
            let cause = format!("it has no checkpoint {number}, and its last is {last}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, cause));
        }
        let shelf = File::open(&record.folder)?;
        let steps = survey(record, &shelf, &model, &scope)?;
        let (record, changes, gaps) = (record.clone(), changes::list(&model, &steps), scan.gaps);
        Ok(Self { record, changes, gaps, scope, model, scan, steps, shelf, journal })
    }

    /// Whether applying it would do nothing, not even set a folder's time back.
    pub fn is_idle(&self) -> bool {
        !self.steps.is_untidy && self.changes.iter().all(|change| change.obstacle.is_some())
    }

    /// Where the kept contents are, for salvage by hand if the journal has gaps.
    pub fn shelf(&self) -> PathBuf {
        self.record.folder.join(crate::store::KEPT)
    }
}

impl Step {
    pub fn is_due(&self) -> bool {
        self.is_chosen && self.obstacle.is_none()
    }
}

impl Steps {
    fn push(
        &mut self,
        act: Act,
        node: Option<NodeId>,
        path: PathBuf,
        found: Option<Stat>,
    ) -> usize {
        let (needed_by, needs) = (Vec::new(), Vec::new());
        let step =
            Step { act, node, path, found, obstacle: None, is_chosen: false, needed_by, needs };
        self.all.push(step);
        self.all.len() - 1
    }

    fn need(&mut self, step: usize, needed: usize) {
        self.all[step].needs.push(needed);
        self.all[needed].needed_by.push(step);
    }

    fn join(&mut self, one: usize, other: usize) {
        self.need(one, other);
        self.need(other, one);
    }

    /// Whether it puts back, or takes out of git, what others could have come to use since the
    /// survey. The recorder notices any other change.
    pub fn rests_on_more_than_names(&self) -> bool {
        self.all.iter().filter(|it| it.is_due()).any(|step| match step.act {
            Act::Put { .. } => step.node.is_some_and(|it| self.live.contains(&it)),
            Act::Take { .. } => history::git_folder(&step.path).is_some(),
            Act::Fix { .. } => false,
        })
    }

    /// Whether a later survey holds back such a step.
    pub fn is_outdated_by(&self, later: &Self) -> bool {
        use Obstacle::{HoldsOtherFiles, Needed, SessionRunning};
        let held = |steps: &Self| -> HashSet<PathBuf> {
            let is_held = |it: &&Step| {
                it.is_chosen
                    && matches!(it.obstacle, Some(HoldsOtherFiles | SessionRunning | Needed))
            };
            steps.all.iter().filter(is_held).map(|it| it.path.clone()).collect()
        };
        !held(later).is_subset(&held(self))
    }

    /// Holds back all that cannot do without this step.
    pub fn block_after(&mut self, step: usize) {
        let mut waiting = self.all[step].needed_by.clone();
        while let Some(next) = waiting.pop() {
            if self.all[next].obstacle.is_none() {
                self.all[next].obstacle = Some(Obstacle::Dependent);
                waiting.extend(&self.all[next].needed_by);
            }
        }
    }

    fn choose(&mut self, paths: &[PathBuf]) {
        let is_named =
            |step: &Step| paths.is_empty() || paths.iter().any(|top| step.path.starts_with(top));
        let mut waiting: Vec<_> =
            (0..self.all.len()).filter(|&it| is_named(&self.all[it])).collect();
        while let Some(next) = waiting.pop() {
            if !std::mem::replace(&mut self.all[next].is_chosen, true) {
                waiting.extend(&self.all[next].needs);
            }
        }
        for step in 0..self.all.len() {
            if self.all[step].obstacle.is_some_and(|it| it != Obstacle::Dependent) {
                self.block_after(step);
            }
        }
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::ChangedOutside => "it was changed outside the session",
            Self::HoldsOtherFiles => "it holds files that were changed outside the session",
            Self::SessionRunning => "another session is running here, and could write to it",
            Self::NotKept => "its old version was not kept",
            Self::Rebuildable => "it can be rebuilt, and was not kept",
            Self::Damaged => "its old version is damaged or missing in the store",
            Self::Needed => "git may need it for what was done outside the session",
            Self::Dependent => "it goes with another change that stays",
        })
    }
}
