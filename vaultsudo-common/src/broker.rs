//! Secrets that a session uses and never holds. It gets a stand-in for each, which its gateway swaps.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;

use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use zeroize::{Zeroize, Zeroizing};

use crate::Bytes;

/// A shorter value turns up by chance in replies, which scrubbing would then garble.
pub const VALUE_BYTES: RangeInclusive<usize> = 12..=8192;
/// How many a user may store, and how many more a launch may bring.
pub const MAX_SECRETS: usize = 64;
/// What a launch's [`Disguise`]s may hold together.
pub const DISGUISE_BYTES: usize = 32 << 10;

/// A real secret, in a form that fits a header. It cannot be printed by mistake.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Value(String);

/// Where a secret may go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    /// In the syntax of `http` entries.
    pub to: Vec<String>,
    /// An agent talks to its model there, so the binding makes no request ask.
    pub is_model: bool,
    /// The query parameters in which its hosts take a key. None: the usual names, in reads alone.
    pub query: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    pub value: Value,
    pub binding: Binding,
}

/// A key that a launch found in its environment or its project.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Brought {
    pub secret: Secret,
    /// The stored secret whose name and binding it has, and with which it is withdrawn.
    pub stored: Option<String>,
    /// A session can write such a file, so this may be a false key, made to overlap a real one.
    pub is_from_file: bool,
}

/// A stored secret, as its owner may see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stored {
    /// Of the variable that holds its stand-in.
    pub name: String,
    #[serde(flatten)]
    pub binding: Binding,
    /// Or why it cannot be opened.
    pub stand_in: Result<String, String>,
}

/// What a session reads in the place of a file that has secrets in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disguise {
    pub path: Bytes,
    pub content: Bytes,
    /// Those in the content. Each is where the host's file has its key.
    pub stand_ins: Vec<String>,
    /// The links and folders by which the next launch finds the file.
    pub way: Vec<Bytes>,
}

/// What only the gateway is told.
#[derive(Serialize, Deserialize)]
pub struct Swap {
    pub secret: Secret,
    pub stand_in: String,
    /// A file beside the daemon's socket. The secret is swapped in only while that is there.
    pub mark: Option<String>,
    /// As in [`Brought`].
    pub is_from_file: bool,
}

impl Value {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        Self::try_from(String::from_utf8_lossy(bytes).into_owned())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Value {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let value = Self(text);
        let fits = VALUE_BYTES.contains(&value.0.len())
            && value.0.bytes().all(|byte| byte.is_ascii_graphic());
        let (least, most) = VALUE_BYTES.into_inner();
        fits.then_some(value).ok_or_else(|| {
            format!("a secret is one word of {least} to {most} printable ASCII characters")
        })
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Value").finish_non_exhaustive()
    }
}

/// Whether a shell takes this for the name of a variable.
pub fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && !text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A file in memory, which the launcher passes on unread: the session's init is a fork of it.
pub fn enclose(swaps: &[Swap]) -> io::Result<File> {
    let mut envelope = File::from(memfd_create("secrets", MemfdFlags::CLOEXEC)?);
    envelope.write_all(&Zeroizing::new(serde_json::to_vec(swaps)?))?;
    envelope.rewind().map(|()| envelope)
}

/// Leaves the envelope empty for the others who hold it.
pub fn take(envelope: OwnedFd) -> io::Result<Vec<Swap>> {
    let (mut envelope, mut json) = (File::from(envelope), Zeroizing::new(Vec::new()));
    envelope.read_to_end(&mut json)?;
    envelope.set_len(0)?;
    Ok(serde_json::from_slice(&json)?)
}

/// Where each copy of `real` starts.
pub fn occurrences<'t>(text: &'t [u8], real: &'t [u8]) -> impl Iterator<Item = usize> + 't {
    memchr::memmem::find_iter(text, real)
}

/// Puts `stand_in` wherever `real` is. The two have one length.
pub fn overwrite(text: &mut [u8], real: &[u8], stand_in: &[u8]) {
    let mut done = 0;
    while let Some(at) = memchr::memmem::find(&text[done..], real) {
        done += at + real.len();
        text[done - real.len()..done].copy_from_slice(stand_in);
    }
}
