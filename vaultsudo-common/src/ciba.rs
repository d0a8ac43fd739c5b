//! OpenID CIBA: the provider's settings, what the daemon and the courier say of it, and what a
//! person is shown. docs/ciba.md is the manual.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::courier::{Endpoint, Token};
use crate::in_any_case;
use crate::text::printable;

pub const EXPIRY_SECONDS: RangeInclusive<u64> = 10..=600;
const PER_HOUR: RangeInclusive<usize> = 1..=120;
const QUOTED_BYTES: usize = 200;

/// The `[ciba]` table of `courier.toml`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Provider {
    pub issuer: Endpoint,
    pub client_id: String,
    pub client_secret: Token,
    #[serde(default)]
    pub client_auth: ClientAuth,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub login_hint: Hint,
    /// With any, a token must have one of them.
    #[serde(default)]
    pub acr: Vec<String>,
    #[serde(default)]
    pub requests: Requests,
    #[serde(default = "usual_expiry")]
    pub expiry_seconds: u64,
    /// The most pushes for one approver.
    #[serde(default = "usual_per_hour")]
    pub per_hour: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum ClientAuth {
    #[default]
    Basic,
    Post,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Poll,
    Ping,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Hint {
    /// The approver's login, or else their subject.
    #[default]
    Plain,
    /// The issuer and the subject in a JSON object, as Auth0 wants.
    IssSub,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "snake_case")]
pub enum Requests {
    #[default]
    All,
    /// Only those for which a rule demands approvers.
    Demanded,
}

in_any_case!(ClientAuth, Mode, Hint, Requests);

/// Each names its provider, so that a secret never follows a ticket to an earlier one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub provider: Box<Provider>,
    pub step: Step,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Reads the provider's metadata and keys, and disturbs nobody.
    Probe,
    Start(Box<Ask>),
    Fetch(Box<Ticket>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ask {
    pub subject: String,
    pub login: Option<String>,
    pub binding: String,
    pub nonce: String,
    /// The `client_notification_token`, sent only in ping mode.
    pub bell: String,
}

/// An authentication that the provider has begun.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub auth_req_id: String,
    pub expires_in: u64,
    pub interval: u64,
    pub token_endpoint: Endpoint,
    pub jwks_uri: Endpoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Ready,
    Started(Box<Ticket>),
    Pending,
    SlowDown,
    /// Worth another try.
    Unreachable(String),
    Expired,
    Refused,
    Signed(Box<Claims>),
}

/// What an ID token says, under a signature that the courier has verified. Times are Unix seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claims {
    /// Of the part that is signed, since one token can have many signatures.
    pub token: Digest,
    pub issuer: String,
    pub subject: String,
    pub audience: Vec<String>,
    pub authorized_party: Option<String>,
    pub issued: u64,
    pub expires: u64,
    pub not_before: Option<u64>,
    pub acr: Option<String>,
    pub nonce: Option<String>,
    pub auth_req_id: Option<String>,
}

/// How far asking one approver about one request has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Push {
    pub approver: String,
    #[serde(flatten)]
    pub stage: Stage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum Stage {
    /// Never recorded, so that a flood of requests writes no more for it.
    Waiting {
        cause: String,
    },
    Asked {
        binding: String,
    },
    /// The answer cannot be fetched just now.
    Stalled {
        cause: String,
    },
    Lapsed,
    Failed {
        cause: String,
    },
}

/// 19 characters with no space: `oidc-provider` takes at most 20, and Keycloak no space.
pub fn binding(request: &str, hash: Digest) -> String {
    format!("{request}-{:.12}", hash.to_string())
}

/// The start of something that the provider said, safe to print.
pub fn quote(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(QUOTED_BYTES)])
}

fn usual_expiry() -> u64 {
    120
}

fn usual_per_hour() -> usize {
    20
}

impl Provider {
    pub fn check(&self) -> Result<(), String> {
        let require = |holds: bool, rule: &str| holds.then_some(()).ok_or(format!("ciba: {rule}"));
        let issuer = self.issuer.url();
        // A session can listen on a free loopback port, and would then be the provider.
        require(issuer.starts_with("https://"), "issuer must be https://, on loopback too")?;
        require(!issuer.contains(['?', '#']), "issuer must have no query and no fragment")?;
        let is_named = !self.client_id.is_empty() && !self.client_secret.expose().is_empty();
        require(is_named, "client_id and client_secret must not be empty")?;
        let is_word = |it: &String| !it.is_empty() && it.bytes().all(|it| it.is_ascii_graphic());
        require(self.acr.iter().all(is_word), "each acr must be one word")?;
        let (least, most) = EXPIRY_SECONDS.into_inner();
        let rule = format!("expiry_seconds must be from {least} to {most}");
        require(EXPIRY_SECONDS.contains(&self.expiry_seconds), &rule)?;
        let rule = format!("per_hour must be from {} to {}", PER_HOUR.start(), PER_HOUR.end());
        require(PER_HOUR.contains(&self.per_hour), &rule)
    }
}

impl Stage {
    /// Whether the push has ended with no answer that counts.
    pub fn is_over(&self) -> bool {
        matches!(self, Self::Lapsed | Self::Failed { .. })
    }

    pub fn is_trouble(&self) -> bool {
        matches!(self, Self::Stalled { .. } | Self::Failed { .. })
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Poll => "poll",
            Self::Ping => "ping",
        })
    }
}

impl fmt::Display for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.approver;
        f.write_str(&printable(&match &self.stage {
            Stage::Waiting { cause } => format!("{name} is not asked yet: {cause}"),
            Stage::Asked { binding } => format!("{name} is asked, and should see {binding}"),
            Stage::Stalled { cause } => format!("{name}'s answer cannot be fetched yet: {cause}"),
            Stage::Lapsed => format!("{name} did not answer in time"),
            Stage::Failed { cause } => format!("no approval from {name}: {cause}"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_refused_by_name() {
        let check = |issuer: &str, line: &str| {
            let text = format!("issuer = '{issuer}'\nclient_id = 'a'\nclient_secret = 'b'\n{line}");
            toml::from_str::<Provider>(&text).map_err(|error| error.to_string())?.check()
        };
        check("https://id.example/realms/a", "mode = 'ping'\nacr = ['urn:a']").unwrap();
        for (issuer, line, why) in [
            ("http://127.0.0.1:8080", "", "on loopback too"),
            ("https://id.example/?a", "", "no query"),
            ("https://id.example", "mode = 'push'", "unknown variant"),
            ("https://id.example", "acr = ['a b']", "one word"),
            ("https://id.example", "expiry_seconds = 601", "from 10 to 600"),
            ("https://id.example", "per_hour = 0", "from 1 to 120"),
            ("https://id.example", "per_huor = 1", "unknown field"),
        ] {
            assert!(check(issuer, line).unwrap_err().contains(why), "{issuer} {line}");
        }
    }
}
