//! Has the server refuse any write that a read hides behind a view.
//!
//! An open transaction cannot change between read-only and writable. So one that has not written is
//! begun anew in the mode that its next statement needs. In one that has, reads run after a
//! savepoint, and the gateway rolls back to it.

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

use super::session::Session;
use crate::sql::{Break, MESSAGE_BYTES};

const IN_TRANSACTION: u16 = 1;
pub const AUTOCOMMIT: u16 = 2;
const IN_READ_ONLY: u16 = 0x2000;
const SERIALIZABLE: &str = "SERIALIZABLE";
/// Each isolation level, after the word that tells it from those that follow.
const LEVELS: [(&str, &str); 4] = [
    ("serializable", SERIALIZABLE),
    ("repeatable", "REPEATABLE READ"),
    ("uncommitted", "READ UNCOMMITTED"),
    ("committed", "READ COMMITTED"),
];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Transaction {
    /// There is none, or it has not written and is as the client began it.
    #[default]
    Untouched,
    /// The gateway made it read-only.
    Forced,
    /// A statement that is no read was let through in it.
    Written,
    /// The same, and the gateway's savepoint is set.
    Saved,
}

#[derive(Default)]
pub struct Guard {
    /// The gateway has made new transactions read-only.
    is_standing: bool,
    /// The client had done so.
    is_read_only: bool,
    transaction: Transaction,
    /// The client's statements on savepoints, to be run again if its transaction is begun anew.
    savepoints: Vec<Vec<u8>>,
    saved_bytes: usize,
    /// From `LOCK TABLES`. Beginning anew would release them.
    holds_locks: bool,
    /// The connection's isolation level is `SERIALIZABLE`.
    is_serializable: bool,
    /// The level that the client has named, perhaps for just one transaction. No variable shows that.
    level: Option<&'static str>,
}

impl Guard {
    /// Takes the connection's settings.
    pub fn report(&mut self, is_read_only: bool, is_serializable: bool) {
        self.is_serializable = is_serializable;
        if !self.is_standing {
            self.is_read_only = is_read_only;
        }
    }

    /// Takes a status that the server has just sent.
    pub fn observe(&mut self, status: u16) {
        if status & IN_TRANSACTION == 0 {
            self.begin();
        }
    }

    /// Call when all results have come. One of them may have come before the transaction began.
    pub fn note_write(&mut self, class: &Class, status: Option<u16>) {
        if class.effect > Effect::Read && status.is_none_or(|it| it & IN_TRANSACTION != 0) {
            self.transaction = Transaction::Written;
        }
    }

    /// In a serializable transaction a read locks its rows, and beginning anew would release them.
    pub fn locks_rows(&self, class: &Class, status: u16) -> bool {
        let is_alone = status & (AUTOCOMMIT | IN_TRANSACTION) == AUTOCOMMIT;
        (self.is_serializable || self.level == Some(SERIALIZABLE))
            && class.needs_guard()
            && !is_alone
    }

    /// Call when a statement has succeeded.
    pub fn after(&mut self, class: &Class, text: &[u8], status: u16) -> Result<(), Break> {
        let says = |word: &[u8]| text.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word));
        match class.role {
            Role::Begin => {
                self.begin();
                self.holds_locks = false;
            }
            Role::Locks { are_held } => self.holds_locks = are_held,
            Role::Savepoint if self.transaction != Transaction::Written => {
                self.saved_bytes += size_of::<Vec<u8>>() + text.len();
                self.savepoints.push(text.into());
            }
            Role::Plain if class.effect == Effect::Read && says(b"isolation") => {
                self.level = LEVELS.iter().find(|it| says(it.0.as_bytes())).map(|it| it.1);
            }
            Role::Query | Role::End if status & IN_TRANSACTION == 0 => self.level = None,
            _ => {}
        }
        match self.saved_bytes {
            ..MESSAGE_BYTES => Ok(()),
            _ => Err(Break::Malformed("it has set over 32 MiB of savepoints")),
        }
    }

    fn begin(&mut self) {
        (self.transaction, self.savepoints, self.saved_bytes) = Default::default();
    }
}

impl Session<'_, '_> {
    /// Call before a statement runs, once it has been let through.
    pub async fn before(&mut self, class: &Class) -> Result<(), Break> {
        self.before_planning(class).await?;
        if class.effect > Effect::Read {
            self.guard.transaction = Transaction::Written;
        }
        Ok(())
    }

    /// Call before a statement is prepared, which takes no approval.
    pub async fn before_planning(&mut self, class: &Class) -> Result<(), Break> {
        match class {
            _ if class.needs_guard() => self.raise().await,
            Class { effect: Effect::Read, role: Role::Inert } => Ok(()),
            _ => self.lower(class.effect > Effect::Read || class.role == Role::Begin).await,
        }
    }

    async fn raise(&mut self) -> Result<(), Break> {
        self.refresh().await?;
        self.refresh_status().await?;
        if self.status & IN_TRANSACTION == 0 && !self.guard.is_standing {
            self.aside(b"SET SESSION TRANSACTION READ ONLY").await?;
            self.guard.is_standing = true;
        }
        match self.guard.transaction {
            // With `autocommit` off, the read begins one.
            _ if self.status & IN_TRANSACTION == 0 => {
                if !self.guard.is_read_only && self.status & AUTOCOMMIT == 0 {
                    self.guard.transaction = Transaction::Forced;
                }
            }
            _ if self.status & IN_READ_ONLY != 0 => {}
            Transaction::Saved => {}
            Transaction::Untouched | Transaction::Forced if !self.guard.holds_locks => {
                self.restart("READ ONLY").await?;
                self.guard.transaction = Transaction::Forced;
            }
            _ => {
                self.aside(b"SAVEPOINT vaultsudo").await?;
                self.guard.transaction = Transaction::Saved;
            }
        }
        Ok(())
    }

    async fn lower(&mut self, must_be_writable: bool) -> Result<(), Break> {
        if self.guard.transaction != Transaction::Untouched {
            // A deadlock may have ended it.
            self.refresh_status().await?;
        }
        if self.guard.transaction == Transaction::Saved {
            self.aside(b"ROLLBACK TO vaultsudo").await?;
            self.guard.transaction = Transaction::Written;
        }
        if std::mem::take(&mut self.guard.is_standing) && !self.guard.is_read_only {
            self.aside(b"SET SESSION TRANSACTION READ WRITE").await?;
        }
        if must_be_writable && self.guard.transaction == Transaction::Forced {
            self.restart("READ WRITE").await?;
            self.guard.transaction = Transaction::Untouched;
        }
        Ok(())
    }

    async fn restart(&mut self, mode: &str) -> Result<(), Break> {
        let (savepoints, bytes) = (self.guard.savepoints.clone(), self.guard.saved_bytes);
        // With `autocommit` off the next statement begins one, and that way keeps the locks.
        let keeps_locks = self.guard.holds_locks && self.status & AUTOCOMMIT == 0;
        if keeps_locks || self.guard.level.is_some() {
            self.aside(b"COMMIT AND NO CHAIN NO RELEASE").await?;
        }
        if let Some(level) = self.guard.level {
            self.aside(format!("SET TRANSACTION ISOLATION LEVEL {level}").as_bytes()).await?;
        }
        let start = format!("START TRANSACTION {mode}");
        // A replica begins no writable transaction, and will refuse the write itself.
        if !keeps_locks && self.try_aside(start.as_bytes()).await?.is_none() {
            self.aside(b"START TRANSACTION READ ONLY").await?;
        }
        for statement in &savepoints {
            self.aside(statement).await?;
        }
        (self.guard.savepoints, self.guard.saved_bytes) = (savepoints, bytes);
        Ok(())
    }
}
