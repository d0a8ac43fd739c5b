//! What [`postgres`](crate::postgres) and [`mysql`](crate::mysql) share: the path from a statement
//! to its verdict, and a connection's start and end.

mod duplex;
pub mod fields;
pub mod sockets;

use std::future::ready;
use std::io;
use std::sync::Arc;

use rustix::net::sockopt;
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use vaultsudo_common::sql::{Database, Dialect, Effect, Statement};
use vaultsudo_common::text::excerpt;
use vaultsudo_common::{Action, Digest};
use vaultsudo_policy::{Policy, Ruling};
use vaultsudo_sql::{Class, Indirect, Reading};

pub use self::duplex::{Duplex, Side};
use crate::client::{Client, Stream};
use crate::destination::Destination;
use crate::gate::{Objection, Showing};
use crate::opening::Opening;
use crate::route::{Reached, Stop};
use crate::tls::Protocol;
use crate::{Gateway, agreement, inspect, relay};

/// The most of one statement, or of its parameters.
pub const MESSAGE_BYTES: usize = 32 << 20;
pub const TOO_LARGE: Break = Break::Malformed("it sent an SQL message of over 32 MiB");
/// The most that one connection keeps of its prepared statements.
pub const PREPARED_BYTES: usize = 64 << 20;
pub const TOO_MANY: Break = Break::Malformed("it has prepared over 64 MiB of statements");
pub const HIDDEN: &str = "vaultsudo: this text may run a prepared statement that cannot be shown. \
    Send each PREPARE and EXECUTE on its own, with no call or subquery in it";
const SHOWN_BYTES: usize = 64 << 10;

/// Why a connection ends.
pub enum Break {
    /// One side has hung up.
    Closed,
    Malformed(&'static str),
    Stopped(Stop),
}

/// One connection of the session's.
pub struct Link<'a> {
    gateway: &'a Gateway,
    pub client: &'a Arc<Client>,
    to: Destination,
    /// What an address is known as. Rules that restrict these hold for it too.
    aliases: Vec<String>,
    pub database: Database,
    pub user: String,
    /// See [`Reading`].
    pub odd_backslashes: bool,
    pub odd_encoding: bool,
}

/// A statement that needs a verdict.
pub struct Case<'a> {
    pub effect: Effect,
    pub text: &'a [u8],
    /// The `EXECUTE` that runs it, or nothing.
    pub by: &'a [u8],
    /// The parameters and their types, as sent.
    pub bound: &'a [u8],
    /// The same for a person, a line each.
    pub parameters: Vec<String>,
}

impl<'a> Case<'a> {
    pub fn plain(effect: Effect, text: &'a [u8]) -> Self {
        Self { effect, text, by: &[], bound: &[], parameters: Vec::new() }
    }
}

impl<'a> Link<'a> {
    pub fn new(
        gateway: &'a Gateway,
        client: &'a Arc<Client>,
        Reached { stream, to, .. }: &Reached,
        dialect: Dialect,
    ) -> Self {
        // Messages have lengths, so no end can pass for a complete one.
        _ = sockopt::set_socket_linger(stream, None);
        let aliases = match to {
            Destination::Address(to) => gateway.names.known(to.ip()),
            Destination::Name { .. } => Vec::new(),
        };
        let database = Database { dialect, host: to.host(), port: to.port(), name: String::new() };
        Self::to(gateway, client, to.clone(), database, aliases)
    }

    fn to(
        gateway: &'a Gateway,
        client: &'a Arc<Client>,
        to: Destination,
        database: Database,
        aliases: Vec<String>,
    ) -> Self {
        let (user, odd_backslashes, odd_encoding) = Default::default();
        Self { gateway, client, to, aliases, database, user, odd_backslashes, odd_encoding }
    }

    /// Call when TLS comes next on both sides. Also gives the real server's certificate.
    pub async fn secure(
        &mut self,
        server: TcpStream,
        protocol: Option<Protocol>,
    ) -> Result<(Duplex, CertificateDer<'static>), Break> {
        let (gateway, client) = (self.gateway, self.client);
        let name = match inspect::peek(&client.stream, Opening::of_client).await? {
            Some(Opening::Tls { name, .. }) => name,
            Some(_) => return Err(Break::Malformed("it asked for TLS, and sent something else")),
            None => return Err(Break::Closed),
        };
        if let Err(fault) = agreement::check(gateway, client, &self.to, name.as_deref()) {
            let refused = agreement::refuse(gateway, client, &self.to, *fault).await;
            return refused.map_err(Break::Stopped);
        }
        self.aliases.extend(name.clone().filter(|name| *name != self.database.host));
        let host = name.unwrap_or_else(|| self.to.host());
        let both = gateway.tls.splice(&host, protocol, Stream(client.clone()), server).await?;
        Ok((Duplex::new(both.client, both.server), both.certificate))
    }

    pub fn classify(&self, text: &[u8]) -> Class {
        self.gateway.classifier.lock().unwrap().classify(text, self.reading())
    }

    /// The statement that this one prepares or runs.
    pub fn indirect<'t>(&self, class: &Class, text: &'t [u8]) -> Option<Indirect<'t>> {
        (class.effect == Effect::Other).then(|| Indirect::of(text, self.reading()))?
    }

    fn reading(&self) -> Reading<'_> {
        let Self { odd_backslashes, odd_encoding, ref database, .. } = *self;
        Reading {
            dialect: database.dialect,
            odd_backslashes,
            odd_encoding,
            database: &database.name,
        }
    }

    /// Whether such a statement passes with no [`Self::decide`].
    pub fn allows(&self, effect: Effect) -> bool {
        self.gateway.gate.consult(|policy| {
            effect == Effect::Read && policy.allows_every_read()
                || self.objection(policy, effect).is_none()
        })
    }

    /// The error is what to tell the client.
    pub async fn decide(&self, case: Case<'_>) -> Result<(), String> {
        let (action, gate) = (self.action(&case), &self.gateway.gate);
        let Case { effect, text, by, mut parameters, .. } = case;
        if !by.is_empty() {
            parameters.insert(0, format!("run by: {}", String::from_utf8_lossy(by)));
        }
        let content = show(text, '+') + &show(parameters.join("\n").as_bytes(), ' ');
        let showing = ready(Showing { detail: None, content: Some(content) });
        let judge = |policy: &Policy| self.objection(policy, effect);
        match gate.decide(Some(self.client.as_ref()), action, judge, showing).await {
            Ok(permit) => {
                permit.spend(&io::Result::Ok(())).await;
                Ok(())
            }
            Err(refusal) => {
                Err(format!("vaultsudo: {}", gate.turn_down(self.client, *refusal).await))
            }
        }
    }

    fn action(&self, &Case { effect, text, by, bound, .. }: &Case) -> Action {
        let outline = |text| vaultsudo_sql::outline(text, self.database.dialect);
        let statement = Statement {
            database: self.database.clone(),
            user: self.user.clone(),
            effect,
            outline: match by {
                [] => outline(text),
                _ => format!("{}, run by {}", outline(text), outline(by)),
            },
            content: Digest::of(&[text, by, bound].map(|part| Digest::of(part).0).concat()),
        };
        Action::Sql { statement: statement.into() }
    }

    fn objection(&self, policy: &Policy, effect: Effect) -> Option<Objection> {
        let by_alias = |host: &String| {
            policy.judge_sql(&Database { host: host.clone(), ..self.database.clone() }, effect)
        };
        let by_alias: Vec<_> = self.aliases.iter().map(by_alias).collect();
        let own = policy.judge_sql(&self.database, effect);
        let stricter = by_alias.iter().filter(|it| !it.is_default() && it.verdict > own.verdict);
        let strictest = *stricter.max_by_key(|it| it.verdict).unwrap_or(&own);
        Objection::of(by_alias.into_iter().fold(strictest, Ruling::heeding))
    }

    /// A fault is recorded before the client hears of it, since its session may then end.
    pub async fn close(&self, wire: &mut Duplex, cause: Break) -> Result<(), Stop> {
        if matches!(cause, Break::Closed) {
            wire.close().await;
            return self.end(cause).await;
        }
        let ended = self.end(cause).await;
        wire.close().await;
        ended
    }

    pub async fn end(&self, cause: Break) -> Result<(), Stop> {
        match cause {
            Break::Closed => {
                relay::finish(&mut Stream(self.client.clone())).await;
                Ok(())
            }
            // The daemon takes no word of a unix socket from a gateway, but for its statements.
            Break::Malformed(reason) if self.database.is_at_socket() => {
                let (action, gate) =
                    (self.action(&Case::plain(Effect::Other, b"(unread)")), &self.gateway.gate);
                let objection = Objection::malformed(reason);
                Err(gate.forbid(Some(self.client), action, objection, None).await.into())
            }
            Break::Malformed(reason) => {
                let fault = (self.to.action(), Objection::malformed(reason));
                agreement::refuse(self.gateway, self.client, &self.to, fault).await
            }
            Break::Stopped(stop) => Err(stop),
        }
    }
}

impl From<io::Error> for Break {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

fn show(text: &[u8], mark: char) -> String {
    let (start, rest) = text.split_at(text.len().min(SHOWN_BYTES));
    excerpt(mark, &String::from_utf8_lossy(start), rest.len() as u64)
}
