//! Gathers what was allowed, and sends it to the daemon from a thread of its own. A trapped call only
//! ever takes a lock that nobody holds across a wait.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, SystemTime};

use vaultsudo_common::Bytes;
use vaultsudo_common::activity::{Activity, Changes, Connects, Run};
use vaultsudo_common::line::Line;
use vaultsudo_common::spending::Spending;
use vaultsudo_common::warden::Task;

use crate::caller::Caller;

const PERIOD: Duration = Duration::from_secs(2);
/// How long a session's end waits for a daemon that is away, and how often it tries.
const LAST_WAIT: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_millis(100);
/// How long it waits for one that is there but slow.
const SLOW_WAIT: Duration = Duration::from_secs(10);
/// How many bytes of commands wait to be sent, and how many go in one batch.
const WAITING_BYTES: usize = 2 << 20;
const BATCH_BYTES: usize = 64 << 10;
/// What is kept of one command.
const ARGUMENTS: usize = 64;
const COMMAND_BYTES: usize = 4096;
const PAGE: u64 = 4096;

#[derive(Default)]
pub struct Log {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    runs: VecDeque<Run>,
    run_bytes: usize,
    /// All of the next batch but its commands.
    counts: Activity,
    is_ending: bool,
    has_ended: bool,
    /// The last try did not reach the daemon.
    is_away: bool,
}

impl Log {
    /// `argv` is the address of the caller's arguments.
    pub fn ran(&self, program: Bytes, caller: &Caller, argv: u64) {
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let mut run = Run { at, program, argv: Vec::new(), cut: false };
        run.cut = Pages { caller, copies: Vec::new() }.arguments(argv, &mut run.argv).is_none();
        let mut state = self.state.lock().unwrap();
        if state.run_bytes + weight(&run) > WAITING_BYTES {
            state.counts.lost.runs += 1;
        } else {
            state.run_bytes += weight(&run);
            state.runs.push_back(run);
        }
    }

    pub fn connected(&self, connects: impl IntoIterator<Item = Connects>, lost: u64) {
        let counts = &mut self.state.lock().unwrap().counts;
        connects.into_iter().for_each(|it| counts.connected(it.action, it.count));
        counts.lost.connects = counts.lost.connects.saturating_add(lost);
    }

    pub fn spent(&self, rows: Spending) {
        self.state.lock().unwrap().counts.models.merge(rows);
    }

    /// Counts a change to `path`, if that is in the workspace.
    pub fn changed(&self, workspace: &Bytes, path: &Path, count: fn(&mut Changes) -> &mut u64) {
        let inside = path.as_os_str().as_encoded_bytes().strip_prefix(&workspace.0[..]);
        let Some([b'/', inside @ ..]) = inside else { return };
        let top =
            inside.iter().position(|&byte| byte == b'/').map_or(&b"."[..], |end| &inside[..end]);
        *count(self.state.lock().unwrap().counts.changes_in(top)) += 1;
    }

    /// Runs until the last batch is delivered. A batch is sent again until the daemon has it.
    pub fn report(&self, line: &Line) {
        let mut batch = 0;
        loop {
            let state = self.state.lock().unwrap();
            drop(self.changed.wait_timeout_while(state, PERIOD, |state| !state.is_ending));
            while let Some((activity, is_all)) = self.take(batch + 1) {
                batch += 1;
                while line.deliver(Task::Report(activity.clone())).is_err() {
                    let mut state = self.state.lock().unwrap();
                    state.is_away = true;
                    self.changed.notify_all();
                    let pause = if state.is_ending { LAST_RETRY } else { PERIOD };
                    drop(self.changed.wait_timeout(state, pause));
                }
                let mut state = self.state.lock().unwrap();
                state.is_away = false;
                if activity.last {
                    state.has_ended = true;
                    return self.changed.notify_all();
                } else if is_all {
                    break;
                }
            }
        }
    }

    /// Call once the session's processes are gone.
    pub fn finish(&self) {
        let mut state = self.state.lock().unwrap();
        state.is_ending = true;
        self.changed.notify_all();
        let is_due = |state: &mut State| !state.has_ended;
        let (state, _) = self.changed.wait_timeout_while(state, LAST_WAIT, is_due).unwrap();
        drop(self.changed.wait_timeout_while(state, SLOW_WAIT, |it| is_due(it) && !it.is_away));
    }

    /// The next batch, and whether that is all for now.
    fn take(&self, batch: u64) -> Option<(Activity, bool)> {
        let state = &mut *self.state.lock().unwrap();
        let mut activity = Activity { batch, ..std::mem::take(&mut state.counts) };
        let rest = state.run_bytes.saturating_sub(BATCH_BYTES);
        while state.run_bytes > rest {
            let run = state.runs.pop_front()?;
            state.run_bytes -= weight(&run);
            activity.runs.push(run);
        }
        activity.last = state.is_ending && state.runs.is_empty();
        (activity.last || !activity.is_empty()).then_some((activity, state.runs.is_empty()))
    }
}

fn weight(run: &Run) -> usize {
    let texts = run.argv.iter().chain([&run.program]);
    size_of::<Run>() + texts.map(|text| size_of::<Bytes>() + text.0.len()).sum::<usize>()
}

/// Arguments lie close together, so copying whole pages takes a few system calls for all of them.
struct Pages<'a> {
    caller: &'a Caller,
    copies: Vec<(u64, Vec<u8>)>,
}

impl Pages<'_> {
    /// `None` if some were left out.
    fn arguments(&mut self, argv: u64, kept: &mut Vec<Bytes>) -> Option<()> {
        let mut room = COMMAND_BYTES;
        if argv == 0 {
            return Some(());
        }
        loop {
            let slot = argv.checked_add(8 * kept.len() as u64)?;
            let address = u64::from_ne_bytes(*self.at(slot)?.first_chunk()?);
            if address == 0 {
                break;
            }
            (kept.len() < ARGUMENTS).then_some(())?;
            let mut text = Vec::new();
            loop {
                let rest = self.at(address.checked_add(text.len() as u64)?)?;
                let end = rest.iter().position(|&byte| byte == 0);
                room = room.checked_sub(end.unwrap_or(rest.len()))?;
                text.extend(&rest[..end.unwrap_or(rest.len())]);
                if end.is_some() {
                    break;
                }
            }
            kept.push(Bytes(text));
        }
        Some(())
    }

    /// From this address to the end of its page.
    fn at(&mut self, address: u64) -> Option<&[u8]> {
        let start = address - address % PAGE;
        if self.copies.iter().all(|(known, _)| *known != start) {
            self.copies.push((start, self.caller.bytes(start, PAGE as usize).ok()?));
        }
        let (_, page) = self.copies.iter().find(|(known, _)| *known == start)?;
        Some(&page[(address - start) as usize..])
    }
}
