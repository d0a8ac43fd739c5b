//! Git's configuration, as far as it says where a repository's remotes are. It is read without
//! running git, since the agent can write much of it.

use std::path::{Path, PathBuf};

use gix_config::file::Metadata;
use vaultsudo_common::disk::{Disk, optional};

const SYSTEM: &str = "/etc/gitconfig";
const MAX_FILES: usize = 32;
const MAX_BYTES: usize = 1 << 20;
const MAX_URLS: usize = 1024;
/// Of the settings that matter here. Each holds a copy of its subsection's name.
const MAX_SETTINGS: usize = 8192;
/// For a section's name, a subsection's, or a value.
const TEXT_BYTES: usize = 2048;

const URL: &str = "remote.url";
const PUSH_URL: &str = "remote.pushurl";
const URLS: [&str; 3] = [URL, PUSH_URL, "submodule.url"];
const INSTEAD: &str = "url.insteadof";
const PUSH_INSTEAD: &str = "url.pushinsteadof";
const PUSH_REMOTE: &str = "branch.pushremote";
const PUSH_DEFAULT: &str = "remote.pushdefault";
const BRANCH_REMOTE: &str = "branch.remote";
const DETOURS: [&str; 4] = ["http.proxy", "http.curloptresolve", "remote.proxy", "remote.vcs"];
const RECURSE: &str = "push.recursesubmodules";
const REF_STORAGE: &str = "extensions.refstorage";
const AUTHORITIES: &str = "http.sslcainfo";
const SSH_COMMAND: &str = "core.sshcommand";
const INCLUDES: [&str; 2] = ["include.path", "includeif.path"];

struct Setting {
    /// `section.name`, in lower case.
    key: String,
    subsection: String,
    value: String,
    /// It came by way of an `includeIf`, or from `config.worktree`, which an extension turns on.
    is_conditional: bool,
}

/// Every `includeIf` counts, whatever its condition, so an answer may name too much.
pub struct Config {
    settings: Vec<Setting>,
    home: PathBuf,
    files: usize,
    /// `None` if it cannot be told.
    branch: Option<String>,
    /// Whether git would read no setting that is not here.
    is_whole: bool,
    /// The repository's own file, which need not exist yet.
    pub own: PathBuf,
}

impl Config {
    /// For the repository around `folder`. What cannot be read is left out.
    pub fn read(disk: &impl Disk, home: &Path, folder: &Path) -> Self {
        let text = |path: PathBuf| String::from_utf8(disk.read(&path, 4096).ok()?).ok();
        let folder = disk.resolve(folder).unwrap_or_else(|_| folder.into());
        let found = folder.ancestors().find_map(|top| {
            let link = text(top.join(".git"));
            let link = link.as_deref().and_then(|it| it.trim_end().strip_prefix("gitdir: "));
            let places = [top.join(link.unwrap_or(".git")), top.into()];
            places.into_iter().find_map(|git| Some((text(git.join("HEAD"))?, git)))
        });
        let (head, git) = found.unwrap_or_else(|| (String::new(), folder.join(".git")));
        let common = text(git.join("commondir")).map_or(git.clone(), |it| git.join(it.trim_end()));
        let head = head.trim_end();
        // Git passes over a folder that lacks one of these, and takes a repository further up.
        let is_id = crate::packet::id(head.as_bytes()).is_some();
        let is_whole = (is_id || head.starts_with("ref: refs/"))
            && ["objects", "refs"].iter().all(|name| disk.resolve(&common.join(name)).is_ok());
        // A symbolic ref leads on to another branch.
        let branch = head.strip_prefix("ref: refs/heads/").filter(|name| {
            let file = common.join("refs/heads").join(name);
            disk.link(&file).is_none() && !text(file).is_some_and(|it| it.starts_with("ref:"))
        });
        let mut config = Self {
            settings: Vec::new(),
            home: home.into(),
            files: 0,
            branch: branch.map(String::from),
            is_whole,
            own: common.join("config"),
        };
        let user = [".config/git/config", ".gitconfig"].map(|name| home.join(name));
        for file in [PathBuf::from(SYSTEM)].into_iter().chain(user).chain([config.own.clone()]) {
            config.add(disk, &file, false);
        }
        config.add(disk, &git.join("config.worktree"), true);
        // A reftable holds the real `HEAD`.
        if config.all(REF_STORAGE).any(|it| it.value != "files") {
            config.branch = None;
        }
        config
    }

    fn add(&mut self, disk: &impl Disk, path: &Path, is_conditional: bool) {
        if self.try_add(disk, path, is_conditional).is_none() {
            self.is_whole = false;
        }
    }

    /// `None` if the file is there and was not read to its end.
    fn try_add(&mut self, disk: &impl Disk, path: &Path, is_conditional: bool) -> Option<()> {
        let text = optional(disk.read(path, MAX_BYTES + 1)).ok()?.unwrap_or_default();
        let file =
            gix_config::File::from_bytes_no_includes(&text, Metadata::api(), Default::default());
        for section in file.ok()?.sections() {
            let header = section.header();
            let subsection = header.subsection_name().map(|it| it.to_string()).unwrap_or_default();
            if header.name().len().max(subsection.len()) > TEXT_BYTES {
                self.is_whole = false;
                continue;
            }
            let mut names: Vec<_> = section.value_names().map(|it| it.to_lowercase()).collect();
            names.sort();
            names.dedup();
            for name in names {
                let key = format!("{}.{name}", header.name()).to_lowercase();
                // Each look-up passes over the section, so only the few that matter are made.
                for value in is_relevant(&key).then(|| section.values(&name)).into_iter().flatten()
                {
                    if self.settings.len() >= MAX_SETTINGS || value.len() > TEXT_BYTES {
                        return None;
                    }
                    // Git puts the name in `[remote.Origin]` in lower case.
                    self.is_whole &= !header.is_legacy() && str::from_utf8(&value).is_ok();
                    let (subsection, value) = (subsection.clone(), value.to_string());
                    if INCLUDES.contains(&key.as_str()) {
                        self.include(
                            disk,
                            path.parent()?,
                            &value,
                            is_conditional || key == INCLUDES[1],
                        );
                    }
                    self.settings.push(Setting {
                        key: key.clone(),
                        subsection,
                        value,
                        is_conditional,
                    });
                }
            }
        }
        (text.len() <= MAX_BYTES).then_some(())
    }

    fn include(&mut self, disk: &impl Disk, folder: &Path, value: &str, is_conditional: bool) {
        self.files += 1;
        // Git also expands `~user/` and `%(prefix)/`.
        if self.files > MAX_FILES || (value.starts_with(['~', '%']) && !value.starts_with("~/")) {
            self.is_whole = false;
        } else {
            self.add(disk, &folder.join(self.path(value)), is_conditional);
        }
    }

    fn path(&self, value: &str) -> PathBuf {
        value.strip_prefix("~/").map_or_else(|| value.into(), |rest| self.home.join(rest))
    }

    fn all(&self, key: &str) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(move |setting| setting.key == key)
    }

    fn values(&self, key: &str, subsection: &str) -> Vec<&str> {
        self.all(key).filter(|it| it.subsection == subsection).map(|it| &it.value[..]).collect()
    }

    /// What `insteadOf` or `pushInsteadOf` makes of the URL. The longest match counts.
    fn rewritten(&self, key: &str, url: &str) -> Option<String> {
        let matches = self.all(key).filter(|it| url.starts_with(&it.value));
        let best = matches.min_by_key(|it| std::cmp::Reverse(it.value.len()))?;
        Some(format!("{}{}", best.subsection, &url[best.value.len()..]))
    }

    /// Of every remote and submodule, as written and as rewritten.
    pub fn urls(&self) -> Vec<String> {
        let written = URLS.into_iter().flat_map(|key| self.all(key));
        let forms = written.take(MAX_URLS).flat_map(|it| {
            let [fetch, push] = [INSTEAD, PUSH_INSTEAD].map(|key| self.rewritten(key, &it.value));
            [Some(it.value.clone()), fetch, push]
        });
        forms.flatten().collect()
    }

    /// Where `git push` goes, given a remote's name, a URL or nothing. `None` if that is in doubt.
    pub fn push_urls(&self, remote: Option<&str>) -> Option<Vec<String>> {
        if self.is_doubtful() || (remote.is_none() && self.branch.is_none()) {
            return None;
        }
        let branch = self.branch.as_deref().unwrap_or_default();
        let defaults = [(PUSH_REMOTE, branch), (PUSH_DEFAULT, ""), (BRANCH_REMOTE, branch)];
        let default = || defaults.into_iter().find_map(|(key, of)| self.values(key, of).pop());
        let remote = remote.or_else(default).unwrap_or("origin");
        let (mut urls, mut keys) = (self.values(PUSH_URL, remote), &[INSTEAD][..]);
        if urls.is_empty() {
            (urls, keys) = (self.values(URL, remote), &[PUSH_INSTEAD, INSTEAD]);
        }
        if urls.is_empty() {
            urls.push(remote);
        }
        let rewritten = |url: &str| keys.iter().find_map(|key| self.rewritten(key, url));
        let is_few = urls.len() <= MAX_URLS;
        let urls = urls.into_iter().map(|url| rewritten(url).unwrap_or_else(|| url.into()));
        is_few.then(|| urls.collect())
    }

    /// Whether a push may take another way than the settings here say, or bring submodules'
    /// pushes along.
    fn is_doubtful(&self) -> bool {
        let recurses = |it: &Setting| !["", "false", "no", "check"].contains(&it.value.as_str());
        let may_not_hold =
            |it: &Setting| it.is_conditional && ![AUTHORITIES, SSH_COMMAND].contains(&&*it.key);
        !self.is_whole
            || DETOURS.into_iter().flat_map(|key| self.all(key)).any(|it| !it.value.is_empty())
            || self.all(RECURSE).any(recurses)
            || self.settings.iter().any(may_not_hold)
    }

    /// Each value of `core.sshCommand`, whichever of them holds.
    pub fn ssh_commands(&self) -> impl Iterator<Item = &str> {
        self.all(SSH_COMMAND).map(|it| &it.value[..])
    }

    /// The files of certificate authorities that it names, for any URL.
    pub fn authorities(&self) -> Vec<PathBuf> {
        self.all(AUTHORITIES).map(|it| self.path(&it.value)).collect()
    }
}

fn is_relevant(key: &str) -> bool {
    let single = [
        INSTEAD,
        PUSH_INSTEAD,
        PUSH_REMOTE,
        PUSH_DEFAULT,
        BRANCH_REMOTE,
        AUTHORITIES,
        RECURSE,
        REF_STORAGE,
        SSH_COMMAND,
    ];
    [&single[..], &URLS, &DETOURS, &INCLUDES].iter().any(|keys| keys.contains(&key))
}
