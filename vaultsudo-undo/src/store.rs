//! A user's store: a folder for each session that changed something.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use vaultsudo_common::Bytes;

use crate::fact::{Checkpoint, Fact, Stamp, Time};
use crate::journal::{self, Field, Header, Scan};
use crate::model::{Model, Tally};
use crate::recorder::Recorder;

const ABOUT: &str = "about.json";
const JOURNAL: &str = "journal";
const SOCKET: &str = "socket";
pub const KEPT: &str = "kept";
pub const SPARE: &str = "spare";
/// A writer gives a sign of life more often than this while anything may be changing.
const LAST_BEAT_TO_DEATH: Duration = Duration::from_millis(500);
/// How long a lock is waited for, whose holder may be dying or only looking.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Store(PathBuf);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub session: String,
    /// For an elevated command, the session that it ran for.
    pub parent: Option<String>,
    pub workspace: Option<Bytes>,
    pub started: Time,
    /// The store's, when the session began.
    pub quota: u64,
    pub keep_seconds: u64,
}

#[derive(Clone)]
pub struct Record {
    pub about: About,
    pub(crate) folder: PathBuf,
}

impl Store {
    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// The latest first.
    pub fn records(&self) -> io::Result<Vec<Record>> {
        let names = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            names => names?,
        };
        let mut records: Vec<_> =
            names.flatten().filter_map(|name| self.record(name.file_name().to_str()?)).collect();
        records.sort_by_key(|record| std::cmp::Reverse(record.about.started));
        Ok(records)
    }

    pub fn record(&self, session: &str) -> Option<Record> {
        let is_id = !session.is_empty() && session.bytes().all(|it| it.is_ascii_alphanumeric());
        let folder = Some(self.0.join(session)).filter(|folder| is_id && folder.is_dir())?;
        let about =
            fs::read(folder.join(ABOUT)).ok().and_then(|it| serde_json::from_slice(&it).ok());
        // With that file damaged, the journal can still be used by the session's name.
        let about = About { session: session.into(), ..about.unwrap_or_default() };
        Some(Record { about, folder })
    }

    /// Returns the journal, locked.
    pub(crate) fn create(&self, about: About) -> io::Result<(Record, File)> {
        let record = Record { folder: self.0.join(&about.session), about };
        let mut maker = DirBuilder::new();
        // An earlier try may have met a full disk.
        maker.recursive(true).mode(0o700);
        for shelf in [KEPT, SPARE] {
            maker.create(record.folder.join(shelf))?;
        }
        let turn = File::open(&self.0)?;
        turn.lock_shared()?;
        let journal = record.lock()?;
        fs::write(record.folder.join(ABOUT), serde_json::to_vec(&record.about)?)?;
        record.about.parent.as_ref().map(|it| fs::write(self.flag(it), [])).transpose()?;
        Ok((record, journal))
    }

    /// While this is open, a session's first change waits.
    pub(crate) fn hold_newcomers(&self) -> io::Result<File> {
        let turn = File::open(&self.0)?;
        turn.lock().map(|()| turn)
    }

    /// Those of the elevated commands that ran for this session, the latest first.
    pub fn elevated(&self, session: &str) -> Vec<Record> {
        let all = self.flag(session).exists().then(|| self.records().ok()).flatten();
        all.into_iter().flatten().filter(|it| it.about.parent.as_deref() == Some(session)).collect()
    }

    /// Is there if a session has any, so that no other's exit need read every record.
    fn flag(&self, session: &str) -> PathBuf {
        self.0.join(format!("{session}.elevated"))
    }

    /// Removes each record that has been idle for longer than this.
    pub fn expire(&self, age: Duration) {
        for record in self.records().unwrap_or_default() {
            if record.last_active().elapsed().is_ok_and(|idle| idle > age) && !record.is_in_use() {
                // The next session tries again.
                let _ = record.forget();
            }
        }
    }
}

impl Record {
    pub(crate) fn store(&self) -> Store {
        Store::at(self.folder.parent().expect("it is in a store"))
    }

    /// Where the supervisor takes orders for a checkpoint.
    pub fn socket(&self) -> PathBuf {
        self.folder.join(SOCKET)
    }

    pub(crate) fn header(&self) -> Header {
        File::open(self.folder.join(JOURNAL)).map(|file| Header::read(&file)).unwrap_or_default()
    }

    /// The bytes that it takes of the quota.
    pub fn size(&self) -> u64 {
        self.header().used()
    }

    fn last_active(&self) -> SystemTime {
        let made = self.folder.metadata().and_then(|it| it.modified());
        let beat = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.header().get(Field::Beat));
        made.map_or(beat, |made| made.max(beat))
    }

    /// Whether its session runs, or an undo of it.
    pub fn is_in_use(&self) -> bool {
        let journal = File::open(self.folder.join(JOURNAL));
        journal.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn lock(&self) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let journal = options.open(self.folder.join(JOURNAL))?;
        for _ in 0..LOCK_TRIES {
            match journal.try_lock() {
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                locked => return locked.map(|()| journal).map_err(Into::into),
            }
        }
        Err(io::Error::new(ErrorKind::ResourceBusy, "the session is still running"))
    }

    /// Deletes it for good.
    pub fn forget(&self) -> io::Result<()> {
        let _lock = self.lock()?;
        // The journal goes last, so that what a kill leaves still counts.
        for shelf in [SPARE, KEPT] {
            let _ = fs::remove_dir_all(self.folder.join(shelf));
        }
        fs::remove_dir_all(&self.folder)?;
        let store = self.store();
        if let Some(parent) = self.about.parent.as_ref().filter(|it| store.elevated(it).is_empty())
        {
            let _ = fs::remove_file(store.flag(parent));
        }
        Ok(())
    }

    pub(crate) fn replay(&self, journal: &mut File, since: u32) -> io::Result<(Model, Scan)> {
        let mut bytes = Vec::new();
        journal.rewind()?;
        journal.read_to_end(&mut bytes)?;
        journal::check_version(&bytes)?;
        let mut model = Model::new(since);
        let scan = journal::scan(&bytes, |fact| model.apply(fact));
        Ok((model, scan))
    }

    pub(crate) fn read(&self, since: u32) -> io::Result<(Model, Scan)> {
        self.replay(&mut File::open(self.folder.join(JOURNAL))?, since)
    }

    /// The start is number 0.
    pub fn checkpoints(&self) -> io::Result<Vec<Checkpoint>> {
        let start = Checkpoint { number: 0, time: self.about.started, label: "start".into() };
        Ok([start].into_iter().chain(self.read(u32::MAX)?.0.checkpoints).collect())
    }

    /// What the session changed. Call as soon as it is over: if it was killed, this notes when.
    pub fn conclude(&self) -> io::Result<Tally> {
        self.mend(Time::now()).map(|()| self.header().tally())
    }

    /// Whether its session ended with every file as it was.
    pub fn is_blank(&self) -> bool {
        let header = self.header();
        header.get(Field::Closed) == 1 && header.tally() == Tally::default()
    }

    /// The same for a session or an undo that was killed with nobody there to see it.
    pub(crate) fn mend_late(&self) -> io::Result<()> {
        let beat = Duration::from_nanos(self.header().get(Field::Beat));
        self.mend(Time::since_1970(beat + LAST_BEAT_TO_DEATH).min(Time::now()))
    }

    fn mend(&self, ended: Time) -> io::Result<()> {
        if self.header().get(Field::Closed) == 1 {
            return Ok(());
        }
        let mut journal = self.lock()?;
        let (model, scan) = self.replay(&mut journal, 0)?;
        Recorder::resume(self.clone(), journal, model, &scan)?.mend(ended)
    }

    /// The other records of this workspace, and of those around it and within it.
    pub(crate) fn neighbours(&self) -> Vec<Self> {
        let mut all = self.store().records().unwrap_or_default();
        let overlaps = |it: &Self| match (&it.about.workspace, &self.about.workspace) {
            (Some(one), Some(other)) => {
                one.as_path().starts_with(other.as_path())
                    || other.as_path().starts_with(one.as_path())
            }
            (one, other) => one == other,
        };
        all.retain(|it| overlaps(it) && it.folder != self.folder);
        all
    }

    /// For each version that an undo in this workspace made, the one that it stands for.
    pub(crate) fn replicas(&self) -> HashMap<Stamp, Stamp> {
        let mut replicas = HashMap::new();
        let started = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.about.started.as_nanos());
        let later = self.neighbours().into_iter().filter(|it| it.last_active() >= started);
        for record in later.chain([self.clone()]) {
            journal::scan(&fs::read(record.folder.join(JOURNAL)).unwrap_or_default(), |fact| {
                if let Fact::Replica { made, of } = fact {
                    replicas.insert(made, of);
                }
            });
        }
        replicas
    }
}
