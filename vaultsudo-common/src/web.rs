//! What the daemon, the command line and `vaultsudo-web` agree on: `web.toml`, and sign-in links.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::page::Page;
use crate::text::printable;
use crate::time::BootTime;
use crate::{Bytes, Digest};

/// The rule that keeps sessions from the page. The built-in one is for [`PORT`].
pub const RULE: &str = "vaultsudo-web";
pub const PORT: u16 = 7707;
/// A port below this takes a capability, so no other user can pose as the page there.
pub const FIRST_OPEN_PORT: u16 = 1024;
/// Browsers leave 80 out of `Host` and `Origin`, and refuse many others below these. Above them the
/// kernel hands ports to sockets that name none, so a session could come by ours.
const PORTS: std::ops::RangeInclusive<u16> = 700..=32767;
const VERSION: u32 = 1;
const FILE_BYTES: u64 = 4096;
pub const LINK_LIFE: Duration = Duration::from_secs(10 * 60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub port: u16,
    /// Where a proxy serves the page over HTTPS, spelled as a browser sends it in `Origin`.
    pub origin: Option<Page>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    version: u32,
    port: Option<u16>,
    origin: Option<String>,
}

/// What a running session may do with no question.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bounds {
    pub writable: Vec<Bytes>,
    /// All else can be read.
    pub unreadable: Vec<Bytes>,
    /// The `connect` entries of its `allow` rules.
    pub reachable: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { port: PORT, origin: None }
    }
}

impl Settings {
    /// The defaults if there is no file.
    pub fn load(layout: &Layout) -> io::Result<Self> {
        let settings = match read(layout) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            Err(error) => Err(error.to_string()),
            Ok(text) => Self::parse(&text),
        };
        let path = Bytes::from(layout.web_settings());
        settings.map_err(|cause| io::Error::other(format!("{path}: {}", printable(&cause))))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Written { version, port, origin } =
            crate::settings::parse(text).map_err(|it| it.to_string())?;
        if version != VERSION {
            return Err(format!("version {version} is unknown; write `version = {VERSION}`"));
        }
        let port = port.unwrap_or(PORT);
        if !PORTS.contains(&port) {
            return Err(format!("port must be from {} to {}", PORTS.start(), PORTS.end()));
        }
        let origin = origin.map(|text| {
            parse_origin(&text)
                .ok_or("origin must be https://NAME or https://NAME:PORT, with no path")
        });
        Ok(Self { port, origin: origin.transpose()? })
    }

    /// By name, since a passkey cannot belong to an address.
    pub fn local_origin(&self) -> String {
        format!("http://localhost:{}", self.port)
    }

    /// Every origin that the page has, the local one first.
    pub fn origins(&self) -> Vec<String> {
        let public = self.origin.iter().map(|origin| origin.url().to_owned());
        [self.local_origin()].into_iter().chain(public).collect()
    }

    /// A policy file that replaces the built-in [`RULE`], unless that one fits.
    pub fn policy(&self) -> Option<String> {
        let port = self.port;
        let local = ["localhost", "*.localhost", "listen"].map(|host| format!("{host}:{port}"));
        let public =
            self.origin.iter().map(|origin| format!("{}:{}", origin.host(), origin.port()));
        let connect: Vec<_> = local.into_iter().chain(public).collect();
        (*self != Self::default()).then(|| {
            format!(
                "[[rule]]\nname = \"{RULE}\"\nverdict = \"never\"\nconnect = {connect:?}\n\
                 reason = \"requests are approved on this page\"\n"
            )
        })
    }
}

fn read(layout: &Layout) -> io::Result<String> {
    // Opening a FIFO would otherwise stop the daemon.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(layout.web_settings(), flags, Mode::empty())?);
    let found = file.metadata()?;
    if !found.is_file() || found.len() > FILE_BYTES {
        return Err(io::Error::other(format!("not a regular file of up to {FILE_BYTES} bytes")));
    }
    if layout.is_system() && (found.uid() != 0 || found.mode() & 0o022 != 0) {
        return Err(io::Error::other("others can change it; use `chown root` and `chmod go-w`"));
    }
    io::read_to_string(file.take(FILE_BYTES))
}

fn parse_origin(text: &str) -> Option<Page> {
    let page = Page::try_from(text.to_ascii_lowercase()).ok()?;
    let is_sound = page.url().starts_with("https://")
        && matches!(page.rest(), "" | "/")
        && page.address().is_none()
        && !page.host().ends_with('.');
    let port = if page.port() == 443 { String::new() } else { format!(":{}", page.port()) };
    format!("https://{}{port}", page.host()).try_into().ok().filter(|_| is_sound)
}

/// The code of a sign-in link. Whoever has the server's `token` can make one, and it does not give
/// the token away.
pub fn link_code(token: &str, until: BootTime) -> String {
    let until = until.as_millis();
    let proof = Digest::of(format!("vaultsudo-web-link-v1 {until} {token}").as_bytes());
    format!("{until}-{}", hex::encode(&proof.0[..16]))
}

/// The code is in the fragment, which a browser sends to no server or proxy.
pub fn link(origin: &str, token: &str) -> String {
    format!("{origin}/#/login/{}", link_code(token, BootTime::after(LINK_LIFE)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_is_kept_as_a_browser_spells_it() {
        let saved = "\u{feff}version = 1\r\n\r\norigin = 'HTTPS://Desk.Example:443/'\r\n";
        let origins = Settings::parse(saved).unwrap().origins();
        assert_eq!(origins, ["http://localhost:7707", "https://desk.example"]);
    }

    #[test]
    fn mistakes_are_refused() {
        for line in [
            "port = 80",
            "port = 40000",
            "prot = 7000",
            "origin = 'http://desk.example'",
            "origin = 'https://desk.example/vault'",
            "origin = 'https://192.0.2.1'",
            "origin = 'https://a@desk.example'",
            "origin = 'https://*.example'",
        ] {
            assert!(Settings::parse(&format!("version = 1\n{line}")).is_err(), "{line}");
        }
        assert!(Settings::parse("version = 2").is_err());
    }
}
