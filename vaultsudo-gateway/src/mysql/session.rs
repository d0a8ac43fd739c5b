//! One command at a time. A prepared statement is judged each time that it is run.

use std::collections::HashMap;
use std::convert::Infallible;

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

use super::UNREADABLE;
use super::guard::{AUTOCOMMIT, Guard};
use super::packet::{self, Execution, FULL, OK};
use super::query::Named;
use crate::sql::fields::Fields;
use crate::sql::{Break, Case, Duplex, HIDDEN, Link, PREPARED_BYTES, TOO_MANY};

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
pub const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const PREPARE: u8 = 0x16;
const EXECUTE: u8 = 0x17;
const LONG_DATA: u8 = 0x18;
const CLOSE: u8 = 0x19;
const RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const FETCH: u8 = 0x1c;
const RESET_CONNECTION: u8 = 0x1f;

/// For MariaDB, the statement that was prepared last.
const LATEST: [u8; 4] = [0xff; 4];
pub const ENTRY_BYTES: usize = 256;
/// The command, the statement and the parameter, at the start of `LONG_DATA`.
const LONG_HEAD: usize = 7;

pub struct Session<'s, 'l> {
    pub link: &'s mut Link<'l>,
    pub wire: &'s mut Duplex,
    is_mariadb: bool,
    /// The server's last status flags.
    pub status: u16,
    /// No error has come since.
    pub has_status: bool,
    /// These, the database, the character set or the mode may have changed.
    pub is_stale: bool,
    /// The gateway is running a statement of its own.
    pub is_aside: bool,
    pub guard: Guard,
    pub named: HashMap<String, Named>,
    prepared: HashMap<[u8; 4], Prepared>,
    latest: Option<[u8; 4]>,
    pub prepared_bytes: usize,
}

struct Prepared {
    text: Vec<u8>,
    /// It stays in the database that it was prepared in.
    database: String,
    effect: Effect,
    count: usize,
    types: Vec<u8>,
    /// `LONG_DATA` commands, which wait here for the verdict.
    long: Vec<Vec<u8>>,
}

impl<'s, 'l> Session<'s, 'l> {
    pub fn new(link: &'s mut Link<'l>, wire: &'s mut Duplex, is_mariadb: bool) -> Self {
        Self {
            link,
            wire,
            is_mariadb,
            status: 0,
            has_status: false,
            is_stale: true,
            is_aside: false,
            guard: Guard::default(),
            named: HashMap::new(),
            prepared: HashMap::new(),
            latest: None,
            prepared_bytes: 0,
        }
    }

    pub async fn run(mut self, login: Option<Vec<u8>>) -> Result<Infallible, Break> {
        self.log_in(login).await?;
        loop {
            let command = self.receive(0).await?;
            if let Err(reason) = self.handle(&command).await? {
                let sequence = (command.len() / FULL + 1) as u8;
                packet::put(&mut self.wire.client.outbox, sequence, &packet::error(&reason));
            }
            if self.prepared_bytes > PREPARED_BYTES {
                return Err(TOO_MANY);
            }
        }
    }

    /// The inner error is a refusal.
    async fn handle(&mut self, command: &[u8]) -> Result<Result<(), String>, Break> {
        let (&code, rest) = command.split_first().ok_or(UNREADABLE)?;
        match code {
            QUERY => return self.query(command).await,
            EXECUTE => return self.execute(command).await,
            PREPARE => self.prepare(command).await?,
            LONG_DATA if command.len() >= LONG_HEAD => {
                self.change(rest, |it| it.long.push(command.into()));
            }
            CLOSE => {
                self.take(rest);
                self.send(command);
            }
            QUIT => {
                self.send(command);
                return Err(Break::Closed);
            }
            FIELD_LIST | FETCH => {
                self.send(command);
                if self.list().await?.is_none() {
                    self.take_status(false);
                }
            }
            INIT_DB | STATISTICS | PING | SET_OPTION | RESET => {
                if code == RESET {
                    self.change(rest, |it| it.long.clear());
                }
                self.is_stale |= code == INIT_DB;
                self.send(command);
                self.pass().await?;
            }
            CHANGE_USER | RESET_CONNECTION => {
                self.before_planning(&Class::OTHER).await?;
                (self.prepared, self.named, self.latest, self.prepared_bytes) = Default::default();
                self.take_status(false);
                self.send(command);
                match code {
                    CHANGE_USER => self.authenticate(rest).await?,
                    _ => _ = self.pass().await?,
                }
            }
            _ => return Err(Break::Malformed("it sent a MySQL command that cannot be judged")),
        }
        Ok(Ok(()))
    }

    pub fn send(&mut self, command: &[u8]) {
        packet::put(&mut self.wire.server.outbox, 0, command);
    }

    /// Follows the reply to a statement that was sent.
    pub async fn finish(
        &mut self,
        class: &Class,
        text: &[u8],
        opens_cursor: bool,
    ) -> Result<(), Break> {
        self.is_stale |= class.effect > Effect::Rows || class.role == Role::Plain;
        self.follow_names(class, text);
        let ended = self.results(opens_cursor).await?;
        self.guard.note_write(class, self.has_status.then_some(self.status));
        match ended {
            Some(_) => self.guard.after(class, text, self.status),
            None => Ok(()),
        }
    }

    async fn prepare(&mut self, command: &[u8]) -> Result<(), Break> {
        self.refresh().await?;
        let text = command[1..].to_vec();
        let class = self.link.classify(&text);
        self.before_planning(&class).await?;
        self.send(command);
        self.latest = None;
        let reply = self.pass().await?;
        let &[OK, a, b, c, d, column_low, column_high, low, high, ..] = reply.start() else {
            self.take_status(false);
            return Ok(());
        };
        let count = u16::from_le_bytes([low, high]).into();
        for is_listed in [count > 0, [column_low, column_high] != [0, 0]] {
            if is_listed {
                self.list().await?;
            }
        }
        // With `autocommit` off, it may have begun a transaction.
        self.has_status &= self.status & AUTOCOMMIT != 0;
        let (database, effect) = (self.link.database.name.clone(), class.effect);
        self.latest = Some([a, b, c, d]);
        let prepared = Prepared { text, database, effect, count, types: vec![], long: vec![] };
        self.keep([a, b, c, d], prepared);
        Ok(())
    }

    async fn execute(&mut self, command: &[u8]) -> Result<Result<(), String>, Break> {
        let Some((id, mut prepared)) = self.take(&command[1..]) else {
            return Ok(Err("vaultsudo: no statement was prepared with this id".into()));
        };
        let long = std::mem::take(&mut prepared.long);
        let execution =
            Execution::read(command, prepared.count, &prepared.types).ok_or(UNREADABLE)?;
        prepared.types.clone_from(&execution.types);

        let class = self.reclassify(&prepared.text, prepared.effect).await?;
        std::mem::swap(&mut self.link.database.name, &mut prepared.database);
        let mut verdict = Ok(());
        if self.link.indirect(&class, &prepared.text).is_some() {
            verdict = Err(HIDDEN.into());
        } else if !self.link.allows(class.effect) {
            let sent_before = |index: usize| {
                let own = long.iter().filter(|it| it[5..LONG_HEAD] == (index as u16).to_le_bytes());
                own.map(|it| it[LONG_HEAD..].to_vec()).reduce(|mut all, part| {
                    all.extend(part);
                    all
                })
            };
            let parameters = execution.parameters(sent_before).ok_or(UNREADABLE)?;
            let mut bound = execution.bound();
            for part in &long {
                bound.extend(part.len().to_le_bytes().iter().chain(&part[5..]));
            }
            let case =
                Case { bound: &bound, parameters, ..Case::plain(class.effect, &prepared.text) };
            verdict = Box::pin(self.link.decide(case)).await;
        }
        std::mem::swap(&mut self.link.database.name, &mut prepared.database);
        if verdict.is_ok() {
            self.before(&class).await?;
            long.iter().for_each(|part| self.send(part));
            self.send(&execution.payload());
            self.finish(&class, &prepared.text, execution.opens_cursor()).await?;
        }
        self.keep(id, prepared);
        Ok(verdict)
    }

    /// `bytes` begin with the statement's id.
    fn take(&mut self, bytes: &[u8]) -> Option<([u8; 4], Prepared)> {
        let id = Some(*bytes.first_chunk::<4>()?).filter(|id| *id != LATEST).or(self.latest)?;
        let prepared = self.prepared.remove(&id)?;
        self.prepared_bytes -= prepared.weigh();
        Some((id, prepared))
    }

    fn keep(&mut self, id: [u8; 4], prepared: Prepared) {
        self.prepared_bytes += prepared.weigh();
        self.prepared.insert(id, prepared);
    }

    fn change(&mut self, bytes: &[u8], change: impl FnOnce(&mut Prepared)) {
        if let Some((id, mut prepared)) = self.take(bytes) {
            change(&mut prepared);
            self.keep(id, prepared);
        }
    }

    /// Asks the server nothing where its answer cannot matter, since that would replace the
    /// warnings and the row count that the client may be after.
    pub async fn classify(&mut self, text: &[u8]) -> Result<Class, Break> {
        let mut class = self.link.classify(text);
        let is_plain = || text.is_ascii() && !text.contains(&b'\\');
        if self.is_stale && !(class.effect == Effect::Read && !class.needs_guard() && is_plain()) {
            self.refresh().await?;
            class = self.link.classify(text);
        }
        if self.guard.locks_rows(&class, self.status) {
            class.effect = Effect::Rows;
        }
        Ok(class)
    }

    /// The server may read a prepared text again, in the mode of the moment.
    pub async fn reclassify(&mut self, text: &[u8], earlier: Effect) -> Result<Class, Break> {
        let class = self.classify(text).await?;
        Ok(Class { effect: class.effect.max(earlier), ..class })
    }

    pub async fn refresh_status(&mut self) -> Result<(), Break> {
        if self.has_status { Ok(()) } else { self.aside(b"DO 0").await.map(drop) }
    }

    pub async fn refresh(&mut self) -> Result<(), Break> {
        if !self.is_stale {
            return Ok(());
        }
        let [read_only, isolation] = match self.is_mariadb {
            true => ["@@tx_read_only", "@@tx_isolation"],
            false => ["@@transaction_read_only", "@@transaction_isolation"],
        };
        let asked = ["DATABASE()", "@@character_set_client", "@@sql_mode", read_only, isolation];
        let asked = asked.map(|it| format!("CAST({it} AS BINARY)")).join(", ");
        let row = self.aside(format!("SELECT {asked} LIMIT 1").as_bytes()).await?;
        let mut fields = Fields(&row);
        let mut next = || packet::value(&mut fields).map(String::from_utf8_lossy).ok_or(UNREADABLE);
        let (database, encoding, mode, read_only) = (next()?, next()?, next()?, next()?);
        self.link.database.name = database.into();
        self.link.odd_encoding = !encoding.starts_with("utf8");
        self.link.odd_backslashes =
            mode.contains("ANSI_QUOTES") || mode.contains("NO_BACKSLASH_ESCAPES");
        self.guard.report(read_only == "1", next()? == "SERIALIZABLE");
        self.is_stale = false;
        Ok(())
    }
}

impl Prepared {
    fn weigh(&self) -> usize {
        let long = self.long.iter().map(|part| ENTRY_BYTES + part.len());
        ENTRY_BYTES + self.text.len() + 2 * self.count + long.sum::<usize>()
    }
}
