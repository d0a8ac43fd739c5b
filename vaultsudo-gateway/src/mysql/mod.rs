//! Carries MySQL's protocol command by command, so that each statement is judged.
//!
//! [`handshake`] begins a connection. Then [`session`] takes each command, and [`replies`] follows
//! the server's answer to its end, while [`guard`] has the server keep each read from writing.

mod early;
mod guard;
mod handshake;
mod packet;
mod query;
mod replies;
mod session;

use std::sync::Arc;

use tokio::net::TcpStream;
use vaultsudo_common::sql::Dialect;

pub use self::early::{EarlyLogin, is_greeting};
use self::session::Session;
use crate::Gateway;
use crate::client::Client;
use crate::route::{Reached, Stop};
use crate::sql::{Break, Link};

const UNREADABLE: Break = Break::Malformed("its MySQL packets cannot be read");

pub async fn carry(gateway: &Gateway, client: &Arc<Client>, reached: Reached) -> Result<(), Stop> {
    carry_on(Link::new(gateway, client, &reached, Dialect::Mysql), reached.stream).await
}

pub async fn carry_on(mut link: Link<'_>, server: TcpStream) -> Result<(), Stop> {
    let (mut wire, login, is_mariadb) = match handshake::open(&mut link, server).await {
        Ok(begun) => begun,
        Err(cause) => return link.end(cause).await,
    };
    let Err(cause) = Session::new(&mut link, &mut wire, is_mariadb).run(login).await;
    link.close(&mut wire, cause).await
}
