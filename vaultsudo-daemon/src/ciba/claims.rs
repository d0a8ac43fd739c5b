//! Whether a signed ID token is the answer to one push (OpenID Connect Core, section 3.1.3.7).

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use vaultsudo_common::Digest;
use vaultsudo_common::ciba::{Ask, Claims, EXPIRY_SECONDS, Provider, quote};
use vaultsudo_common::time::BootTime;

/// How many seconds the provider's clock may differ from ours.
const SKEW: u64 = 60;
/// By then a token is too old for every push that is under way.
const MEMORY: Duration = Duration::from_secs(2 * (SKEW + *EXPIRY_SECONDS.end()));

pub struct Expected<'a> {
    pub provider: &'a Provider,
    pub ask: &'a Ask,
    pub auth_req_id: &'a str,
    /// In Unix seconds.
    pub asked: u64,
}

/// The tokens that have come, whether or not they counted.
pub struct Seen {
    /// In Unix seconds. An earlier daemon may have counted a token from before this.
    since: u64,
    tokens: Mutex<HashMap<Digest, BootTime>>,
}

impl Default for Seen {
    fn default() -> Self {
        Self { since: now(), tokens: Mutex::default() }
    }
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl Seen {
    pub fn admit(&self, it: &Claims, expected: &Expected) -> Result<()> {
        let mut tokens = self.tokens.lock().unwrap();
        tokens.retain(|_, until| !until.has_passed());
        let is_new = tokens.insert(it.token, BootTime::after(MEMORY)).is_none();
        ensure!(is_new, "the ID token was already used");
        check_parties(it, expected)?;
        check_times(it, expected.asked.saturating_sub(SKEW), self.since)?;
        let Expected { provider, ask, auth_req_id, .. } = expected;
        ensure!(
            it.auth_req_id.as_deref().is_none_or(|id| id == *auth_req_id)
                && it.nonce.as_ref().is_none_or(|nonce| *nonce == ask.nonce),
            "the ID token answers another push"
        );
        ensure!(
            provider.acr.is_empty() || it.acr.iter().any(|acr| provider.acr.contains(acr)),
            "the ID token's acr is {}, and not {}",
            quote(it.acr.as_deref().unwrap_or("missing")),
            provider.acr.join(" or ")
        );
        Ok(())
    }
}

fn check_parties(it: &Claims, Expected { provider, ask, .. }: &Expected) -> Result<()> {
    let (issuer, client) = (quote(&it.issuer), &provider.client_id);
    ensure!(it.issuer == provider.issuer.url(), "the ID token is from another issuer, {issuer}");
    let is_ours = match &it.authorized_party {
        Some(party) => party == client,
        None => it.audience.len() == 1,
    };
    ensure!(is_ours && it.audience.contains(client), "the ID token is for another client");
    ensure!(it.subject == ask.subject, "the ID token is of another subject than the approver's");
    Ok(())
}

fn check_times(it: &Claims, earliest: u64, remembered: u64) -> Result<()> {
    const CLOCKS: &str = "Check both clocks";
    let now = now();
    ensure!(it.expires > now, "the ID token has expired. {CLOCKS}");
    let start = it.issued.max(it.not_before.unwrap_or_default());
    ensure!(start <= now + SKEW, "the ID token is from the future. {CLOCKS}");
    // A clock that was put back since the start must not refuse every token.
    let earliest_issue = if remembered <= now { earliest.max(remembered) } else { earliest };
    ensure!(it.issued >= earliest_issue, "the ID token is older than the push. {CLOCKS}");
    Ok(())
}
