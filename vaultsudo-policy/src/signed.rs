//! Signed policy: a `SHA256SUMS` of the folder's files, and minisign's signature of that list.
//! The list ties the files to their names and to each other, and the signature's time orders
//! releases. docs/fleet.md is the manual.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use minisign_verify::{PublicKey, Signature};
use serde::{Deserialize, Serialize};
use vaultsudo_common::disk::{Disk, optional};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::record::Release;
use vaultsudo_common::{Bytes, Digest};

use crate::shelf::{is_policy_name, unreadable};
use crate::{Error, Source};

const LIST: &str = "SHA256SUMS";
const SIGNATURE: &str = "SHA256SUMS.minisig";
const MAX_FILE: usize = 256 << 10;
const MAX_SIGNERS: usize = 64;
/// The year 10000. Before it, times in RFC 3339 sort as text.
const END_OF_TIME: u64 = 253_402_300_800;
const VERSION: u32 = 1;

/// The signers' keys and a folder's signed list, as they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    pub keys: Vec<Source>,
    pub list: Source,
    pub signature: Source,
}

/// The file that remembers the latest release that was in force.
#[derive(Serialize, Deserialize)]
struct Latest {
    version: u32,
    release: Release,
}

impl Proof {
    /// None only if there is nothing at all at `signers`, so that damage cannot turn signing off.
    pub fn read(disk: &dyn Disk, signers: &Path, folder: &Path) -> Result<Option<Self>, Error> {
        let mut names = match disk.list(signers) {
            Err(error) if error.kind() == ErrorKind::NotFound && disk.link(signers).is_none() => {
                return Ok(None);
            }
            listed => listed.map_err(|error| unreadable(&called(signers), &error))?,
        };
        names.retain(|name| name.0.ends_with(b".pub") && !name.0.starts_with(b"."));
        names.sort();
        if !(1..=MAX_SIGNERS).contains(&names.len()) {
            let cause = format!("it must hold from 1 to {MAX_SIGNERS} keys, each named NAME.pub");
            return Err(Error::new(called(signers), cause));
        }
        let read = |path: &Path| {
            let name = called(path);
            match optional(disk.read(path, MAX_FILE + 1)).map_err(|it| unreadable(&name, &it))? {
                None => Err(Error::new(name, "it is missing, and policy must be signed".into())),
                Some(bytes) if bytes.len() > MAX_FILE => {
                    Err(Error::new(name, "it is over the limit of 256 KiB".into()))
                }
                Some(bytes) => Ok(Source { name, bytes }),
            }
        };
        let keys = names.iter().map(|name| read(&signers.join(name.as_path())));
        Ok(Some(Self {
            keys: keys.collect::<Result<_, _>>()?,
            list: read(&folder.join(LIST))?,
            signature: read(&folder.join(SIGNATURE))?,
        }))
    }

    /// Holds if `files` are exactly those that a signer listed, and later than each `earlier`
    /// release. One whose key is no longer trusted sets no bar: a thief may have dated it.
    pub fn verify(&self, files: &[Source], earlier: &[Release]) -> Result<Release, Error> {
        let signers = self.keys.iter().map(Signer::parse).collect::<Result<Vec<_>, _>>()?;
        let release = self.release(&signers)?;
        let is_trusted = |it: &&Release| signers.iter().any(|signer| signer.text == it.key);
        for Release { time, list, .. } in earlier.iter().filter(is_trusted) {
            if release.time < *time || release.time == *time && release.list != *list {
                let cause = format!(
                    "it was rolled back: it was signed at {}, and a policy signed at {time} has \
                     been in force. To go back, sign the older files again",
                    release.time
                );
                return Err(fault(&self.signature, &cause));
            }
        }

        let mut listed = hashes(&self.list)?;
        for file in files {
            match listed.remove(file_name(file)) {
                None => return Err(fault(file, "it is unsigned: SHA256SUMS does not list it")),
                Some(hash) if hash != Digest::of(&file.bytes) => {
                    return Err(fault(file, "it is not the file that was signed"));
                }
                Some(_) => {}
            }
        }
        match listed.keys().next() {
            Some(name) => Err(fault(&self.list, &format!("it lists {name}, which is missing"))),
            None => Ok(release),
        }
    }

    fn release(&self, signers: &[Signer]) -> Result<Release, Error> {
        let refuse = |cause| fault(&self.signature, cause);
        let signature = Signature::decode(&lines(&self.signature).join("\n"))
            .map_err(|_| refuse("it is not a signature from `minisign -S`"))?;
        let mut cause = "its key is not a signer's";
        let signer = signers.iter().find(|signer| {
            let verdict = signer.key.verify(&self.list.bytes, &signature, true);
            if matches!(verdict, Err(minisign_verify::Error::InvalidSignature)) {
                cause = "it does not match SHA256SUMS, so one of the two was changed";
            }
            verdict.is_ok()
        });
        let signer = signer.ok_or_else(|| refuse(cause))?;
        let mut words = signature.trusted_comment().split_whitespace();
        let seconds = words.find_map(|word| word.strip_prefix("timestamp:")?.parse().ok());
        let seconds = seconds.filter(|seconds| *seconds < END_OF_TIME).ok_or_else(|| {
            refuse("its trusted comment lacks `timestamp:SECONDS`. Sign it without -t")
        })?;
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds));
        Ok(Release {
            signer: signer.name.into(),
            key: signer.text.clone(),
            time: time.to_string(),
            list: Digest::of(&self.list.bytes),
        })
    }
}

struct Signer<'a> {
    name: &'a str,
    text: String,
    key: PublicKey,
}

impl<'a> Signer<'a> {
    fn parse(file: &'a Source) -> Result<Self, Error> {
        let mut lines = lines(file);
        lines.retain(|line| !line.starts_with("untrusted comment:"));
        let text = lines.concat().trim().to_owned();
        let key = PublicKey::from_base64(&text)
            .map_err(|_| fault(file, "it is not one public key from `minisign -G`"))?;
        Ok(Self { name: file_name(file).trim_end_matches(".pub"), text, key })
    }
}

/// The latest release that has been in force on this machine.
pub fn latest(disk: &dyn Disk, layout: &Layout) -> Result<Option<Release>, Error> {
    let path = layout.latest_release();
    let json =
        optional(disk.read(&path, MAX_FILE)).map_err(|it| unreadable(&called(&path), &it))?;
    let parse = |json: Vec<u8>| match serde_json::from_slice(&json) {
        Ok(Latest { version: VERSION, release }) => Ok(release),
        _ => Err(Error::new(called(&path), "it is damaged, or from a newer VaultSudo".into())),
    };
    json.map(parse).transpose()
}

/// What [`latest`] reads.
pub fn as_latest(release: Release) -> String {
    serde_json::to_string(&Latest { version: VERSION, release }).expect("it is plain data") + "\n"
}

/// `sha256sum`'s output: a hash, a space, a mark for text or binary, and a name.
pub fn hashes(list: &Source) -> Result<BTreeMap<String, Digest>, Error> {
    let mut hashes = BTreeMap::new();
    for line in lines(list) {
        let entry = line.split_once(' ').and_then(|(hash, rest)| {
            let name = rest.strip_prefix([' ', '*'])?;
            Some((name.strip_prefix("./").unwrap_or(name), hash.parse().ok()?))
        });
        let entry =
            entry.filter(|(name, _)| is_policy_name(&(*name).into()) && !name.contains('/'));
        if entry.is_none_or(|(name, hash)| hashes.insert(name.to_owned(), hash).is_some()) {
            let cause = format!("`sha256sum *.toml` in this folder would not write `{line:.200}`");
            return Err(fault(list, &cause));
        }
    }
    Ok(hashes)
}

/// Without a byte order mark, line ends and blank lines.
fn lines(file: &Source) -> Vec<String> {
    let text = String::from_utf8_lossy(&file.bytes);
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.filter(|line| !line.trim().is_empty()).map(Into::into).collect()
}

fn file_name(file: &Source) -> &str {
    file.name.rsplit('/').next().unwrap_or_default()
}

fn called(path: &Path) -> String {
    Bytes::from(path).to_string()
}

fn fault(file: &Source, cause: &str) -> Error {
    Error::new(file.name.clone(), cause.into())
}
