//! Has the server refuse any write that a read hides behind a view, an operator or a cast.
//!
//! A transaction that is read-only cannot be made writable again, so the client cannot lift this.
//! Within the client's own transaction the gateway uses a savepoint, whose release lifts it. None of
//! that outlasts a transaction, since a pool may then give the connection to someone else.

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

const READ_ONLY: &str = "SET transaction_read_only = on";
const WRITABLE: &str = "SET default_transaction_read_only = off";
const SAVEPOINT: &str = "SAVEPOINT vaultsudo";
/// After so many reads in a row, it pays to make the whole connection read-only.
const STREAK: u32 = 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Idle,
    /// The same, and every new transaction is read-only.
    Standing,
    /// An implicit transaction that ends with its one read.
    ReadOnly,
    /// One that may have written.
    Written,
    Block,
    /// In a block, and in the gateway's savepoint.
    Saved,
}

/// Within a pipeline it goes by what was sent: after an error the server skips the rest, and then
/// says where it stands.
#[derive(Default)]
pub struct Guard {
    state: State,
    /// The gateway made a block of the pipeline's transaction, and must end it.
    is_borrowed: bool,
    streak: u32,
    /// The process that the client was told of. A pool makes one up.
    pub backend: Option<i32>,
    /// What the server last reported. Those before version 14 do not.
    default_is_read_only: Option<bool>,
    /// The gateway has changed that default.
    owns_default: bool,
    /// More may follow the statement at hand in its pipeline, and so in its transaction.
    pub may_go_on: bool,
}

impl Guard {
    /// What must run before such a statement is planned or run.
    pub fn before(&mut self, class: &Class) -> &'static [&'static str] {
        use State::*;
        if class.role == Role::Inert {
            return &[];
        }
        let outside = if class.effect == Effect::Read { Idle } else { Written };
        let (state, first): (_, &'static [_]) = match (class.needs_guard(), self.state) {
            // A write may follow, so the transaction itself must stay writable.
            (true, Idle) if self.may_go_on => (Saved, &["BEGIN", SAVEPOINT, READ_ONLY]),
            (true, Standing) if self.may_go_on => {
                (Saved, &[WRITABLE, "BEGIN", "COMMIT", "BEGIN", SAVEPOINT, READ_ONLY])
            }
            (true, Idle) => (ReadOnly, &[READ_ONLY]),
            (true, Written) => (Saved, &["BEGIN", SAVEPOINT, READ_ONLY]),
            (true, Block) => (Saved, &[SAVEPOINT, READ_ONLY]),
            (false, Idle) => (outside, &[]),
            (false, ReadOnly) => (outside, &["BEGIN", "COMMIT"]),
            (false, Standing) => (outside, &[WRITABLE, "BEGIN", "COMMIT"]),
            (false, Saved) => (Block, &["RELEASE vaultsudo"]),
            (true, same @ (Standing | ReadOnly | Saved)) | (false, same @ (Written | Block)) => {
                (same, &[])
            }
        };
        self.is_borrowed |= matches!(self.state, Idle | Standing | Written) && state == Saved;
        self.streak = if state == ReadOnly { self.streak } else { 0 };
        self.state = state;
        first
    }

    pub fn after(&mut self, class: &Class) {
        match class.role {
            Role::Begin => (self.state, self.is_borrowed) = (State::Block, false),
            Role::End => (self.state, self.is_borrowed) = (State::Idle, false),
            _ => self.streak += u32::from(self.state == State::ReadOnly),
        }
    }

    /// Whether the transaction will be writable when it commits.
    pub fn commits_unguarded(&self) -> bool {
        self.may_go_on || matches!(self.state, State::Written | State::Block | State::Saved)
    }

    pub fn is_standing(&self) -> bool {
        self.state == State::Standing
    }

    pub fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    /// Whether a pipeline has written, and not yet committed.
    pub fn is_midway(&self) -> bool {
        self.is_borrowed || self.state == State::Written
    }

    /// The server has finished, with this transaction status.
    pub fn ready(&mut self, status: u8) {
        self.owns_default &= self.default_is_read_only == Some(true);
        self.is_borrowed = false;
        self.state = match status {
            b'I' if self.owns_default => State::Standing,
            b'I' => State::Idle,
            b'T' if self.state == State::Saved => State::Saved,
            _ => State::Block,
        };
    }

    /// Takes the server's report of its default. Returns whether the client should hear it.
    pub fn report(&mut self, is_read_only: bool) -> bool {
        self.default_is_read_only = Some(is_read_only);
        !self.owns_default
    }

    /// After a streak of reads, the statement that spares the next ones a guard each. It does
    /// nothing through a pool.
    pub fn stand(&mut self) -> Option<String> {
        let is_due = self.streak >= STREAK && self.state == State::Idle;
        let backend =
            self.backend.filter(|_| is_due && self.default_is_read_only == Some(false))?;
        (self.streak, self.owns_default) = (0, true);
        Some(format!(
            "SELECT pg_catalog.set_config('default_transaction_read_only', 'on', false) \
             WHERE pg_catalog.pg_backend_pid() OPERATOR(pg_catalog.=) {backend}"
        ))
    }
}
