//! The JSON API, with one file for each resource.

mod audit;
pub(crate) mod chain;
mod changes;
mod ciba;
mod events;
mod grants;
mod login;
mod passkeys;
mod policy;
mod report;
mod requests;
pub(crate) mod sessions;
mod usage;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};

use crate::answer::Failure;
use crate::{Shared, logins, sight};

pub(crate) fn routes(app: &Shared) -> Router<Shared> {
    // These keep to the caller's [`sight`].
    let discreet = [
        audit::routes(),
        chain::routes(),
        changes::routes(),
        events::routes(),
        grants::routes(),
        login::routes(),
        passkeys::routes(),
        requests::routes(),
        sessions::routes(),
    ];
    let others = [policy::routes(), report::routes(), usage::routes()];
    let others = others.into_iter().fold(Router::new(), Router::merge);
    let others = others.route_layer(from_fn(sight::require_whole));
    let guarded = discreet.into_iter().fold(others, Router::merge);
    let guarded = guarded.route_layer(from_fn_with_state(app.clone(), logins::require));
    let unknown = async || Failure::missing("there is no such path. See docs/web.md.");
    Router::new().nest("/api", guarded.merge(open())).fallback(unknown)
}

/// The routes that need no token.
fn open() -> Router<Shared> {
    login::open().merge(passkeys::open()).merge(ciba::open())
}
