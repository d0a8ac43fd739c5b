//! `courier.toml`. docs/alerts.md and docs/ciba.md describe each key.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};

use super::{Endpoint, RULE, Token};
use crate::ciba::Provider;
use crate::in_any_case;

const VERSION: u32 = 1;
/// Of receivers, and of thresholds.
const MOST: usize = 32;
const NAME_BYTES: RangeInclusive<usize> = 1..=64;
const KEY_BYTES: RangeInclusive<usize> = 24..=64;
const PER_MINUTE: RangeInclusive<u32> = 1..=6000;
const WINDOW: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(31 * 24);
const OWN_HEADERS: [&str; 7] = [
    "host",
    "content-type",
    "content-length",
    "transfer-encoding",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
];
const PAGERDUTY: &str = "https://events.pagerduty.com/v2/enqueue";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    version: u32,
    /// Authorities to trust besides the system's.
    pub ca_file: Option<PathBuf>,
    #[serde(default, rename = "receiver")]
    pub receivers: Vec<Receiver>,
    #[serde(default, rename = "threshold")]
    pub thresholds: Vec<Threshold>,
    pub ciba: Option<Provider>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Receiver {
    pub name: String,
    pub kind: Kind,
    url: Option<Endpoint>,
    pub secret: Option<Token>,
    #[serde(default)]
    pub headers: BTreeMap<String, Token>,
    on: Option<Vec<Topic>>,
    uids: Option<Vec<u32>>,
    per_minute: Option<u32>,
    export: Option<Export>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Kind {
    Webhook,
    Slack,
    PagerDuty,
    Ntfy,
    Otlp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Topic {
    Request,
    Violation,
    Risk,
    Threshold,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Export {
    #[default]
    Decisions,
    /// Every record of the chain, from its first.
    Records,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Threshold {
    pub name: String,
    pub measure: Measure,
    pub over: f64,
    /// A duration, as it was written.
    pub within: String,
    #[serde(default)]
    pub per: Per,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Measure {
    Dollars,
    Tokens,
    Requests,
    Denials,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Per {
    #[default]
    Machine,
    User,
    Session,
}

in_any_case!(Kind, Topic, Export, Measure, Per);

impl Settings {
    /// An error never quotes the line, which may hold a secret.
    pub fn parse(text: &str) -> Result<Self, String> {
        let settings: Self = crate::settings::parse(text).map_err(|it| it.to_string())?;
        settings.check().map(|()| settings)
    }

    /// Whether there is nothing for a courier to do.
    pub fn is_empty(&self) -> bool {
        self.receivers.is_empty() && self.ciba.is_none()
    }

    /// A policy file that keeps sessions off the ports of receivers that prove no identity. One
    /// that listened there would get the secrets and the records, and could swallow both.
    pub fn policy(&self) -> Option<String> {
        let endpoints = self.receivers.iter().filter_map(|it| it.url.as_ref());
        let plain = endpoints.filter(|it| it.url().starts_with("http://"));
        let ports = BTreeSet::from_iter(plain.map(|it| it.page().port()).filter(|port| *port > 0));
        let connect = Vec::from_iter(ports.iter().map(|port| format!("listen:{port}")));
        (!connect.is_empty()).then(|| {
            format!(
                "[[rule]]\nname = \"{RULE}\"\nverdict = \"never\"\nconnect = {connect:?}\n\
                 reason = \"this port is kept for a service of the host's\"\n"
            )
        })
    }

    fn check(&self) -> Result<(), String> {
        if self.version != VERSION {
            return Err(format!(
                "version {} is unknown; write `version = {VERSION}`",
                self.version
            ));
        }
        if self.ca_file.as_ref().is_some_and(|path| path.is_relative()) {
            return Err("ca_file must be an absolute path".into());
        }
        self.ciba.iter().try_for_each(Provider::check)?;
        check_each("receiver", self.receivers.iter().map(|it| (&*it.name, it.check())))?;
        check_each("threshold", self.thresholds.iter().map(|it| (&*it.name, it.check())))?;
        let is_heard = self.receivers.iter().any(|it| it.hears(Topic::Threshold));
        if !self.thresholds.is_empty() && !is_heard {
            return Err("there is a threshold, and no receiver that would hear of it".into());
        }
        Ok(())
    }
}

type Finding = Result<(), &'static str>;

fn check_each<'a>(what: &str, all: impl Iterator<Item = (&'a str, Finding)>) -> Result<(), String> {
    let mut names = HashSet::new();
    for (name, finding) in all {
        need(is_word(name), "its name must be 1 to 64 letters, digits, `-` or `_`")
            .and(need(names.insert(name), "another has that name"))
            .and(finding)
            .map_err(|cause| format!("{what} {name:?}: {cause}"))?;
    }
    if names.len() > MOST { Err(format!("there may be at most {MOST} {what}s")) } else { Ok(()) }
}

fn need(holds: bool, otherwise: &'static str) -> Finding {
    holds.then_some(()).ok_or(otherwise)
}

fn is_word(text: &str) -> bool {
    NAME_BYTES.contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

impl Receiver {
    /// Where its requests go.
    pub fn endpoint(&self) -> Endpoint {
        let Some(url) = &self.url else {
            return PAGERDUTY.to_owned().try_into().expect("it is a URL");
        };
        let rest = match (self.kind, url.page().rest()) {
            (Kind::Otlp, "" | "/") => "/v1/logs",
            // JSON goes to the server's root, and names the topic.
            (Kind::Ntfy, rest) => &rest[..rest.len() - self.ntfy_topic().len()],
            (_, rest) => rest,
        };
        url.with_rest(rest).unwrap_or_else(|| url.clone())
    }

    pub fn ntfy_topic(&self) -> &str {
        let rest = self.url.as_ref().map_or("", |url| url.page().rest());
        rest.rsplit('/').next().unwrap_or_default()
    }

    /// A webhook's secret, as Standard Webhooks spells it.
    pub fn signing_key(&self) -> Option<Vec<u8>> {
        let key = STANDARD.decode(self.secret.as_ref()?.expose().strip_prefix("whsec_")?).ok()?;
        KEY_BYTES.contains(&key.len()).then_some(key)
    }

    /// What it gets of the chain, if it takes records and no alerts.
    pub fn export(&self) -> Option<Export> {
        (self.kind == Kind::Otlp).then(|| self.export.unwrap_or_default())
    }

    pub fn hears(&self, topic: Topic) -> bool {
        match (&self.on, self.kind) {
            (_, Kind::Otlp) => false,
            (Some(topics), _) => topics.contains(&topic),
            // An ordinary question should not wake whoever is on call.
            (None, Kind::PagerDuty) => topic != Topic::Request,
            (None, _) => true,
        }
    }

    /// What belongs to no user goes only to those that name none.
    pub fn hears_of(&self, uid: Option<u32>) -> bool {
        self.uids.as_ref().is_none_or(|uids| uid.is_some_and(|uid| uids.contains(&uid)))
    }

    pub fn per_minute(&self) -> u32 {
        self.per_minute.unwrap_or(match self.kind {
            Kind::Slack | Kind::Ntfy => 12,
            Kind::PagerDuty => 60,
            Kind::Webhook | Kind::Otlp => 600,
        })
    }

    fn check(&self) -> Finding {
        let Self { kind, url, secret, headers, on, uids, per_minute, export, .. } = self;
        let is_line = |it: &Token| it.expose().bytes().all(|byte| (b' '..=b'~').contains(&byte));
        need(url.is_some() || *kind == Kind::PagerDuty, "it needs a url")?;
        need(secret.iter().all(is_line), "its secret must be one line of ASCII")?;
        need(
            headers.iter().all(|(name, value)| is_word(name) && is_line(value)),
            "a header's name must be a word, and its value one line of ASCII",
        )?;
        need(
            headers.keys().all(|name| !OWN_HEADERS.contains(&&*name.to_lowercase())),
            "it names a header that VaultSudo sets itself",
        )?;
        need(export.is_none() || *kind == Kind::Otlp, "only an otlp receiver takes `export`")?;
        need(on.iter().all(|it| !it.is_empty()), "`on` is empty; leave it out for the default")?;
        need(uids.iter().all(|it| !it.is_empty()), "`uids` is empty; leave it out for all users")?;
        need(PER_MINUTE.contains(&self.per_minute()), "per_minute must be from 1 to 6000")?;
        match kind {
            Kind::Webhook => need(
                self.signing_key().is_some(),
                "its secret must be whsec_ and 24 to 64 bytes in base64. Make one with \
                 `echo whsec_$(openssl rand -base64 32)`",
            ),
            Kind::Slack => need(secret.is_none(), "it takes no secret, as its url is one"),
            Kind::PagerDuty => need(
                secret.as_ref().is_some_and(|key| key.expose().len() == 32),
                "its secret must be the integration key, of 32 characters",
            ),
            Kind::Ntfy => need(is_word(self.ntfy_topic()), "its url must end in the topic"),
            Kind::Otlp => need(
                secret.is_none() && on.is_none() && uids.is_none() && per_minute.is_none(),
                "an otlp receiver takes only url, headers and export",
            ),
        }
    }
}

impl Kind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Slack => "Slack",
            Self::PagerDuty => "PagerDuty",
            Self::Ntfy => "ntfy",
            Self::Otlp => "OTLP",
        }
    }
}

impl Threshold {
    pub fn window(&self) -> Duration {
        humantime::parse_duration(&self.within).unwrap_or_default()
    }

    fn check(&self) -> Finding {
        need(self.over.is_finite() && self.over >= 0.0, "`over` must be a number, 0 or more")?;
        need(WINDOW.contains(&self.window()), "`within` must be from \"1s\" to \"31d\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receiver(lines: &str) -> Result<Settings, String> {
        Settings::parse(&format!("version = 1\n[[receiver]]\nname = 'a'\n{lines}"))
    }

    #[test]
    fn a_file_reads_as_people_save_it() {
        let clean =
            "version = 1\n[[receiver]]\nname = 'a'\nkind = 'otlp'\nurl = 'https://a.example'\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n\r\n").replace("otlp", "OTLP"));
        assert_eq!(Settings::parse(&saved).unwrap(), Settings::parse(clean).unwrap());
    }

    #[test]
    fn each_kind_finds_its_endpoint() {
        for (lines, url) in [
            ("kind = 'otlp'\nurl = 'http://localhost:4318'", "http://localhost:4318/v1/logs"),
            ("kind = 'otlp'\nurl = 'https://a.example/in'", "https://a.example/in"),
            ("kind = 'ntfy'\nurl = 'https://a.example/ntfy/mine'", "https://a.example/ntfy/"),
            (&format!("kind = 'pagerduty'\nsecret = '{}'", "k".repeat(32)), PAGERDUTY),
        ] {
            assert_eq!(receiver(lines).unwrap().receivers[0].endpoint().url(), url);
        }
    }

    #[test]
    fn a_mistake_is_named_and_no_secret_is_quoted() {
        let slack = "kind = 'slack'\nurl = 'https://a.example/hush'";
        let threshold = format!("{slack}\n[[threshold]]\nname = 't'\nmeasure = 'tokens'");
        for (lines, cause) in [
            ("kind = 'slack'", "needs a url"),
            ("kind = 'slack'\nurl = 'http://a.example/hush'", "line 5: plain HTTP"),
            ("kind = 'slack'\nurl = 'https://a.example/hush", "line 5"),
            ("kind = 'ntfy'\nurl = 'https://a.example/'", "end in the topic"),
            ("kind = 'webhook'\nurl = 'https://a.example'\nsecret = 'whsec_hush'", "24 to 64"),
            ("kind = 'pagerduty'\nsecret = 'hush'", "32 characters"),
            ("kind = 'otlp'\nurl = 'https://a.example'\non = ['risk']", "takes only"),
            (&format!("{slack}\nheaders = 'hush'"), "line 6: expected a map"),
            (&format!("{slack}\nheaders.Host = 'hush'"), "sets itself"),
            (&format!("{slack}\nom = ['risk']"), "unknown field `om`"),
            (&format!("{slack}\nheaders.a = \"hush\\r\\nb: c\""), "one line"),
            (&format!("{slack}\n[[receiver]]\nname = 'a'\n{slack}"), "another has that name"),
            (&format!("{threshold}\nover = nan\nwithin = '1h'"), "must be a number"),
            (&format!("{threshold}\nover = 1\nwithin = 'soon'"), "`within` must be"),
        ] {
            let error = receiver(lines).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hush"), "{lines}: {error}");
        }
        assert!(Settings::parse("version = 2").unwrap_err().contains("version 2"));
    }
}
