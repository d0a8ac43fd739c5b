//! What the sentinel says of a session. `vaultsudo-policy` keeps the score, and the daemon acts on it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::request::{Process, program_name};
use crate::session::Session;

/// A number in thousandths, so that every machine computes the same score. In JSON it is a decimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Milli(pub u64);

/// One file's `[sentinel]` table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    pub numbers: BTreeMap<String, Milli>,
    pub spared: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    FlaggedHigh,
    FlaggedMedium,
    FlaggedLow,
    SecretProbe,
    Exfiltration,
    RiskyPair,
    Denial,
    OutOfScope,
    CallRate,
    ReadVolume,
    PersonalData,
    ToolFailure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Calm,
    Elevated,
    High,
    Critical,
}

/// What a session has lost. One that only observes loses nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restraint {
    /// No grant serves it.
    pub suspended: bool,
    /// What was allowed is refused, and nobody is asked.
    pub restricted: bool,
    pub frozen: bool,
}

/// As `vaultsudo trajectory --json` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub session: String,
    pub score: Milli,
    pub level: Level,
    pub turn: u64,
    /// Those that still count, and how many freeze the session.
    pub violations: usize,
    pub violation_limit: usize,
    pub frozen: bool,
    pub observe: bool,
    /// The latest, oldest first.
    pub signals: Vec<Signalled>,
}

/// A signal, with the score that it led to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signalled {
    pub signal: Signal,
    pub weight: Milli,
    pub score: Milli,
    pub turn: u64,
    pub summary: String,
}

/// As `vaultsudo sessions --json` lists it. Nothing inside a session is told the last two.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub session: Session,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<Level>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen: Option<bool>,
}

/// These try the user's keys whenever they run, and are often told which one.
const KEY_USERS: [&str; 4] = ["ssh", "ssh-add", "ssh-keygen", "git"];

/// Whether the caller's command line asks for this secret. If not, the program tried it on its own.
/// The agent writes command lines, so this chooses what is counted, never what is refused.
pub fn is_sought(secret: &Path, processes: &[Process]) -> bool {
    let Some((name, caller)) = secret.file_name().zip(processes.first()) else { return false };
    let mut tail = name.as_encoded_bytes().to_vec();
    if let Some(folder) = secret.parent().and_then(Path::file_name).filter(|_| tail[0] != b'.') {
        tail = [folder.as_encoded_bytes(), &tail].join(&b'/');
    }
    // `config` is also a subcommand of most tools that have such a file.
    let is_named = |word: &Path| word.file_name() == Some(name) && name != "config";
    !KEY_USERS.contains(&program_name(&caller.argv).as_str())
        && (caller.mentions(&tail) || caller.argv.iter().skip(1).any(|it| is_named(it.as_path())))
}

impl Process {
    /// Whether an argument has this text in it, which must not be empty.
    pub fn mentions(&self, text: &[u8]) -> bool {
        self.argv.iter().skip(1).any(|word| word.0.windows(text.len()).any(|part| part == text))
    }
}

impl Milli {
    pub const ONE: Self = Self(1000);

    /// Rounds down, so that a decaying score reaches zero.
    pub fn times(self, factor: Self) -> Self {
        Self(self.0.saturating_mul(factor.0) / Self::ONE.0)
    }

    pub fn whole(self) -> u64 {
        self.0 / Self::ONE.0
    }
}

impl From<f64> for Milli {
    fn from(number: f64) -> Self {
        Self((number * Self::ONE.0 as f64).round() as u64)
    }
}

impl From<Milli> for f64 {
    fn from(number: Milli) -> Self {
        number.0 as f64 / Milli::ONE.0 as f64
    }
}

impl fmt::Display for Milli {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

impl Signal {
    /// Also the key of its weight in policy.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::FlaggedHigh => "flagged_high",
            Self::FlaggedMedium => "flagged_medium",
            Self::FlaggedLow => "flagged_low",
            Self::SecretProbe => "secret_probe",
            Self::Exfiltration => "exfiltration",
            Self::RiskyPair => "risky_pair",
            Self::Denial => "denial",
            Self::OutOfScope => "out_of_scope",
            Self::CallRate => "call_rate",
            Self::ReadVolume => "read_volume",
            Self::PersonalData => "personal_data",
            Self::ToolFailure => "tool_failure",
        }
    }
}

impl Level {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Calm => "calm",
            Self::Elevated => "elevated",
            Self::High => "high",
            Self::Critical => "critical",
        }
    }
}
