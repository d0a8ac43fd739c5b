//! The SSH agent protocol, with OpenSSH's `PROTOCOL.agent` and `PROTOCOL.sshsig`.

use std::io::{self, ErrorKind, Read, Write};

use crate::fields::{Fields, string};

/// OpenSSH's own limit.
const MESSAGE_BYTES: u32 = 256 << 10;
const NAME_BYTES: usize = 256;

pub const FAILURE: &[u8] = &[5];
pub const SUCCESS: &[u8] = &[6];
pub const LIST: &[u8] = &[11];
const IDENTITIES: u8 = 12;
const SIGN: u8 = 13;
const EXTENSION: u8 = 27;
const USERAUTH_REQUEST: u8 = 50;

#[derive(Debug, PartialEq, Eq)]
pub enum Request<'a> {
    List,
    Sign {
        key: &'a [u8],
        data: &'a [u8],
        signed: Signed<'a>,
    },
    Bind(Binding<'a>),
    /// Finishes the sentence "claude wants to …".
    Other(&'static str),
}

/// What a signature would be good for.
#[derive(Debug, PartialEq, Eq)]
pub enum Signed<'a> {
    Login { session: &'a [u8], user: &'a str, host_key: Option<&'a [u8]> },
    Message { namespace: &'a str },
}

/// A server's signature over the identifier of its connection.
#[derive(Debug, PartialEq, Eq)]
pub struct Binding<'a> {
    pub host_key: &'a [u8],
    pub session: &'a [u8],
    pub signature: &'a [u8],
    pub is_forwarding: bool,
}

pub struct Identity {
    pub key: Vec<u8>,
    pub comment: Vec<u8>,
}

impl<'a> Request<'a> {
    pub fn parse(message: &'a [u8]) -> Self {
        let mut fields = Fields(message);
        match fields.byte() {
            _ if message == LIST => Self::List,
            Some(SIGN) => Self::sign(fields)
                .unwrap_or(Self::Other("have your SSH key sign data of no known kind")),
            Some(EXTENSION) => {
                Self::bind(fields).unwrap_or(Self::Other("use an extension of your SSH agent"))
            }
            Some(17 | 25) => Self::Other("add a key to your SSH agent"),
            Some(9 | 18 | 19) => Self::Other("remove keys from your SSH agent"),
            Some(20 | 21 | 26) => Self::Other("change your SSH agent's smartcard providers"),
            Some(22 | 23) => Self::Other("lock or unlock your SSH agent"),
            _ => Self::Other("send your SSH agent a request of no known kind"),
        }
    }

    fn sign(mut fields: Fields<'a>) -> Option<Self> {
        let (key, data, _flags) = (fields.string()?, fields.string()?, fields.number()?);
        let signed = match data.strip_prefix(b"SSHSIG") {
            Some(rest) => Signed::message(Fields(rest)),
            None => Signed::login(Fields(data), key),
        };
        fields.end(Self::Sign { key, data, signed: signed? })
    }

    fn bind(mut fields: Fields<'a>) -> Option<Self> {
        fields.text().filter(|name| *name == "session-bind@openssh.com")?;
        let (host_key, session, signature) = (fields.string()?, fields.string()?, fields.string()?);
        let is_forwarding = fields.byte()? != 0;
        fields.end(Self::Bind(Binding { host_key, session, signature, is_forwarding }))
    }
}

impl<'a> Signed<'a> {
    fn message(mut fields: Fields<'a>) -> Option<Self> {
        let namespace = name(&mut fields)?;
        let (_reserved, _algorithm, _hash) = (fields.string()?, fields.string()?, fields.string()?);
        fields.end(Self::Message { namespace })
    }

    fn login(mut fields: Fields<'a>, key: &[u8]) -> Option<Self> {
        let session = fields.string()?;
        fields.byte().filter(|kind| *kind == USERAUTH_REQUEST)?;
        let user = name(&mut fields)?;
        fields.text().filter(|service| *service == "ssh-connection")?;
        let (method, _is_signed, _algorithm) = (fields.text()?, fields.byte()?, fields.string()?);
        fields.string().filter(|named| *named == key)?;
        let host_key = match method {
            "publickey" => None,
            "publickey-hostbound-v00@openssh.com" => Some(fields.string()?),
            _ => return None,
        };
        fields.end(Self::Login { session, user, host_key })
    }
}

/// A server in C would stop reading at a NUL, and take the name for another.
fn name<'a>(fields: &mut Fields<'a>) -> Option<&'a str> {
    fields.text().filter(|name| (1..=NAME_BYTES).contains(&name.len()) && !name.contains('\0'))
}

pub fn read(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > MESSAGE_BYTES {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut message = vec![0; length as usize];
    input.read_exact(&mut message).map(|()| message)
}

pub fn write(output: &mut impl Write, message: &[u8]) -> io::Result<()> {
    output.write_all(&string(message))
}

/// From an agent's answer to [`LIST`].
pub fn identities(answer: &[u8]) -> Option<Vec<Identity>> {
    let mut fields = Fields(answer.strip_prefix(&[IDENTITIES])?);
    let count = fields.number()?;
    let identity =
        |_| Some(Identity { key: fields.string()?.into(), comment: fields.string()?.into() });
    (0..count).map(identity).collect()
}

pub fn listing(identities: &[&Identity]) -> Vec<u8> {
    let entries = identities.iter().flat_map(|it| [string(&it.key), string(&it.comment)]).flatten();
    let count = (identities.len() as u32).to_be_bytes();
    [IDENTITIES].into_iter().chain(count).chain(entries).collect()
}
