//! The page and the JSON API of `vaultsudo web`. docs/web.md is the manual.
//!
//! This is a client of the daemon like `vaultsudo`, with the user's rights and no more. A request
//! passes [`guard`], then [`logins`], and ends in one file of [`api`].

#![forbid(unsafe_code)]

pub mod answer;
pub mod api;
mod assets;
pub mod daemon;
pub mod draft;
pub mod guard;
pub mod logins;
mod records;
mod rights;
mod serve;
mod sight;
mod totals;

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::middleware::from_fn_with_state;
use rustix::thread::CapabilitySet;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::web::{LINK_LIFE, Settings, link};

use crate::daemon::Daemon;
use crate::logins::Logins;

const STILL_CAPABLE: &str = "cannot give up root's capabilities";

pub struct App {
    pub settings: Settings,
    pub daemon: Daemon,
    pub logins: Logins,
    records: records::Live,
    chain: api::chain::Verifier,
    totals: Mutex<totals::Totals>,
}

pub type Shared = Arc<App>;

pub fn run() -> Result<Infallible> {
    rights::give_up_all_but(CapabilitySet::NET_BIND_SERVICE).context(STILL_CAPABLE)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(start())
}

async fn start() -> Result<Infallible> {
    let layout = Layout::from_env();
    let settings = Settings::load(&layout)?;
    let daemon = Daemon::new(layout);
    // The first refuses a session. A start that fails at the port must not end another's token.
    daemon.token(false).await?;
    let listeners = serve::listen(settings.port).await?;
    // Before there is a second thread, since capabilities are each thread's own.
    rights::give_up_all_but(CapabilitySet::empty()).context(STILL_CAPABLE)?;
    let token = daemon.token(true).await?.context("the daemon gave no token")?;
    greet(&settings, &token)?;

    let (records, chain, totals) = Default::default();
    let app =
        Arc::new(App { settings, daemon, logins: Logins::new(token), records, chain, totals });
    tokio::spawn(totals::keep(app.clone()));
    tokio::spawn(records::follow(app.clone()));
    let routes = api::routes(&app).merge(assets::routes());
    let routes = routes.layer(from_fn_with_state(app.clone(), guard::check)).with_state(app);
    Ok(serve::all(listeners, routes).await)
}

fn greet(settings: &Settings, token: &str) -> io::Result<()> {
    let (link, minutes) = (link(&settings.local_origin(), token), LINK_LIFE.as_secs() / 60);
    writeln!(
        io::stdout(),
        "Open this link. It signs one browser in, within {minutes} minutes:\n\n  {link}\n\n\
         `vaultsudo web link` prints another, and `vaultsudo web token` the token for scripts."
    )
}
