//! What an `ssh` command line asks for.

use std::path::Path;

use vaultsudo_common::keys::Remote;

pub use crate::messages::{GitCall, GitService};

const WITH_VALUE: &str = "BbcDEeFIiJLlmOoPpQRSWw";
/// With these, `ssh` logs in nowhere.
const OFFLINE: &str = "GOQV";
/// Switches and settings that choose neither the server nor the key, and so can be left out.
const IDLE_SWITCHES: &str = "46aCqTvx";
const IDLE_SETTINGS: [&str; 14] = [
    "addkeystoagent",
    "batchmode",
    "compression",
    "connecttimeout",
    "controlmaster",
    "controlpath",
    "controlpersist",
    "identitiesonly",
    "loglevel",
    "passwordauthentication",
    "sendenv",
    "serveralivecountmax",
    "serveraliveinterval",
    "stricthostkeychecking",
];

#[derive(Debug, Default)]
pub struct CommandLine {
    pub destination: Option<String>,
    pub is_offline: bool,
    /// Whether it names a key that is not in `~/.ssh`.
    pub has_other_key: bool,
    /// The first option that only an `ssh` inside the session can follow.
    pub unfollowed: Option<String>,
    command: Vec<String>,
    user: Option<String>,
    port: Option<u16>,
    key: Option<String>,
}

impl CommandLine {
    pub fn parse(words: &[String], home: &Path) -> Self {
        let (mut line, mut words, mut has_options) = (Self::default(), words.iter(), true);
        while let Some(word) = words.next() {
            match word.strip_prefix('-').filter(|_| has_options) {
                Some("-") => has_options = false,
                Some(mut letters) => {
                    while let Some(letter) = letters.chars().next() {
                        letters = &letters[letter.len_utf8()..];
                        let value = match (WITH_VALUE.contains(letter), letters) {
                            (false, _) => "",
                            (true, "") => words.next().map_or("", String::as_str),
                            (true, _) => std::mem::take(&mut letters),
                        };
                        line.add(letter, value, home);
                    }
                }
                None if line.destination.is_none() => line.destination = Some(word.clone()),
                None => line.command = [word].into_iter().chain(words.by_ref()).cloned().collect(),
            }
        }
        line
    }

    /// Of two values, `ssh` takes the first.
    fn add(&mut self, letter: char, value: &str, home: &Path) {
        self.is_offline |= OFFLINE.contains(letter);
        let (name, setting) = value.split_once(['=', ' ']).unwrap_or_default();
        let (name, setting) = (name.to_ascii_lowercase(), setting.trim_matches(['=', ' ', '"']));
        let is_followed = match (letter, name.as_str()) {
            ('o', "user") => return self.add('l', setting, home),
            ('o', "port") => return self.add('p', setting, home),
            ('o', "identityfile") => return self.add('i', setting, home),
            ('o', name) => IDLE_SETTINGS.contains(&name),
            ('l', _) => !self.user.get_or_insert_with(|| value.into()).is_empty(),
            ('p', _) => value.parse().map(|port| *self.port.get_or_insert(port)).is_ok(),
            ('F', _) => ["/dev/null", "none"].contains(&value),
            ('i', _) => {
                let path =
                    value.strip_prefix("~/").map_or_else(|| value.into(), |it| home.join(it));
                let name = path.strip_prefix(home.join(".ssh")).ok().and_then(Path::to_str);
                self.has_other_key |= name.is_none();
                self.key = self.key.take().or(name.map(String::from));
                name.is_some()
            }
            _ => IDLE_SWITCHES.contains(letter),
        };
        if !is_followed {
            self.unfollowed.get_or_insert_with(|| format!("-{letter} {value}").trim_end().into());
        }
    }

    /// The program, if it is one of git's that the keyholder does not run.
    pub fn other_git_service(&self) -> Option<&str> {
        let program = self.command.first()?.split(' ').next()?;
        (program.starts_with("git-lfs-") || program == "git-upload-archive").then_some(program)
    }

    /// If this is how git starts a fetch or a push, or Git LFS asks for a token.
    pub fn git(&self, wants_version_2: bool) -> Option<GitCall> {
        let command = self.command.join(" ");
        let (_, rest) = command.split_once(' ')?;
        let quoted = rest.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        let path = quoted.or(rest.split(' ').next())?;
        let tokens = [true, false].map(|uploads| GitService::LfsToken { uploads });
        let mut services = [GitService::Fetch, GitService::Push].into_iter().chain(tokens);
        let service = services.find(|service| service.command(path) == command)?;
        let remote = Remote::at(self.destination.as_ref()?, self.port, path);
        let remote = Remote { user: self.user.clone().or(remote.user), ..remote };
        Some(GitCall { service, remote, key: self.key.clone(), wants_version_2 })
    }
}
