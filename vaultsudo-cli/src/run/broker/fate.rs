//! What becomes of one variable.

use std::net::IpAddr;
use std::path::Path;

use vaultsudo_common::broker::{Binding, Brought, Secret, Stored, Value};
use vaultsudo_policy::Bound;
use vaultsudo_policy::tokens::{self, Token};

use super::files::Dotenv;

pub enum Fate {
    /// It is no secret, or the user asked to keep it.
    Plain,
    Brokered(Brought),
    /// The session gets the real value, and the user gets this note.
    Kept(String),
    Dropped,
}

pub struct Judge<'a> {
    pub keep: &'a [&'a str],
    pub profile: Option<&'a str>,
    pub stored: &'a [Stored],
    pub environment: &'a [(String, String)],
    pub files: &'a [Dotenv],
}

impl Judge<'_> {
    pub fn variable(&self, name: &str, value: &str) -> Fate {
        if self.keep.contains(&name) {
            return Fate::Plain;
        }
        // The stored stand-in takes the variable, but this value may have copies.
        if self.stored.iter().any(|stored| stored.name == name) {
            return self.key(name, value);
        }
        let switch = self.profile.and_then(|profile| tokens::switch_for(profile, name));
        let is_on = |it: &&str| !matches!(self.setting(it), None | Some("0" | "false"));
        if let Some(switch) = switch.filter(is_on) {
            return Fate::Kept(format!("the session holds the real keys that {switch} needs."));
        }
        // A file's name is no secret, though the file may be one.
        let is_path = || value.starts_with('/') && Path::new(value).exists();
        match self.key(name, value) {
            Fate::Plain if tokens::looks_secret(name, value) && !is_path() => Fate::Dropped,
            fate => fate,
        }
    }

    /// Plain unless the broker knows the name.
    pub fn key(&self, name: &str, value: &str) -> Fate {
        let stored = self.stored.iter().find(|stored| stored.name == name);
        let binding = match (stored, Token::named(name)) {
            _ if value.is_empty() || self.keep.contains(&name) => return Fate::Plain,
            (None, None) => return Fate::Plain,
            (Some(stored), _) => stored.binding.clone(),
            (None, Some(token)) => match self.binding(name, token) {
                Ok(binding) => binding,
                Err(fate) => return fate,
            },
        };
        let (Ok(value), Ok(_)) = (Value::parse(value.as_bytes()), Bound::parse(&binding.to)) else {
            return Fate::Dropped;
        };
        let stored = stored.map(|stored| stored.name.clone());
        Fate::Brokered(Brought { secret: Secret { value, binding }, stored, is_from_file: false })
    }

    /// The note for a key whose base URL does not count.
    pub fn doubt(&self, name: &str) -> Option<String> {
        let is_settled = self.keep.contains(&name) || self.stored.iter().any(|it| it.name == name);
        let token = Token::named(name).filter(|_| !is_settled)?;
        let by = token.moved_by.iter().find(|by| self.is_in_a_file(by))?;
        Some(format!(
            "{name} does not follow {by}, since a .env file sets that and a session could have \
             written it. If that server is yours, run `vaultsudo secret add {name} --to HOST`, or \
             pass --keep {name} for one with no TLS."
        ))
    }

    /// Only a base URL that the person exported moves a key.
    fn binding(&self, name: &str, token: &Token) -> Result<Binding, Fate> {
        let (usual, mut urls) = (token.binding(), Vec::new());
        let vendor = Bound::parse(&usual.to);
        for by in &token.moved_by {
            let Some(url) = self.setting(by) else { continue };
            if !self.is_in_a_file(by) {
                urls.push(url);
            // The shell may have loaded it from there. Or else the key is not for the vendor.
            } else if !vendor.as_ref().is_ok_and(|vendor| vendor.names(split(url).1, 443)) {
                return Err(Fate::Dropped);
            }
        }
        let to: Vec<_> = urls.iter().filter_map(|url| entry(url)).collect();
        if urls.is_empty() {
            Ok(usual)
        } else if to.is_empty() && urls.iter().any(|url| is_plain_loopback(url)) {
            // Only TLS can prove who gets a swapped key.
            Err(Fate::Kept(format!(
                "the session holds the real {name}, since its server is on this machine and has \
                 no TLS."
            )))
        } else {
            Ok(Binding { to, ..usual })
        }
    }

    fn is_in_a_file(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.may_set(name))
    }

    fn setting(&self, name: &str) -> Option<&str> {
        let mut all = self.environment.iter();
        all.find(|(own, value)| own == name && !value.is_empty()).map(|(_, value)| value.as_str())
    }
}

/// The scheme, and the host with any port. Some tools take a host alone.
fn split(url: &str) -> (&str, &str) {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("https", url.trim()));
    let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or_default();
    (scheme, authority.rsplit('@').next().unwrap_or_default())
}

/// For all of this URL's server, if it has TLS.
fn entry(url: &str) -> Option<String> {
    let (scheme, authority) = split(url);
    let is_one_host = !authority.contains(['*', ' ']);
    (scheme.eq_ignore_ascii_case("https") && is_one_host).then(|| format!("* {authority}"))
}

fn is_plain_loopback(url: &str) -> bool {
    let (scheme, authority) = split(url);
    let host = match authority.strip_prefix('[') {
        Some(inside) => inside.split(']').next(),
        None => authority.split(':').next(),
    };
    let is_here = |it: IpAddr| it.is_loopback() || it.is_unspecified();
    scheme.eq_ignore_ascii_case("http")
        && host.is_some_and(|host| host == "localhost" || host.parse().is_ok_and(is_here))
}
