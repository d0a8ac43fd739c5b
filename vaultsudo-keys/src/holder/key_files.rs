//! The keys in `~/.ssh` that need no passphrase, in an `ssh-agent` of the keyholder's own.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use super::command;

/// `ssh` tries these on its own, and a server allows only a few tries. So they come first.
const USUAL: [&str; 3] = ["id_ed25519", "id_ecdsa", "id_rsa"];
const MAX_FILES: usize = 32;
/// With this name, the rule `key-agents` keeps every session from the socket.
const FOLDER: &str = "ssh-";
const SOCKET: &str = "agent.keys";

#[derive(Default)]
pub struct KeyFiles(OnceLock<Option<Loaded>>);

pub struct Loaded {
    pub socket: PathBuf,
    /// The names of those that need a passphrase, or are no keys that `ssh-add` takes.
    pub locked: Vec<String>,
    /// It ends with the keyholder's process group.
    _agent: Child,
}

impl KeyFiles {
    pub fn load(&self, home: &Path) -> Option<&Loaded> {
        self.0.get_or_init(|| load(&home.join(".ssh"))).as_ref()
    }

    pub fn close(&self) {
        if let Some(Some(Loaded { socket, .. })) = self.0.get() {
            _ = fs::remove_file(socket);
            _ = socket.parent().map(fs::remove_dir);
        }
    }
}

fn load(folder: &Path) -> Option<Loaded> {
    let listed =
        folder.read_dir().ok()?.flatten().filter_map(|it| it.file_name().into_string().ok());
    let mut names: Vec<String> =
        listed.filter_map(|it| Some(it.strip_suffix(".pub")?.into())).collect();
    names.retain(|name| !USUAL.contains(&name.as_str()));
    names.sort();
    let names = USUAL.map(String::from).into_iter().chain(names);
    let mut names: Vec<_> = names.filter(|it| folder.join(it).is_file()).take(MAX_FILES).collect();
    if names.is_empty() {
        return None;
    }
    let mut place = tempfile::Builder::new();
    let place = place.prefix(FOLDER).permissions(Permissions::from_mode(0o700));
    let place = place.tempdir_in("/tmp").ok()?;
    let socket = place.path().join(SOCKET);
    let mut agent =
        command("ssh-agent").args(["-D", "-a"]).arg(&socket).stdout(Stdio::piped()).spawn().ok()?;
    // It speaks once it listens.
    agent.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
    _ = place.keep();
    names.retain(|name| {
        let mut add = command("ssh-add");
        add.env("SSH_AUTH_SOCK", &socket).arg(folder.join(name));
        !add.status().is_ok_and(|status| status.success())
    });
    Some(Loaded { socket, locked: names, _agent: agent })
}
