//! Where the command line of a `git push` says that it goes.

use std::path::{Path, PathBuf};

use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::Reading;

/// Settings that cannot send a push elsewhere begin with none of these.
const STEERING: [&str; 7] =
    ["remote.", "url.", "branch.", "include", "push.", "http.", "core.sshcommand"];
const ELSEWHERE: [&str; 5] =
    ["--git-dir", "--bare", "--config-env", "--repo", "--recurse-submodules"];
const OTHER_FILES: [&str; 6] = [
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
];
const PROXIES: [&str; 3] = ["https_proxy", "http_proxy", "all_proxy"];

#[derive(Debug, PartialEq, Eq)]
pub enum Pushing {
    /// A helper that git starts for HTTP only. It makes no connection of its own.
    OverHttp,
    /// From the repository around `folder`, to a remote's name, a URL or the default.
    To { folder: PathBuf, remote: Option<String> },
}

impl Pushing {
    /// `None` for any other command, and where the destination is in doubt. `proxies` are the
    /// launch's, the only ones that the gateway sees through.
    pub fn of(
        run: &Action,
        env: impl FnOnce() -> Option<Vec<Bytes>>,
        home: &Path,
        proxies: &[String],
    ) -> Option<Self> {
        let (Action::Run { cwd, .. }, Some(reading)) = (run, &Reading::sole(run)) else {
            return None;
        };
        let ("git", [verb]) = (reading.tool(), &reading.verb[..]) else { return None };
        let values = |name: &'static str| reading.values(name);
        let has = |name: &'static str| values(name).next().is_some();
        match verb.as_str() {
            "send-pack" => has("--stateless-rpc").then_some(Self::OverHttp),
            "push" if !ELSEWHERE.into_iter().any(has) && !values("-c").any(steers) => {
                let env = env()?;
                // With no `HOME`, git leaves the user's settings out.
                let has_home = env.iter().any(|variable| variable.0.starts_with(b"HOME="));
                if !has_home || env.iter().any(|variable| misleads(variable, home, proxies)) {
                    return None;
                }
                let folder = values("-C").fold(cwd.as_path().to_owned(), |at, to| at.join(to));
                Some(Self::To { folder, remote: reading.operands.first().cloned() })
            }
            _ => None,
        }
    }
}

fn steers(setting: &str) -> bool {
    let key = setting.split('=').next().unwrap_or_default().to_ascii_lowercase();
    STEERING.iter().any(|start| key.starts_with(start)) && !key.ends_with(".extraheader")
}

/// Whether the variable gives git another repository, proxy, or settings that matter here.
fn misleads(variable: &Bytes, home: &Path, proxies: &[String]) -> bool {
    let variable = String::from_utf8_lossy(&variable.0);
    match variable.split_once('=').unwrap_or_default() {
        ("HOME", value) => Path::new(value) != home,
        ("XDG_CONFIG_HOME", value) => Path::new(value) != home.join(".config"),
        ("GIT_CONFIG_PARAMETERS", value) => value.split('\'').any(steers),
        (name, value) if name.starts_with("GIT_CONFIG_KEY_") => steers(value),
        (name, url) if PROXIES.iter().any(|it| it.eq_ignore_ascii_case(name)) => {
            !url.is_empty() && !is_among(url, proxies)
        }
        (name, _) => OTHER_FILES.contains(&name),
    }
}

/// Only in a spelling that git cannot take for another host or port.
fn is_among(url: &str, proxies: &[String]) -> bool {
    let rest = url.strip_prefix("http://").unwrap_or(url).trim_end_matches('/');
    let (user, proxy) = rest.split_once('@').unwrap_or(("", rest));
    !user.contains(['/', '?', '#']) && proxies.iter().any(|known| known == proxy)
}
