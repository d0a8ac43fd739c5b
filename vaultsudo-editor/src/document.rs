//! One policy file, as it was when it was opened.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use vaultsudo_common::disk::{Disk, Local, optional};
use vaultsudo_common::rule::Layer;
use vaultsudo_common::text::printable;
use vaultsudo_common::{Bytes, Digest};
use vaultsudo_policy::MAX_BYTES;
use vaultsudo_policy::shelf::{PROJECT_FILE, USER_FOLDER, is_policy_name};

use crate::Desk;
use crate::desk::resolve;

/// The file of a layer that is edited when none is named.
pub const DEFAULT_NAME: &str = "local.toml";
const NAME_BYTES: usize = 200;
const BOM: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Debug)]
pub struct Document {
    pub desk: Desk,
    pub layer: Layer,
    pub path: PathBuf,
    /// What errors and records of decisions call it.
    pub name: String,
    /// None if there is no such file yet.
    pub bytes: Option<Vec<u8>>,
}

impl Desk {
    /// `id` is `user/NAME.toml`, `admin/NAME.toml`, or `project` and then a workspace's real path.
    pub fn open(&self, id: &str) -> Result<Document> {
        let (layer, rest) = id.split_once('/').unwrap_or((id, DEFAULT_NAME));
        let checked = || {
            let is_plain = !rest.contains(['/', '\\']) && printable(rest) == rest;
            ensure!(
                is_plain && is_policy_name(&rest.into()) && rest.len() <= NAME_BYTES,
                "`{}` is not a policy file's name. Use one such as {DEFAULT_NAME}.",
                printable(rest)
            );
            Ok(rest)
        };
        let (layer, path, name) = match layer {
            "user" => {
                let path = self.user_folder().join(checked()?);
                (Layer::User, path, format!("~/{USER_FOLDER}/policy.d/{rest}"))
            }
            "admin" => {
                let path = self.layout.policy().join(checked()?);
                (Layer::Admin, path.clone(), Bytes::from(path).to_string())
            }
            "project" => {
                let workspace = Path::new("/").join(rest);
                self.places(&self.home, Some(&workspace))?;
                (Layer::Project, workspace.join(PROJECT_FILE), PROJECT_FILE.into())
            }
            _ => bail!(
                "`{}` names no layer. Use user, project or admin, or a file such as \
                 user/{DEFAULT_NAME}.",
                printable(layer)
            ),
        };
        let document = Document { desk: self.clone(), layer, path, name, bytes: None };
        Ok(Document { bytes: document.read()?, ..document })
    }
}

impl Document {
    pub fn hash(&self) -> Option<Digest> {
        self.bytes.as_deref().map(Digest::of)
    }

    pub fn workspace(&self) -> Option<&Path> {
        self.path.parent().filter(|_| self.layer == Layer::Project)
    }

    /// Its path, safe to print.
    pub fn shown(&self) -> String {
        vaultsudo_common::text::short_path(&self.path.as_path().into(), &self.desk.home)
    }

    /// Fails, saying why, if this user cannot save it.
    pub fn writable(&self) -> Result<()> {
        if self.layer == Layer::Admin {
            ensure!(
                !self.desk.layout.signers().exists(),
                "the administrator's policy must be signed here, so change it where it is signed"
            );
            ensure!(
                self.desk.uid == 0,
                "only root may save this file. Use `sudo vaultsudo policy edit`."
            );
        } else if self.desk.uid == 0 {
            // As under `sudo -E`. Its owner chooses where the symlinks in it lead.
            ensure!(
                self.desk.home.metadata().is_ok_and(|home| home.uid() == 0),
                "HOME is another user's, and root writes nothing there. Run this without sudo."
            );
            let is_roots = |folder: &Path| folder.metadata().is_ok_and(|it| it.uid() == 0);
            ensure!(
                self.workspace().is_none_or(|workspace| workspace.ancestors().all(is_roots)),
                "the workspace is in another user's folder, and root writes nothing there. Run \
                 this without sudo."
            );
        }
        Ok(())
    }

    /// A folder of policy files that this user can write and no session can, made if need be.
    pub fn make_folder(&self) -> io::Result<PathBuf> {
        let (folder, mode) = match self.layer {
            Layer::Admin => (self.desk.layout.policy(), 0o755),
            _ => (self.desk.user_folder(), 0o700),
        };
        DirBuilder::new().recursive(true).mode(mode).create(&folder)?;
        Ok(folder)
    }

    /// As a text field holds it: with no byte-order mark, and with LF line ends.
    pub fn text(&self) -> String {
        plain(self.bytes.as_deref().unwrap_or_default())
    }

    /// Gives such a text the file's own mark and line ends back.
    pub fn dress(&self, text: &str) -> Vec<u8> {
        let old = self.bytes.as_deref().unwrap_or_default();
        let text = plain(text.as_bytes());
        let has_crlf = old.windows(2).any(|pair| pair == b"\r\n");
        let text = if has_crlf { text.replace('\n', "\r\n") } else { text };
        [if old.starts_with(BOM) { BOM } else { b"" }, text.as_bytes()].concat()
    }

    /// What the file holds now.
    pub(crate) fn read(&self) -> Result<Option<Vec<u8>>> {
        let shown = self.shown();
        if let Some(workspace) = self.workspace() {
            ensure!(
                resolve(workspace).is_some_and(|real| real == workspace)
                    && Local.link(&self.path).is_none(),
                "{shown} is a symlink, lies behind one, or has no folder. A session could change \
                 where a symlink leads, so make it a file."
            );
        }
        let bytes = optional(Local.read(&self.path, MAX_BYTES + 1));
        let bytes = bytes.with_context(|| format!("cannot read {shown}"))?;
        let is_whole = bytes.as_ref().is_none_or(|bytes| bytes.len() <= MAX_BYTES);
        ensure!(is_whole, "{shown} is over the limit of {} MiB", MAX_BYTES >> 20);
        Ok(bytes)
    }
}

pub(crate) fn plain(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.strip_prefix(BOM).unwrap_or(bytes)).replace("\r\n", "\n")
}
