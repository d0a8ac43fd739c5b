//! The user's `draft.toml`, which names the model that drafts rules and holds its key. The request
//! itself is made by `vaultsudo-web`, so that `vaultsudo` need not carry TLS.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_common::courier::Endpoint;
use vaultsudo_common::disk::{Disk, Local, optional};
use vaultsudo_common::text::printable;
use vaultsudo_common::{in_any_case, settings};
use vaultsudo_policy::shelf::USER_FOLDER;
use vaultsudo_policy::{Policy, load};

use crate::desk::resolve;
use crate::document::plain;
use crate::{Desk, administrators};

/// A built-in rule hides it from sessions.
const FILE: &str = "draft.toml";
const FILE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    version: Option<u32>,
    pub api: Api,
    pub url: Endpoint,
    pub model: String,
    /// None for a model on this machine.
    pub key: Option<String>,
    /// Certificates to trust besides the system's, as PEM.
    #[serde(default)]
    pub ca: String,
}

in_any_case!(Api);

impl Settings {
    pub fn load(desk: &Desk) -> Result<Self> {
        let (name, path) =
            (format!("~/{USER_FOLDER}/{FILE}"), desk.home.join(USER_FOLDER).join(FILE));
        let bytes = optional(Local.read(&path, FILE_BYTES + 1));
        let Some(bytes) = bytes.with_context(|| format!("cannot read {name}"))? else {
            bail!("no model is set up. Name one in `{name}`, as docs/editor.md shows.")
        };
        ensure!(bytes.len() <= FILE_BYTES, "{name} is over {} KiB", FILE_BYTES >> 10);
        let settings: Self = settings::parse(&plain(&bytes))
            .map_err(|it| anyhow!("{name}:{}: {}", it.line, printable(&it.cause)))?;
        settings.check(desk, &path).context(name)?;
        Ok(settings)
    }

    fn check(&self, desk: &Desk, path: &Path) -> Result<()> {
        ensure!(self.version.is_none_or(|it| it == 1), "only `version = 1` is known");
        let file = path.symlink_metadata()?;
        ensure!(
            file.is_file() && file.nlink() == 1,
            "this is a link, and a session might reach it by its other name. Make it a file."
        );
        let Some(key) = &self.key else { return Ok(()) };
        ensure!(
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()),
            "`key` must be one word of ASCII"
        );
        ensure!(
            self.url.url().starts_with("https://"),
            "a key is sent only over HTTPS, since a session can take a free port on localhost"
        );
        ensure!(file.mode() & 0o077 == 0, "other users can get at the key. Run `chmod 600` on it.");
        let (rules, places) =
            (load(&administrators(&desk.layout)?)?, desk.places(&desk.home, None)?);
        ensure!(
            Policy::new(&rules, &places, resolve)?.cursor(&Local.resolve(path)?).is_hidden(),
            "sessions can read the key. Have the administrator put this file back in the rule \
             `access-tokens`, and get a new key."
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_the_wrong_place_is_not_quoted() {
        let parse = |line: &str| {
            settings::parse::<Settings>(&format!("model = 'm'\nurl = 'https://a.example'\n{line}"))
        };
        assert_eq!(parse("api = 'OpenAI'").unwrap().api, Api::OpenAi);
        for (line, cause) in [
            ("api = 'hush'", "line 3: expected `openai` or `anthropic`"),
            ("api = 'openai'\nversion = 'hush'", "line 4: expected u32"),
            ("api = 'openai'\nkey = 123456", "line 4: expected a string"),
        ] {
            assert_eq!(parse(line).err().unwrap().to_string(), cause);
        }
    }
}
