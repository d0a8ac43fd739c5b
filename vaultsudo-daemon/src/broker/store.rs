//! One user's secrets on the disk: a file each, for root alone, and sealed if a TPM is in use.
//! Every method blocks.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_audit::anchor::Settings;
use vaultsudo_audit::disk;
use vaultsudo_common::broker::{self, Binding, Secret, Value};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::tpm::Sealed;
use zeroize::Zeroizing;

const VERSION: u8 = 1;

pub struct Store {
    layout: Layout,
    uid: u32,
}

pub struct Opened {
    pub binding: Binding,
    /// Or why there is none. Such a secret can still be replaced or removed.
    pub value: Result<Value, String>,
}

/// A file that is yet to be written.
pub struct Prepared(PathBuf, Zeroizing<Vec<u8>>);

#[derive(Serialize, Deserialize)]
struct Written {
    v: u8,
    binding: Binding,
    value: Kept,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kept {
    Plain(Value),
    Sealed(Sealed),
}

impl Store {
    pub fn of(layout: &Layout, uid: u32) -> Self {
        Self { layout: layout.clone(), uid }
    }

    pub fn owners(layout: &Layout) -> Vec<u32> {
        let folders = fs::read_dir(layout.secrets()).into_iter().flatten().flatten();
        folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect()
    }

    pub fn open_all(&self) -> Result<BTreeMap<String, Opened>> {
        let mut all = BTreeMap::new();
        let files = disk::if_present(fs::read_dir(self.folder()));
        for file in files.context("cannot read the stored secrets")?.into_iter().flatten() {
            let Ok(name) = file?.file_name().into_string() else { continue };
            // Anything else is the draft of a write that a crash cut short.
            if broker::is_name(&name) {
                all.insert(name.clone(), self.open(&name));
            }
        }
        Ok(all)
    }

    pub fn prepare(&self, name: &str, Secret { value, binding }: &Secret) -> Result<Prepared> {
        let Settings { tpm, pcrs, .. } = Settings::load(&self.layout)?;
        let value = match tpm {
            None => Kept::Plain(value.clone()),
            Some(tpm) => {
                let purpose = self.purpose(name, binding);
                let sealed = tpm.seal(&purpose, &pcrs, value.expose().as_bytes())?;
                // One that will not come back must not replace one that does.
                tpm.unseal(&purpose, &sealed)?;
                Kept::Sealed(sealed)
            }
        };
        let json = serde_json::to_vec(&Written { v: VERSION, binding: binding.clone(), value })?;
        Ok(Prepared(self.folder().join(name), json.into()))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let path = self.folder().join(name);
        let removed = disk::if_present(fs::remove_file(&path)).and_then(|_| disk::sync_name(&path));
        removed.with_context(|| format!("cannot remove {}", path.display()))
    }

    fn open(&self, name: &str) -> Opened {
        let (binding, value) = match read(&self.folder().join(name)) {
            Ok(written) => (written.binding.clone(), self.unseal(name, written)),
            Err(error) => (Binding::default(), Err(error)),
        };
        Opened { binding, value: value.map_err(|error| format!("cannot open {name}: {error:#}")) }
    }

    /// Also seals it anew if the settings have changed.
    fn unseal(&self, name: &str, Written { binding, value, .. }: Written) -> Result<Value> {
        let Settings { tpm, pcrs, .. } = Settings::load(&self.layout)?;
        let (value, is_current) = match value {
            Kept::Plain(value) => (value, tpm.is_none()),
            Kept::Sealed(sealed) => {
                let tpm = tpm.context("it is sealed, and no TPM is in use")?;
                let bytes = tpm.unseal(&self.purpose(name, &binding), &sealed)?;
                (Value::parse(&bytes).map_err(Error::msg)?, sealed.pcrs == pcrs)
            }
        };
        if !is_current {
            self.prepare(name, &Secret { value: value.clone(), binding })?.write()?;
        }
        Ok(value)
    }

    /// So that editing the file cannot give the secret to another user or host.
    fn purpose(&self, name: &str, binding: &Binding) -> String {
        let terms = serde_json::json!([self.uid, name, binding.to, binding.query]);
        format!("vaultsudo-secret-v{VERSION} {terms}")
    }

    fn folder(&self) -> PathBuf {
        self.layout.secrets().join(self.uid.to_string())
    }
}

impl Prepared {
    pub fn write(self) -> Result<()> {
        self.0.parent().map(disk::make_private_folder).transpose()?;
        Ok(disk::replace(&self.0, &self.1, 0o600)?)
    }
}

fn read(path: &Path) -> Result<Written> {
    const DAMAGED: &str = "its file is damaged, or from a newer VaultSudo";
    // The parser's own message could quote the value.
    let written = serde_json::from_slice(&Zeroizing::new(fs::read(path)?)).ok();
    let written: Written = written.context(DAMAGED)?;
    ensure!(written.v == VERSION, DAMAGED);
    Ok(written)
}
