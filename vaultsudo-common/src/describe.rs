//! Actions in plain words.

use std::path::Path;

use crate::action::{Action, Change, Opening, Rider, Target};
use crate::text::{command_line, printable, short_path};

impl Action {
    /// Finishes the sentence "claude wants to …". Safe to print, and never cut short.
    pub fn describe(&self, home: &Path) -> String {
        let name = |target: &Target| short_path(&target.path, home);
        match self {
            Self::Write { file, how, mode } => match (how, mode) {
                (Opening::Create, Some(mode)) if mode & 0o6000 != 0 => {
                    format!("create the set-id file {}", name(file))
                }
                (Opening::Create, _) => format!("create {}", name(file)),
                (Opening::Overwrite, _) => format!("overwrite {}", name(file)),
                // A descriptor for appending can be turned to overwriting with no trapped call.
                (Opening::Append, _) => format!("append to or rewrite {}", name(file)),
                (Opening::Modify, _) => format!("modify {}", name(file)),
            },
            Self::MakeRepository { file, .. } => {
                format!("create {}, which makes its folder a git repository", name(file))
            }
            Self::Replace { file, .. } if file.object.is_some() => {
                format!("rewrite {}", name(file))
            }
            Self::Replace { file, .. } => format!("create {}", name(file)),
            Self::Read { file } => format!("read {}", name(file)),
            Self::Truncate { file, length } => {
                format!("truncate {} to {} bytes", name(file), length.0)
            }
            Self::MakeFolder { file, .. } => format!("create the folder {}", name(file)),
            Self::MakeNode { file, .. } => format!("create the special file {}", name(file)),
            Self::Symlink { file, points_to } => {
                format!("make {} a symlink to {points_to}", name(file))
            }
            Self::Link { from, to, .. } => {
                format!("make {} a hard link to {}", name(to), name(from))
            }
            Self::Rename { from, to, exchange: true, .. } => {
                format!("swap {} with {}", name(from), name(to))
            }
            Self::Rename { from, to, .. } if to.object.is_some() => {
                format!("replace {} with {}", name(to), name(from))
            }
            Self::Rename { from, to, .. } => format!("move {} to {}", name(from), name(to)),
            Self::Attributes { file, change } => change.describe(&name(file)),
            Self::Delete { file } => format!("delete {}", name(file)),
            Self::DeleteTree { file } => format!("delete {} and all in it", name(file)),
            Self::Run { program, argv, cwd, rider, .. } => {
                // argv[0] is the agent's to choose, so the real file stands in its place.
                let mut words = vec![program.path.clone()];
                words.extend(argv.iter().skip(1).cloned());
                let rider = rider.map(Rider::describe).unwrap_or_default();
                format!("run {} in {}{rider}", command_line(&words), short_path(cwd, home))
            }
            Self::Elevate { command } => format!("run {}", command.describe(home)),
            Self::Connect { to } => format!("connect to {to}"),
            Self::ConnectHost { host, port } => format!("connect to {}:{port}", printable(host)),
            Self::Http { request } => printable(&request.describe()),
            Self::Sql { statement } => printable(&statement.describe()),
            Self::Tool { call } => call.describe(),
            Self::Tools { definitions } => definitions.describe(),
            Self::Listen { port } => format!("let other machines connect to its port {port}"),
            Self::Push { push } => printable(&push.describe()),
            Self::UseKey { purpose, .. } => printable(&purpose.describe()),
            Self::Browse { page } => format!("open {} in your browser", page.url()),
            Self::ConnectUnix { socket } => format!("connect to the socket {}", name(socket)),
            Self::ConnectAbstract { name } => format!("connect to the socket @{name}"),
        }
    }
}

impl Rider {
    /// Follows the command that it rides on.
    pub fn describe(self) -> String {
        match self {
            Self::Engine => ", with full use of the container engine's socket".into(),
            Self::Configuration(hash) => format!(", on the configuration {:.12}", hash.to_string()),
        }
    }
}

impl Change {
    fn describe(&self, file: &str) -> String {
        match self {
            Self::Mode(mode) => format!("set the mode of {file} to {mode:04o}"),
            Self::Owner { uid, gid } => {
                let id = |id: &Option<u32>| id.map(|id| id.to_string()).unwrap_or_default();
                format!("set the owner of {file} to {}:{}", id(uid), id(gid))
            }
            Self::Times { modified, .. } => {
                format!("set the times of {file} (modified: {})", printable(modified))
            }
            Self::SetXattr { name, .. } => format!("set the attribute {name} of {file}"),
            Self::RemoveXattr { name } => format!("remove the attribute {name} of {file}"),
        }
    }
}
