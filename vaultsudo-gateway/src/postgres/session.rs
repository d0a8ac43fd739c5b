//! The client's side. A simple query is judged as it comes, and a prepared statement each time that
//! it is bound to parameters.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use vaultsudo_common::sql::Effect;
use vaultsudo_sql::{Class, Role};

use super::guard::Guard;
use super::indirect::Resolved;
use super::message::{self, HEADER, put};
use super::names::{Name, Names, PORTAL, Prepared, Reference, STATEMENT};
use super::replies::Awaited;
use super::{REFUSED, UNREADABLE, header, take};
use crate::sql::fields::Fields;
use crate::sql::{Break, Case, Duplex, Link};

pub const UNKNOWN: &str = "vaultsudo: this statement or portal does not exist, or what it stands \
    for is in doubt. Prepare it again, in a message of its own";
const FAST_PATH: &str = "vaultsudo: a fast-path function call cannot be judged. Call the function \
    in a SELECT";
/// A replaced statement is kept until the server answers, and it holds back answers by the thousand.
const UNANSWERED_BYTES: usize = 8 << 20;

pub struct Session<'s, 'l> {
    pub link: &'s mut Link<'l>,
    pub wire: &'s mut Duplex,
    pub guard: Guard,
    pub names: Names,
    pub awaited: VecDeque<Awaited>,
    /// From the last `ReadyForQuery`.
    pub status: u8,
    /// Messages have been sent since then.
    pub is_in_pipeline: bool,
    /// One of them has failed.
    pub has_failed: bool,
    /// One of them may have changed how statements are read.
    pub is_unsettled: bool,
    /// The gateway is running statements of its own, of which the client knows nothing.
    pub is_aside: bool,
    /// The server waits for the data of a `COPY`.
    pub is_copying: bool,
    /// How many characters the gateway has put before the client's query.
    pub prefix: usize,
    /// What is left of the row that the server is sending.
    pub streaming: usize,
    /// The size of the statements that were sent since the server last caught up.
    pub unanswered: usize,
}

impl<'s, 'l> Session<'s, 'l> {
    pub fn new(link: &'s mut Link<'l>, wire: &'s mut Duplex) -> Self {
        Self {
            link,
            wire,
            guard: Guard::default(),
            names: Names::default(),
            awaited: VecDeque::new(),
            status: b'I',
            is_in_pipeline: false,
            has_failed: false,
            is_unsettled: false,
            is_aside: false,
            is_copying: false,
            prefix: 0,
            streaming: 0,
            unanswered: 0,
        }
    }

    pub async fn run(mut self) -> Result<Infallible, Break> {
        self.await_ready().await?;
        self.say_ready().await?;
        loop {
            if let Some((b'd' | b'c' | b'f', size)) = header(&self.wire.client)? {
                // The rest of a `COPY` that has failed.
                self.stream(size, false).await?;
            } else if let Some(message) = take(&mut self.wire.client)? {
                self.handle(&message).await?;
            } else {
                self.turn(true).await?;
            }
        }
    }

    async fn handle(&mut self, message: &[u8]) -> Result<(), Break> {
        let mut fields = Fields(&message[HEADER..]);
        self.guard.may_go_on = matches!(message[0], b'B' | b'E') && {
            let portal = Fields(fields.0).string().unwrap_or_default();
            !message::ends_pipeline(&self.wire.client.inbox, portal)
        };
        let mut name = |kind| Name::new(kind, fields.string().ok_or(UNREADABLE)?);
        let awaited = match message[0] {
            b'X' => {
                self.wire.server.outbox.extend_from_slice(message);
                return Err(Break::Closed);
            }
            b'S' => return self.sync().await,
            _ if self.has_failed => None,
            b'Q' => return self.query(Some(fields.string().ok_or(UNREADABLE)?)).await,
            b'F' => return self.query(None).await,
            b'H' => {
                self.wire.server.outbox.extend_from_slice(message);
                None
            }
            b'D' => Some(Awaited::Description),
            b'P' => {
                let (name, text) = (name(STATEMENT)?, fields.string().ok_or(UNREADABLE)?);
                if self.is_unsettled && (text.contains(&b'\\') || !text.is_ascii()) {
                    (self.link.odd_backslashes, self.link.odd_encoding) = (true, true);
                }
                self.unanswered += message.len();
                let class = self.link.classify(text);
                let (text, types) = (text.into(), fields.0.into());
                let prepared = Prepared { class, text, types, reference: None };
                Some(Awaited::Naming(self.names.set(name, Some(prepared.into()))?))
            }
            b'B' => {
                let (portal, statement) = (name(PORTAL)?, name(STATEMENT)?);
                self.bind(portal, &statement, fields.0).await?
            }
            b'E' => return self.execute(&name(PORTAL)?, message).await,
            b'C' => {
                let [kind] = fields.array().ok_or(UNREADABLE)?;
                let name = Name::new(kind, fields.string().ok_or(UNREADABLE)?)?;
                Some(Awaited::Naming(self.names.set(name, None)?))
            }
            _ => return Err(UNREADABLE),
        };
        if let Some(awaited) = awaited {
            self.send(message, awaited);
        }
        if self.unanswered > UNANSWERED_BYTES {
            self.catch_up().await?;
        }
        Ok(())
    }

    /// With no text, it is a fast-path call.
    async fn query(&mut self, text: Option<&[u8]>) -> Result<(), Break> {
        // Some drivers leave a `Parse` with no `Sync`.
        if self.is_in_pipeline {
            if self.guard.is_midway() {
                return Err(Break::Malformed(
                    "it sent a simple query amid a pipeline's statements",
                ));
            }
            if !self.catch_up().await? {
                return Ok(());
            }
            self.aside(&[]).await?;
        }
        let judged = match text.map(|text| (text, self.link.classify(text))) {
            Some((text, class)) => self.judge(&class, text, &[], None).await?.map(|it| (text, it)),
            None => Err(FAST_PATH.into()),
        };
        match judged {
            Ok((text, (class, reference))) => {
                let was_standing = self.guard.is_standing();
                let mut first = self.guard.before(&class);
                // As one of several statements, `VACUUM` and its like would fail.
                if was_standing && !first.is_empty() {
                    self.aside(std::mem::take(&mut first)).await?;
                }
                let prefix: String = first.iter().flat_map(|&it| [it, ";"]).collect();
                put(&mut self.wire.server.outbox, b'Q', &[prefix.as_bytes(), text, b"\0"]);
                self.awaited.extend(first.iter().map(|_| Awaited::Own));
                self.prefix = prefix.len();
                self.guard.after(&class);
                let special = self.follow(&class, text, reference.as_ref())?;
                self.awaited.extend(special);
            }
            Err(reason) => {
                put(&mut self.wire.server.outbox, b'Q', &[REFUSED, b"\0"]);
                self.awaited.push_back(Awaited::Refusal(reason));
            }
        }
        self.await_ready().await?;
        self.say_ready().await
    }

    async fn bind(
        &mut self,
        portal: Name,
        statement: &Name,
        bound: &[u8],
    ) -> Result<Option<Awaited>, Break> {
        let Some(prepared) = self.names.get(statement) else {
            self.refuse(UNKNOWN.into());
            return Ok(None);
        };
        let Prepared { class, text, types, .. } = &*prepared;
        match self.judge(class, text, bound, Some(types)).await? {
            _ if self.has_failed => Ok(None),
            Ok((judged, reference)) => {
                // Planning runs functions too.
                let first = self.guard.before(&judged);
                self.inject(first);
                let kept = match judged == *class && reference.is_none() {
                    true => prepared.clone(),
                    false => {
                        Arc::new(Prepared { class: judged, text: vec![], types: vec![], reference })
                    }
                };
                Ok(Some(Awaited::Naming(self.names.set(portal, Some(kept))?)))
            }
            Err(reason) => {
                self.refuse(reason);
                Ok(None)
            }
        }
    }

    async fn execute(&mut self, portal: &Name, message: &[u8]) -> Result<(), Break> {
        let prepared = self.names.get(portal);
        let Some(prepared) = prepared.filter(|it| !self.has_changed(it.reference.as_ref())) else {
            self.refuse(UNKNOWN.into());
            return Ok(());
        };
        let class = &prepared.class;
        if self.escapes_guard(class) {
            return Err(Break::Malformed("it bound a held cursor before its transaction began"));
        }
        let first = self.guard.before(class);
        self.inject(first);
        let special = self.follow(class, &prepared.text, prepared.reference.as_ref())?;
        self.send(message, special.unwrap_or(Awaited::Completion));
        self.guard.after(class);
        self.is_unsettled |= class.effect == Effect::Other;
        // While it takes data the server ignores a `Sync`, so none may be on its way.
        if class.role == Role::Copy {
            self.catch_up().await?;
        }
        Ok(())
    }

    /// A held cursor's query runs at the commit.
    fn escapes_guard(&self, class: &Class) -> bool {
        class.needs_guard()
            && class.role == (Role::Cursor { is_held: true })
            && self.guard.commits_unguarded()
    }

    /// The class under which the statement may run, or why it may not. `types` come with `bound`.
    async fn judge(
        &mut self,
        class: &Class,
        text: &[u8],
        bound: &[u8],
        types: Option<&[u8]>,
    ) -> Result<Result<Resolved, String>, Break> {
        let (class, reference) = match self.resolve(class, text)? {
            Ok(resolved) => resolved,
            refused => return Ok(refused),
        };
        let effect = if self.escapes_guard(&class) { Effect::Other } else { class.effect };
        let class = Class { effect, ..class };
        if self.link.allows(effect) {
            return Ok(Ok((class, reference)));
        }
        // Nobody is asked about a statement that the server would skip.
        let is_running = self
            .awaited
            .iter()
            .any(|it| matches!(it, Awaited::Completion | Awaited::Definition(_)));
        if is_running && !self.catch_up().await? {
            return Ok(Err(String::new()));
        }
        let parameters = types.map_or(Some(Vec::new()), |types| message::parameters(types, bound));
        let parameters = parameters.ok_or(UNREADABLE)?;
        let (text, by) = match &reference {
            Some(Reference::Runs(_, real)) => (&real.text[..], text),
            _ => (text, &[][..]),
        };
        let bound = &[types.unwrap_or_default(), bound].concat();
        let decided =
            Box::pin(self.link.decide(Case { effect, text, by, bound, parameters })).await;
        Ok(decided.map(|()| (class, reference)))
    }

    async fn sync(&mut self) -> Result<(), Break> {
        let is_borrowed = self.guard.is_borrowed();
        if is_borrowed && !self.has_failed {
            self.inject(&["COMMIT"]);
        }
        put(&mut self.wire.server.outbox, b'S', &[]);
        self.await_ready().await?;
        if is_borrowed && self.status == b'E' {
            self.aside(&["ROLLBACK"]).await?;
        }
        self.say_ready().await
    }

    async fn say_ready(&mut self) -> Result<(), Break> {
        if let Some(statement) = self.guard.stand() {
            self.aside(&[&statement]).await?;
            // A pool will not do better next time.
            if !self.guard.is_standing() {
                self.guard.backend = None;
            }
        }
        put(&mut self.wire.client.outbox, b'Z', &[&[self.status]]);
        Ok(())
    }
}
