//! One command at a time. A prepared statement is judged each time that it is run.

use std::collections::HashMap;
use std::convert::Infallible;

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

use super::UNREADABLE;
use super::packet::{self, Execution, FULL, OK};
use crate::sql::fields::Fields;
use crate::sql::{Break, Case, Duplex, Link, PREPARED_BYTES, TOO_MANY};

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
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

const IN_TRANSACTION: u16 = 1;
const AUTOCOMMIT: u16 = 2;
/// For MariaDB, the statement that was prepared last.
const LATEST: [u8; 4] = [0xff; 4];
const ENTRY_BYTES: usize = 256;
/// The command, the statement and the parameter, at the start of `LONG_DATA`.
const LONG_HEAD: usize = 7;

pub struct Session<'s, 'l> {
    pub link: &'s mut Link<'l>,
    pub wire: &'s mut Duplex,
    is_mariadb: bool,
    /// The server's last status flags.
    pub status: u16,
    /// These, the database, the character set or the mode may have changed.
    pub is_stale: bool,
    /// The gateway is running a statement of its own.
    pub is_aside: bool,
    /// The gateway has made the connection read-only.
    is_guarded: bool,
    /// It was so already.
    is_read_only: bool,
    prepared: HashMap<[u8; 4], Prepared>,
    latest: Option<[u8; 4]>,
    prepared_bytes: usize,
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
            is_stale: true,
            is_aside: false,
            is_guarded: false,
            is_read_only: false,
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
                self.is_stale |= self.list().await?.is_none();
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
                self.guard(&Class::OTHER).await?;
                (self.prepared, self.latest, self.prepared_bytes) = Default::default();
                self.is_stale = true;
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

    fn send(&mut self, command: &[u8]) {
        packet::put(&mut self.wire.server.outbox, 0, command);
    }

    async fn query(&mut self, command: &[u8]) -> Result<Result<(), String>, Break> {
        let text = &command[1..];
        let class = self.classify(text).await?;
        if !self.link.allows(class.effect) {
            let case = Case { effect: class.effect, text, bound: &[], parameters: Vec::new() };
            if let Err(reason) = Box::pin(self.link.decide(case)).await {
                return Ok(Err(reason));
            }
        }
        self.guard(&class).await?;
        self.send(command);
        self.finish(&class, false).await.map(Ok)
    }

    async fn finish(&mut self, class: &Class, opens_cursor: bool) -> Result<(), Break> {
        self.is_stale |= class.effect > Effect::Rows || class.role == Role::Plain;
        self.results(opens_cursor).await.map(drop)
    }

    async fn prepare(&mut self, command: &[u8]) -> Result<(), Break> {
        self.refresh().await?;
        let text = command[1..].to_vec();
        let class = self.link.classify(&text);
        self.guard(&class).await?;
        self.send(command);
        self.latest = None;
        let reply = self.pass().await?;
        let &[OK, a, b, c, d, column_low, column_high, low, high, ..] = reply.start() else {
            return Ok(());
        };
        let count = u16::from_le_bytes([low, high]).into();
        for is_listed in [count > 0, [column_low, column_high] != [0, 0]] {
            if is_listed {
                self.list().await?;
            }
        }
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
        let (earlier, long) = (prepared.types.clone(), std::mem::take(&mut prepared.long));
        let execution = Execution::read(command, prepared.count, &earlier).ok_or(UNREADABLE)?;
        prepared.types = execution.types.into();

        // The server may read the text again, in the mode of the moment.
        let mut class = self.classify(&prepared.text).await?;
        class.effect = class.effect.max(prepared.effect);
        std::mem::swap(&mut self.link.database.name, &mut prepared.database);
        let mut verdict = Ok(());
        if !self.link.allows(class.effect) {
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
                Case { effect: class.effect, text: &prepared.text, bound: &bound, parameters };
            verdict = Box::pin(self.link.decide(case)).await;
        }
        std::mem::swap(&mut self.link.database.name, &mut prepared.database);
        self.keep(id, prepared);
        if verdict.is_ok() {
            self.guard(&class).await?;
            long.iter().for_each(|part| self.send(part));
            self.send(&execution.payload());
            self.finish(&class, execution.opens_cursor()).await?;
        }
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
    async fn classify(&mut self, text: &[u8]) -> Result<Class, Break> {
        let class = self.link.classify(text);
        let is_plain = || text.is_ascii() && !text.contains(&b'\\');
        if !self.is_stale || class.effect == Effect::Read && !class.needs_guard() && is_plain() {
            return Ok(class);
        }
        self.refresh().await?;
        Ok(self.link.classify(text))
    }

    async fn refresh(&mut self) -> Result<(), Break> {
        if !self.is_stale {
            return Ok(());
        }
        let read_only = if self.is_mariadb { "@@tx_read_only" } else { "@@transaction_read_only" };
        let asked = ["DATABASE()", "@@character_set_client", "@@sql_mode", read_only];
        let asked = asked.map(|it| format!("CAST({it} AS BINARY)")).join(", ");
        let row = self.aside(&format!("SELECT {asked} LIMIT 1")).await?;
        let mut fields = Fields(&row);
        let mut next = || packet::value(&mut fields).map(String::from_utf8_lossy).ok_or(UNREADABLE);
        let (database, encoding, mode, read_only) = (next()?, next()?, next()?, next()?);
        self.link.database.name = database.into();
        self.link.odd_encoding = !encoding.starts_with("utf8");
        self.link.odd_backslashes =
            mode.contains("ANSI_QUOTES") || mode.contains("NO_BACKSLASH_ESCAPES");
        if !self.is_guarded {
            self.is_read_only = read_only == "1";
        }
        self.is_stale = false;
        Ok(())
    }

    /// Has the server refuse any write that a read hides. It cannot within a transaction.
    async fn guard(&mut self, class: &Class) -> Result<(), Break> {
        let is_alone = self.status & (AUTOCOMMIT | IN_TRANSACTION) == AUTOCOMMIT;
        let is_inert = class.effect == Effect::Read && class.role == Role::Inert;
        if class.needs_guard() && is_alone && !self.is_guarded {
            self.aside("SET SESSION TRANSACTION READ ONLY").await?;
            self.is_guarded = true;
        } else if self.is_guarded && !class.needs_guard() && !is_inert {
            if !self.is_read_only {
                self.aside("SET SESSION TRANSACTION READ WRITE").await?;
            }
            self.is_guarded = false;
        }
        Ok(())
    }
}

impl Prepared {
    fn weigh(&self) -> usize {
        let long = self.long.iter().map(|part| ENTRY_BYTES + part.len());
        ENTRY_BYTES + self.text.len() + 2 * self.count + long.sum::<usize>()
    }
}
