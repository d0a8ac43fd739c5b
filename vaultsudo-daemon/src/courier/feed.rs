//! Hands the chain's records to the courier, as fast as it takes them. The chain is the queue: a
//! feed keeps only its place in it, also across restarts.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use vaultsudo_audit::{Error, Reader, anchor};
use vaultsudo_common::courier::{Answer, Errand, Export, Receiver, Threshold};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::wire;

use crate::daemon::Daemon;

const BATCH_RECORDS: usize = 512;
const BATCH_BYTES: usize = 256 << 10;
/// A longer line might not fit in a message, once its quotes are escaped.
const LONGEST_LINE: usize = wire::LARGE / 2 - 2 * BATCH_BYTES;
/// Lets a busy chain's records gather into batches.
const BREATH: Duration = Duration::from_millis(50);
/// If `tpm.toml` has been broken since the daemon read it.
const HEAD_EVERY: Duration = Duration::from_mins(15);
const RETRY: Duration = Duration::from_secs(1);
const AFTER_A_FAULT: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Feed {
    /// One serves every receiver of alerts.
    Alerts,
    /// For the thresholds. It keeps no place, and starts as far back as their longest window.
    Sums(Duration),
    Export(String, Export),
}

/// A place in the chain.
struct Cursor {
    layout: Layout,
    /// The last record that was read.
    after: u64,
    reader: Option<Reader>,
}

/// Runs the feeds that the settings call for.
pub async fn keep_all(daemon: &Arc<Daemon>) {
    let mut plans = daemon.courier.plan.subscribe();
    // A set ends its task when it is dropped.
    let mut running = HashMap::<Feed, JoinSet<()>>::new();
    loop {
        let plan = plans.borrow_and_update().clone();
        let settings = &plan.brief.settings;
        let sums = settings.thresholds.iter().map(Threshold::window).max().map(Feed::Sums);
        let wanted: Vec<_> = settings.receivers.iter().map(Feed::of).chain(sums).collect();
        running.retain(|feed, _| wanted.contains(feed));
        if !wanted.contains(&Feed::Alerts) {
            // What happens while nobody listens is no news later.
            let _ = Feed::Alerts.bookmark(&daemon.layout).map(fs::remove_file);
        }
        for feed in wanted {
            running.entry(feed.clone()).or_insert_with(|| {
                JoinSet::from_iter([feed.keep_running(daemon.clone(), plan.since)])
            });
        }
        let _ = plans.changed().await;
    }
}

impl Feed {
    pub fn of(receiver: &Receiver) -> Self {
        receiver.export().map_or(Self::Alerts, |what| Self::Export(receiver.name.clone(), what))
    }

    /// The last record that the courier is done with.
    pub fn place(&self, layout: &Layout) -> Option<u64> {
        fs::read_to_string(self.bookmark(layout)?).ok()?.trim().parse().ok()
    }

    fn bookmark(&self, layout: &Layout) -> Option<PathBuf> {
        Some(layout.state().join("courier/v1").join(match self {
            Self::Alerts => "alerts".into(),
            Self::Sums(_) => return None,
            Self::Export(name, Export::Decisions) => format!("{name}.decisions"),
            Self::Export(name, Export::Records) => format!("{name}.records"),
        }))
    }

    async fn keep_running(self, daemon: Arc<Daemon>, since: u64) {
        let last = *daemon.recorder.written().borrow();
        let mut after = match (self.place(&daemon.layout), &self) {
            (Some(place), _) if place <= last => place,
            // The chain has begun anew, or is wanted whole.
            (Some(_), Self::Export(..)) | (None, Self::Export(_, Export::Records)) => 0,
            _ => since,
        };
        loop {
            if let Err(error) = self.run(&daemon, &mut after).await {
                daemon.journal.warn(format!("cannot read the chain for the courier: {error:#}"));
                sleep(AFTER_A_FAULT).await;
            }
        }
    }

    /// Ends well if it is to start again.
    async fn run(&self, daemon: &Daemon, after: &mut u64) -> Result<()> {
        let layout = &daemon.layout;
        if let Self::Sums(window) = *self {
            *after = vaultsudo_audit::seq_before(layout, SystemTime::now() - window)?;
        }
        let mut written = daemon.recorder.written();
        let mut cursor = Cursor { layout: layout.clone(), after: *after, reader: None };
        let every = anchor::Settings::load(layout).map_or(HEAD_EVERY, |it| it.interval);
        let (mut head_due, mut is_start) = (Instant::now(), true);
        loop {
            let place = *after;
            if let Some(bookmark) = self.bookmark(layout) {
                // A full disk must not stop the alerts. At worst, some records go out twice.
                let _ = spawn_blocking(move || save(&bookmark, place)).await;
            }
            let _ = timeout_at(head_due, written.wait_for(|last| *last > place)).await;

            let lines;
            (cursor, lines) =
                spawn_blocking(|| cursor.next_batch().map(|lines| (cursor, lines))).await??;
            let is_idle = lines.is_empty();
            let is_head_due = head_due <= Instant::now();
            if is_head_due {
                head_due = Instant::now() + every;
            }
            let errand = match self {
                Self::Alerts => Errand::Observe { lines },
                Self::Sums(_) => Errand::Count { lines, is_start },
                Self::Export(name, _) => {
                    let head = if is_head_due { signed_head(daemon).await } else { None };
                    Errand::Export { receiver: name.clone(), lines, head }
                }
            };
            if let Answer::Rewind = deliver(daemon, errand).await {
                return Ok(());
            }
            (*after, is_start) = (cursor.after, false);
            if is_idle || cursor.after >= *written.borrow() {
                sleep(BREATH).await;
            }
        }
    }
}

async fn signed_head(daemon: &Daemon) -> Option<String> {
    daemon.recorder.witness().await.ok()
}

/// Tries for as long as it takes.
async fn deliver(daemon: &Daemon, errand: Errand) -> Answer {
    loop {
        let mut plan = daemon.courier.plan.subscribe();
        let pause = match daemon.courier.ask(errand.clone()).await {
            Ok(Answer::Later(pause)) => pause,
            Ok(answer) => return answer,
            Err(_) => RETRY,
        };
        // New settings may have mended it.
        let _ = timeout(pause, plan.changed()).await;
    }
}

impl Cursor {
    fn next_batch(&mut self) -> Result<Vec<String>, Error> {
        let mut reader = match self.reader.take() {
            Some(reader) => reader,
            None => vaultsudo_audit::read_near(&self.layout, self.after)?,
        };
        reader.catch_up()?;
        let (mut lines, mut bytes) = (Vec::new(), 0);
        while lines.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            match reader.next() {
                Some(Ok(record)) if record.seq > self.after => {
                    self.after = record.seq;
                    let line = record.line();
                    bytes += line.len();
                    lines.extend((line.len() <= LONGEST_LINE).then_some(line));
                }
                Some(Ok(_) | Err(Error::Unreadable { .. })) => {}
                Some(Err(error)) => return Err(error),
                None => break,
            }
        }
        self.reader = Some(reader);
        Ok(lines)
    }
}

/// In place and at one width, so that a crash leaves the old number or the new.
fn save(bookmark: &Path, place: u64) -> io::Result<()> {
    fs::create_dir_all(bookmark.parent().expect("it is in a folder"))?;
    let file = OpenOptions::new().write(true).create(true).truncate(false).open(bookmark)?;
    file.write_all_at(format!("{place:20}\n").as_bytes(), 0)
}
