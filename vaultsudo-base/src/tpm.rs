//! A TPM, by way of the program `vaultsudo-tpm`, which runs once for each order. So no other
//! program loads libtss2, and a TPM that hangs costs only a process that can be killed.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::text::printable;
use crate::{Digest, secret, wire};

const PROGRAM: &str = "vaultsudo-tpm";
const PATIENCE: Duration = Duration::from_secs(30);
/// The most bytes that [`Tpm::seal`] takes.
pub const MAX_SECRET: usize = 4 << 20;

/// Every method blocks, for up to 30 seconds. Keep them off the path of a verdict.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tpm {
    /// As libtss2 spells it, such as `device:/dev/tpmrm0`.
    pub tcti: String,
}

/// Bytes that only one TPM can open, and only while its `pcrs` are as they were. Safe to store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sealed {
    /// The SHA-256 name of the TPM's storage key, which tells one TPM from another.
    pub tpm: Digest,
    pub pcrs: Vec<u8>,
    pub public: Hex,
    pub private: Hex,
    pub ciphertext: Hex,
}

/// A number in one TPM that can only rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub tpm: Digest,
    pub index: u32,
}

/// A `TPMS_ATTEST` and its `TPMT_SIGNATURE`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quote {
    pub quote: Hex,
    pub signature: Hex,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hex(#[serde(with = "hex")] pub Vec<u8>);

/// What the program reads, after the [`Tpm`]. It answers with a `Result<_, String>`.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Identify,
    Seal { purpose: String, pcrs: Vec<u8>, secret: Hex },
    Unseal { purpose: String, sealed: Sealed },
    Read(Counter),
    Create(Counter),
    Advance(Counter, u64),
    Delete(Counter),
    QuoteKey(Digest),
    Quote { tpm: Digest, data: Digest },
}

impl Quote {
    /// What the TPM was asked to sign, if this is a quote that a TPM put together.
    pub fn data(&self) -> Option<Digest> {
        // TPM_GENERATED_VALUE and TPM_ST_ATTEST_QUOTE, then the signer's name.
        let (_, rest) = sized(self.quote.0.strip_prefix(b"\xffTCG\x80\x18")?)?;
        sized(rest)?.0.try_into().ok().map(Digest)
    }

    /// The signature's `r` and `s`, in 32 bytes each.
    pub fn scalars(&self) -> Option<Vec<u8>> {
        // TPM_ALG_ECDSA and TPM_ALG_SHA256.
        let (r, rest) = sized(self.signature.0.strip_prefix(&[0, 0x18, 0, 0x0b])?)?;
        let (s, rest) = sized(rest)?;
        let pad = |scalar: &[u8]| [0; 32].get(scalar.len()..);
        rest.is_empty().then_some([pad(r)?, r, pad(s)?, s].concat())
    }
}

/// Splits off a `TPM2B`: a big-endian length of two bytes, and that many more.
fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*length).into())
}

impl Tpm {
    /// See [`Sealed::tpm`].
    pub fn identity(&self) -> io::Result<Digest> {
        self.ask(Order::Identify)
    }

    /// `purpose` says what the bytes are, and only the same words unseal them.
    pub fn seal(&self, purpose: &str, pcrs: &[u8], secret: &[u8]) -> io::Result<Sealed> {
        if secret.len() > MAX_SECRET {
            return Err(io::Error::other(format!("at most {MAX_SECRET} bytes can be sealed")));
        }
        secret::keep_off_disk()?;
        let secret = Hex(secret.into());
        self.ask(Order::Seal { purpose: purpose.into(), pcrs: pcrs.into(), secret })
    }

    /// Like [`Self::seal`], this first calls [`secret::keep_off_disk`].
    pub fn unseal(&self, purpose: &str, sealed: &Sealed) -> io::Result<Zeroizing<Vec<u8>>> {
        secret::keep_off_disk()?;
        let Hex(secret) =
            self.ask(Order::Unseal { purpose: purpose.into(), sealed: sealed.clone() })?;
        Ok(secret.into())
    }

    /// None if the TPM has no such counter.
    pub fn read(&self, counter: Counter) -> io::Result<Option<u64>> {
        self.ask(Order::Read(counter))
    }

    /// Makes the counter unless it exists, and gives its value. A new one starts above any that
    /// this TPM has deleted.
    pub fn create(&self, counter: Counter) -> io::Result<u64> {
        self.ask(Order::Create(counter))
    }

    /// Raises the counter to `value` from one below. Asking twice does no harm.
    pub fn advance(&self, counter: Counter, value: u64) -> io::Result<()> {
        self.ask(Order::Advance(counter, value))
    }

    pub fn delete(&self, counter: Counter) -> io::Result<()> {
        self.ask(Order::Delete(counter))
    }

    /// The P-256 key that signs this TPM's quotes, as an uncompressed SEC 1 point.
    pub fn quote_key(&self, tpm: Digest) -> io::Result<Hex> {
        self.ask(Order::QuoteKey(tpm))
    }

    pub fn quote(&self, tpm: Digest, data: Digest) -> io::Result<Quote> {
        self.ask(Order::Quote { tpm, data })
    }

    fn ask<T: DeserializeOwned>(&self, order: Order) -> io::Result<T> {
        let program = std::env::current_exe()?.with_file_name(PROGRAM);
        let (socket, far) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        // libtss2 can be told through the environment to log what it sends, secrets included.
        let mut child = Command::new(&program)
            .env_clear()
            .env("TSS2_LOG", "all+none")
            .stdin(OwnedFd::from(far))
            .stdout(Stdio::null())
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("cannot start {}: {error}", program.display()))
            })?;
        let answer = wire::send(&socket, &(self, order), &[]).and_then(|()| wire::receive(&socket));
        let _ = child.kill();
        child.wait()?;
        let cause: String = match answer {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(cause)) => cause,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                format!("it did not answer in {} s", PATIENCE.as_secs())
            }
            Err(_) => format!("{PROGRAM} ended with no answer. Check that libtss2 is installed"),
        };
        Err(io::Error::other(printable(&format!("the TPM at {}: {cause}", self.tcti))))
    }
}
