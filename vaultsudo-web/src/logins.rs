//! Who a bearer token stands for. There is no cookie: cookies ignore ports, so a session's dev
//! server on `localhost` would be sent ours.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use serde::Serialize;
use vaultsudo_common::Digest;
use vaultsudo_common::approver::Order;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::web::{LINK_LIFE, link_code};

use crate::answer::Failure;
use crate::{Shared, sight};

const LIFE: Duration = Duration::from_secs(12 * 60 * 60);
const MOST: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "role", content = "name", rename_all = "snake_case")]
pub enum Who {
    /// The user who started the server.
    Owner,
    /// Signed in by passkey. May read, deny, revoke and kill, and approve with that passkey.
    Approver(SignIn),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct SignIn {
    pub name: String,
    /// The daemon's secret for it.
    #[serde(skip)]
    pub ticket: String,
    /// Those whom they answer for. A change of these ends the sign-in.
    #[serde(skip)]
    pub users: Vec<u32>,
}

/// As a handler's argument, refuses all but [`Who::Owner`].
pub struct Owner;

/// Tokens are kept and compared as hashes, so the time of a comparison tells nothing.
pub struct Logins {
    /// The one for scripts, from which links are made.
    token: String,
    browsers: Mutex<HashMap<Digest, (Who, BootTime)>>,
    /// The ends of the links that were used, which tell them apart.
    spent: Mutex<Vec<BootTime>>,
}

impl Logins {
    pub(crate) fn new(token: String) -> Self {
        Self { token, browsers: Mutex::default(), spent: Mutex::default() }
    }

    /// Returns a new token.
    pub fn admit(&self, who: Who) -> String {
        let token = hex::encode(vaultsudo_common::random::bytes::<32>());
        let mut browsers = self.browsers.lock().unwrap();
        if browsers.len() >= MOST {
            let oldest = browsers.values().map(|(_, until)| *until).min();
            browsers.retain(|_, (_, until)| Some(*until) > oldest);
        }
        browsers.insert(digest(&token), (who, BootTime::after(LIFE)));
        token
    }

    /// Whether this is the code of a link that is still good. It is not afterwards.
    pub(crate) fn redeem(&self, code: &str) -> bool {
        let until = code.split_once('-').and_then(|(ms, _)| serde_json::from_str(ms).ok());
        let Some(until): Option<BootTime> = until else { return false };
        let mut spent = self.spent.lock().unwrap();
        spent.retain(|until| !until.has_passed());
        let is_good = digest(code) == digest(&link_code(&self.token, until))
            && !until.has_passed()
            && until.remaining() <= LINK_LIFE
            && !spent.contains(&until);
        spent.extend(is_good.then_some(until));
        is_good
    }

    fn find(&self, headers: &HeaderMap) -> Option<Who> {
        let token = bearer(headers)?;
        if token == digest(&self.token) {
            return Some(Who::Owner);
        }
        let (who, until) = self.browsers.lock().unwrap().get(&token)?.clone();
        (!until.has_passed()).then_some(who)
    }

    pub(crate) fn forget(&self, headers: &HeaderMap) {
        bearer(headers).map(|token| self.browsers.lock().unwrap().remove(&token));
    }
}

fn digest(token: &str) -> Digest {
    Digest::of(token.as_bytes())
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<Digest> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| digest(token.trim()))
}

/// The daemon is asked each time about an approver, so that suspending one counts at once.
pub(crate) async fn identify(app: &Shared, headers: &HeaderMap) -> Option<Who> {
    let who = app.logins.find(headers)?;
    if let Who::Approver(SignIn { ticket, .. }) = &who {
        app.daemon.approvers(Order::Check { ticket: ticket.clone() }).await.ok()?;
    }
    Some(who)
}

/// Stands before every route but the open ones, so that a new route cannot forget it.
pub(crate) async fn require(
    State(app): State<Shared>,
    mut request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let who = identify(&app, request.headers()).await.ok_or_else(signed_out)?;
    request.extensions_mut().insert(who.clone());
    Ok(sight::of(&who, next.run(request)).await)
}

fn signed_out() -> Failure {
    let cause = "the token is missing, or has ended. Get one from `vaultsudo web token`.";
    Failure::new(StatusCode::UNAUTHORIZED, cause)
}

impl<S: Sync> FromRequestParts<S> for Who {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        parts.extensions.get().cloned().ok_or_else(signed_out)
    }
}

impl<S: Sync> FromRequestParts<S> for Owner {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        match Who::from_request_parts(parts, state).await? {
            Who::Owner => Ok(Self),
            Who::Approver(_) => {
                let cause = "only the user who started `vaultsudo web` may do this. Ask them.";
                Err(Failure::new(StatusCode::FORBIDDEN, cause))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_works_once_in_its_time_and_for_its_own_server() {
        let logins = Logins::new("ours".into());
        let soon = BootTime::after(LINK_LIFE);
        assert!(!logins.redeem(&link_code("theirs", soon)));
        assert!(!logins.redeem(&link_code("ours", BootTime::now())));
        assert!(!logins.redeem(&link_code("ours", soon.plus(LINK_LIFE))));
        assert!(logins.redeem(&link_code("ours", soon)));
        assert!(!logins.redeem(&link_code("ours", soon)));
    }

    #[tokio::test]
    async fn an_approver_is_not_the_owner() {
        let kim = SignIn { name: "kim".into(), ticket: String::new(), users: Vec::new() };
        for (who, is_owner) in [(Who::Owner, true), (Who::Approver(kim), false)] {
            let (mut parts, ()) = Request::new(()).into_parts();
            parts.extensions.insert(who);
            assert_eq!(Owner::from_request_parts(&mut parts, &()).await.is_ok(), is_owner);
        }
    }
}
