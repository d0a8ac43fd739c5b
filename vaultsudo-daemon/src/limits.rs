//! Every limit in one place. docs/daemon.md lists them too.

use std::ops::RangeInclusive;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use vaultsudo_common::warden::QUESTION_BYTES;

/// With this many descriptors, one user who reaches every limit leaves some to the others.
const AMPLE_FILES: u64 = 16_384;

/// A limit on what takes descriptors, cut in proportion if the daemon may open fewer than that.
pub fn scaled(limit: usize) -> usize {
    let files = getrlimit(Resource::Nofile).maximum.map_or(AMPLE_FILES, |it| it.min(AMPLE_FILES));
    (limit * files as usize).div_ceil(AMPLE_FILES as usize)
}

pub const SESSIONS: usize = 1024;
/// Each takes one of its user's inotify instances, and by default the kernel gives a user this many.
pub const SESSIONS_PER_USER: usize = 128;
/// So that one agent's elevated commands leave its user room for other sessions.
pub const SIBLINGS: usize = 16;

pub const REQUESTS: usize = 8192;
pub const REQUESTS_PER_USER: usize = 2048;
pub const REQUESTS_PER_SESSION: usize = 256;
/// Beyond this many held calls, a session's call no longer joins an equal one.
pub const CALLS_PER_SESSION: usize = REQUESTS_PER_SESSION;
/// The size of one session's open requests together.
pub const REQUEST_BYTES_PER_SESSION: usize = 4 << 20;
/// How many closed requests are remembered, so that their ids are not used again.
pub const CLOSED_REQUESTS: usize = 4096;

/// How long a session may have its calls held.
pub const TIMEOUT_MS: RangeInclusive<u64> = 1..=24 * 60 * 60 * 1000;
/// How long a warden has to use an approval.
pub const APPROVAL_LIFE: Duration = Duration::from_secs(30);
/// How long a request stays open after its last hold has run out.
pub const LATE_APPROVAL: Duration = Duration::from_secs(15 * 60);
/// How long such an approval waits for the retry.
pub const RETRY_LIFE: Duration = Duration::from_secs(5 * 60);
/// How many refusals `vaultsudo why` remembers. It lists as many as one session may have.
pub const SETBACKS_PER_SESSION: usize = 16;
pub const SETBACKS_PER_USER: usize = 1024;

/// How many tool calls are remembered, so that each asks once on its way.
pub const PASSES: usize = 64;
/// The size of one session's tool definitions together.
pub const DEFINITION_BYTES: usize = 4 << 20;
pub const VISITS_PER_USER: usize = 32;
/// How long a visit outlasts its last caller. A late approval and its retry fit in that.
pub const VISIT_IDLE: Duration = Duration::from_secs(30 * 60);

pub const GRANTS_PER_USER: usize = 1024;
/// How long a grant for a time may last.
pub const GRANT_MS: RangeInclusive<u64> = 1..=24 * 60 * 60 * 1000;
/// How many uses of a session's grants get a record each in one period. The rest are counted.
pub const USES_LISTED: usize = 1000;
pub const USE_PERIOD: Duration = Duration::from_secs(60);
/// How long such a count may go unrecorded.
pub const USE_TALLY: Duration = Duration::from_secs(5);

/// Connections to the public socket. A user's sessions are each counted apart from the user.
pub const CLIENTS_PER_PROCESS: usize = 64;
pub const CLIENTS_PER_PARTY: usize = 512;
pub const CLIENTS_PER_SIDE: usize = 4 * CLIENTS_PER_PARTY;
/// Connections to the warden socket: one for each held call, and room for refusals.
pub const ERRANDS_PER_PARTY: usize = 2 * REQUESTS_PER_SESSION;
pub const ERRANDS_PER_SIDE: usize = 2 * REQUESTS_PER_USER;
/// How many descriptors that a side has passed may wait to be closed before no more are taken.
pub const UNCLOSED_PER_SIDE: usize = CLIENTS_PER_PARTY;
/// How many threads may be looking at one user's files.
pub const SURVEYS_PER_USER: usize = 8;
/// How many password checks one user may have running, and how many readings of the chain.
pub const CHORES_PER_USER: usize = 8;

pub const ERRAND_BYTES: usize = QUESTION_BYTES + 1024;
pub const NOTE_BYTES: usize = 1024;
/// How much of a text goes into a dialog or a D-Bus listing.
pub const DIALOG_BYTES: usize = 1000;
pub const PATH_BYTES: usize = 4096;
pub const POLICY_BYTES: u64 = 4 << 20;
/// A session's user and project rules together, as JSON.
pub const LOWER_RULE_BYTES: usize = 6 << 20;
/// The pause between looks at those files: so many times what a look takes, within these bounds.
pub const POLICY_REST: u32 = 100;
pub const POLICY_LOOK: RangeInclusive<Duration> =
    Duration::from_millis(500)..=Duration::from_secs(5);
/// How long a changed file must stay the same before it counts.
pub const POLICY_SETTLE: Duration = Duration::from_millis(100);

/// How long a peer has to send its first message, and a watcher to take one.
pub const FIRST_MESSAGE: Duration = Duration::from_secs(5);
pub const SLOW_WATCHER: Duration = Duration::from_secs(30);
/// Approved pages that `vaultsudo-run` has yet to take.
pub const PAGES: usize = 16;
/// How far a watcher may fall behind.
pub const WATCHER_QUEUE: usize = 1024;

/// What a session may add to the chain at once, and then each second.
pub const RECORD_BURST_BYTES: usize = 8 << 20;
pub const RECORD_BYTES_PER_SECOND: usize = 32 << 10;
/// How many times that a user may add, with all their sessions and launches.
pub const RECORD_SHARES_PER_USER: usize = 8;
/// How long a refusal waits for its record.
pub const SLOW_DISK: Duration = Duration::from_secs(2);
/// How long a reader of the chain waits for sessions that are ending.
pub const SLOW_END: Duration = Duration::from_secs(5);
/// How often the counts of lost records are offered to a disk that fails.
pub const DISK_RETRY: Duration = Duration::from_secs(1);
/// With less room than this for the chain, a grant's use waits for its record.
pub const LOW_DISK_BYTES: u64 = 16 << 20;

/// How long a session gets no dialog after one of its own went unanswered. It doubles each time.
pub const LULL: RangeInclusive<Duration> = Duration::from_secs(3)..=Duration::from_secs(48);
