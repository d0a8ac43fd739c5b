//! What becomes of one variable.

use std::net::IpAddr;
use std::path::Path;

use vaultsudo_common::broker::{Binding, Secret, Stored, Value};
use vaultsudo_policy::Bound;
use vaultsudo_policy::tokens::{self, Token};

pub enum Fate {
    /// It is no secret, or the user asked to keep it.
    Plain,
    Brokered(Secret),
    /// The session gets the real value, and the user gets this note.
    Kept(String),
    Dropped,
}

pub struct Judge<'a> {
    pub keep: &'a [&'a str],
    pub profile: Option<&'a str>,
    pub stored: &'a [Stored],
    pub environment: &'a [(String, String)],
}

impl Judge<'_> {
    pub fn variable(&self, name: &str, value: &str) -> Fate {
        if self.keep.contains(&name) {
            return Fate::Plain;
        }
        // The stored stand-in takes the variable, but this value may have copies.
        if self.stored.iter().any(|stored| stored.name == name) {
            return self.key(name, value, &[]);
        }
        let switch = self.profile.and_then(|profile| tokens::switch_for(profile, name));
        let is_on = |it: &&str| !matches!(self.setting(it, &[]), None | Some("0" | "false"));
        if let Some(switch) = switch.filter(is_on) {
            return Fate::Kept(format!("the session holds the real keys that {switch} needs."));
        }
        // A file's name is no secret, though the file may be one.
        let is_path = || value.starts_with('/') && Path::new(value).exists();
        match self.key(name, value, &[]) {
            Fate::Plain if tokens::looks_secret(name, value) && !is_path() => Fate::Dropped,
            fate => fate,
        }
    }

    /// Plain unless the broker knows the name. `beside` are the settings of its own file.
    pub fn key(&self, name: &str, value: &str, beside: &[(String, String)]) -> Fate {
        let stored = self.stored.iter().find(|stored| stored.name == name);
        let binding = match (stored, Token::named(name)) {
            _ if value.is_empty() || self.keep.contains(&name) => return Fate::Plain,
            (None, None) => return Fate::Plain,
            (Some(stored), _) => stored.binding.clone(),
            (None, Some(token)) => {
                let url = |by: &String| self.setting(by, beside);
                let urls: Vec<_> = token.moved_by.iter().filter_map(url).collect();
                let to: Vec<_> = urls.iter().filter_map(|url| entry(url)).collect();
                match urls.iter().find(|url| is_plain_loopback(url)) {
                    _ if urls.is_empty() => token.binding(),
                    // Only TLS can prove who gets a swapped key.
                    Some(_) if to.is_empty() => {
                        return Fate::Kept(format!(
                            "the session holds the real {name}, since its server is on this \
                             machine and has no TLS."
                        ));
                    }
                    _ => Binding { to, ..token.binding() },
                }
            }
        };
        match (Value::parse(value.as_bytes()), Bound::parse(&binding.to)) {
            (Ok(value), Ok(_)) => Fate::Brokered(Secret { value, binding }),
            _ => Fate::Dropped,
        }
    }

    fn setting<'s>(&'s self, name: &str, beside: &'s [(String, String)]) -> Option<&'s str> {
        let mut all = beside.iter().rev().chain(self.environment);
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
