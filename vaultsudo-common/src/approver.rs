//! Registered approvers, what they sign, and the messages about them. docs/approvers.md is the
//! manual. Binary values are in base64url with no padding, as WebAuthn spells them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::demand::{Factor, Signed};
use crate::grant::Reach;

pub const NAME_RULE: &str =
    "an approver's name is 1 to 32 small letters, digits, dots, hyphens and underscores";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registered {
    pub name: String,
    #[serde(flatten)]
    pub remit: Remit,
    pub suspended: bool,
    pub credentials: Vec<Credential>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remit {
    /// Whose requests they may answer.
    pub users: Vec<u32>,
    /// Whether they may lend another user's rights.
    pub administrator: bool,
    /// Who they are to the OpenID provider.
    pub subject: Option<String>,
    /// What the provider is asked for them by, if not by their subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub id: String,
    pub key: PublicKey,
    /// The one origin where it counts.
    pub origin: String,
    /// Its authenticator said at enrolment that it cannot be backed up.
    pub device_bound: bool,
    pub counter: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicKey {
    pub algorithm: Algorithm,
    /// A DER SubjectPublicKeyInfo.
    pub spki: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[serde(rename = "ES256")]
    Es256,
    #[serde(rename = "EdDSA")]
    EdDsa,
    #[serde(rename = "RS256")]
    Rs256,
}

/// What an assertion covers: its challenge is their hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    #[serde(flatten)]
    pub purpose: Purpose,
    pub nonce: String,
    /// RFC 3339, for readers. The daemon goes by the `CLOCK_BOOTTIME` in the nonce.
    pub expires: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "purpose")]
pub enum Purpose {
    #[serde(rename = "vaultsudo-approve-v1")]
    Approve { request: String, hash: Digest, reach: Reach },
    #[serde(rename = "vaultsudo-sign-in-v1")]
    SignIn,
    #[serde(rename = "vaultsudo-enrol-v1")]
    Enrol { approver: String },
}

/// What `navigator.credentials.get` gave, with the terms that it was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub terms: Terms,
    pub credential: String,
    pub client_data: String,
    pub authenticator_data: String,
    pub signature: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Evidence {
    Webauthn {
        assertion: Box<Assertion>,
        key: PublicKey,
        origin: String,
    },
    /// `token` is the hash of the ID token's header and payload.
    Ciba {
        issuer: String,
        subject: String,
        token: Digest,
    },
}

/// What happened to an approver's entry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Change {
    Added(Remit),
    Invited,
    Enrolled(Credential),
    SignedIn { credential: String },
    Suspended,
    Resumed,
    Removed,
}

/// A `ticket` stands for one sign-in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Order {
    List,
    /// With no `remit`, only another link for one who is registered.
    Add {
        name: String,
        remit: Option<Remit>,
    },
    Suspend {
        name: String,
    },
    Resume {
        name: String,
    },
    Remove {
        name: String,
    },
    BeginEnrolment {
        code: String,
    },
    Enrol {
        code: String,
        key: PublicKey,
        assertion: Assertion,
    },
    BeginSignIn,
    SignIn {
        assertion: Assertion,
    },
    /// Refused once the sign-in has ended.
    Check {
        ticket: String,
    },
    BeginApproval {
        id: String,
        hash: Digest,
        reach: Reach,
    },
    Approve {
        id: String,
        assertion: Assertion,
    },
    Deny {
        ticket: String,
        id: String,
        note: Option<String>,
    },
    /// Tries the OpenID provider.
    Probe,
    /// The provider has an answer ready. `token` is the hash of its bearer token.
    Ping {
        token: Digest,
        auth_req_id: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Done,
    Listed(Vec<Registered>),
    /// One link for each origin. They share a code, so only one of them can be used.
    Invited {
        links: Vec<String>,
        minutes: u64,
    },
    Challenge(Challenge),
    Enrolled(Credential),
    SignedIn {
        name: String,
        ticket: String,
        /// Those whom they answer for.
        users: Vec<u32>,
    },
    Endorsed(Progress),
    /// A sentence that is safe to print.
    Probed(String),
    Pinged {
        known: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Challenge {
    pub terms: Terms,
    pub challenge: Digest,
    /// For an approval, those that would count. For an enrolment, those that it must not join on
    /// one authenticator.
    pub credentials: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub approved: bool,
    pub signed: Vec<Signed>,
}

pub fn is_name(text: &str) -> bool {
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    (1..=32).contains(&text.len()) && text.bytes().all(is_plain)
}

impl Terms {
    pub fn challenge(&self) -> Digest {
        Digest::of(&crate::canonical(self).expect("terms are plain data"))
    }
}

impl Credential {
    /// The most that it can count as.
    pub fn factor(&self) -> Factor {
        if self.device_bound { Factor::Hardware } else { Factor::Passkey }
    }
}

/// Its fingerprint, by which a person can tell it in the registry and in a bundle.
impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.32}", Digest::of(self.spki.as_bytes()).to_string())
    }
}

impl fmt::Display for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} at {}", self.factor(), self.key, self.origin)
    }
}

impl fmt::Display for Remit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let users: Vec<_> = self.users.iter().map(u32::to_string).collect();
        let rank = if self.administrator { ", as an administrator" } else { "" };
        write!(f, "for uid {}{rank}", users.join(", "))?;
        self.subject.iter().try_for_each(|subject| write!(f, ", with OpenID subject {subject}"))?;
        self.login.iter().try_for_each(|login| write!(f, " and login {login}"))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Added(remit) => write!(f, "added {remit}"),
            Self::Invited => f.write_str("given another enrolment link"),
            Self::Enrolled(credential) => write!(f, "enrolled {credential}"),
            Self::SignedIn { .. } => f.write_str("signed in"),
            Self::Suspended => f.write_str("suspended"),
            Self::Resumed => f.write_str("resumed"),
            Self::Removed => f.write_str("removed"),
        }
    }
}
