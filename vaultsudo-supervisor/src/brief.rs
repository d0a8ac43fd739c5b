//! What a person is told besides the action: how much it touches, how a file would change, and
//! which folder a wider grant would cover.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::{self, CWD, Mode};
use rustix::io::Errno;
use similar::TextDiff;
use vaultsudo_common::session::{SCRATCH, Session};
use vaultsudo_common::text::printable_line;
use vaultsudo_common::{Action, Bytes};

use crate::gate::Versions;
use crate::guards::{Sighting, survey};
use crate::view::{PIN, Stat};

const MAX_COUNTED: u64 = 200_000;
const MAX_COMPARED_BYTES: usize = 4 << 20;
const MAX_DIFF_BYTES: usize = 128 << 10;
const MAX_DIFFS: usize = 50;
/// Folders in the home folder that hold many programs' files.
const SHARED: [&str; 5] = [".config", ".cache", ".local", ".local/share", ".local/state"];

/// The size of what a delete takes.
pub fn extent(action: &Action) -> Option<String> {
    match action {
        Action::DeleteTree { file } => Some(measure_tree(file.path.as_path())),
        Action::Delete { file } => {
            let found = Stat::at(CWD, file.path.as_path()).ok()?;
            found.kind().is_file().then(|| size(found.0.stx_size))
        }
        _ => None,
    }
}

/// Each file's diff. Several share the room equally, so that a long one cannot crowd another out.
pub fn diffs(files: &[Arc<Versions>]) -> Option<String> {
    if let [only] = files {
        return Some(diff(&only.old, &only.new, MAX_DIFF_BYTES));
    }
    let (shown, rest) = files.split_at(files.len().min(MAX_DIFFS));
    let one = |file: &Arc<Versions>| {
        let changes = diff(&file.old, &file.new, MAX_DIFF_BYTES / shown.len());
        format!("+++ {}\n{changes}", Bytes::from(file.path.as_path()))
    };
    let left_out =
        (!rest.is_empty()).then(|| format!("[{} more files are not shown]\n", rest.len()));
    (!files.is_empty()).then(|| left_out.into_iter().chain(shown.iter().map(one)).collect())
}

/// A unified diff that is safe to print, and says so where it leaves anything out.
fn diff(old: &[u8], new: &[u8], room: usize) -> String {
    let text = |bytes| {
        str::from_utf8(bytes)
            .ok()
            .filter(|text| text.len() <= MAX_COMPARED_BYTES && !text.contains('\0'))
    };
    let Some((old_text, new_text)) = text(old).zip(text(new)) else {
        let (old, new) = (size(old.len() as u64), size(new.len() as u64));
        return format!("[not shown, as it is binary, large or unreadable: {old} becomes {new}]\n");
    };
    let changes =
        TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(old_text, new_text);
    let whole = changes.unified_diff().to_string();
    let mut shown = String::new();
    let mut lines = whole.split_terminator('\n');
    while let Some(line) = lines.next() {
        let line = printable_line(line);
        if shown.len() + line.len() > room {
            return format!("{shown}[too long: {} more lines are not shown]\n", 1 + lines.count());
        }
        shown.extend([&line, "\n"]);
    }
    shown
}

/// The project or the program's folder that the change is in. Never the home folder or above.
pub fn folder(action: &Action, session: &Session) -> Option<PathBuf> {
    let (home, workspace) =
        (session.home.as_path(), session.workspace.as_ref().map(|path| path.as_path()));
    let outside = |path: &&Path| workspace.is_none_or(|workspace| !path.starts_with(workspace));
    let path = action.changes().into_iter().map(|target| target.path.as_path()).rfind(outside)?;
    let is_wide = |folder: &Path| {
        let holds = |inner: &Path| inner.starts_with(folder);
        holds(home)
            || workspace.is_some_and(holds)
            || SCRATCH.iter().any(|shared| holds(Path::new(shared)))
            || SHARED.iter().any(|shared| home.join(shared) == folder)
    };
    let whole = matches!(action, Action::DeleteTree { .. } | Action::MakeFolder { .. });
    let narrow: Vec<_> =
        path.ancestors().skip(usize::from(!whole)).take_while(|up| !is_wide(up)).collect();
    let repository = narrow.iter().find(|folder| folder.join(".git").symlink_metadata().is_ok());
    // Beside the workspace or in the home folder, the top is a project or a program's own.
    let near = |top: &&&Path| {
        top.starts_with(home) || workspace.is_some_and(|own| own.parent() == top.parent())
    };
    repository.or(narrow.last().filter(near)).or(narrow.first()).map(|folder| folder.to_path_buf())
}

/// "1,204 files, 38 MB".
fn measure_tree(top: &Path) -> String {
    let (mut seen, mut files, mut bytes) = (0, 0, 0);
    let count = |file: &Sighting| {
        seen += 1;
        if !file.kind.is_dir() {
            files += 1;
            bytes += Stat::at(file.folder, file.name).map_or(0, |stat| stat.0.stx_size);
        }
        if seen < MAX_COUNTED { Ok(true) } else { Err(Errno::TOOBIG) }
    };
    let counted = fs::open(top, PIN, Mode::empty()).and_then(|top| survey(&top, count, |_| Ok(())));
    let bound = if counted.is_ok() { "" } else { "at least " };
    let plural = if files == 1 { "" } else { "s" };
    format!("{bound}{} file{plural}, {}", with_commas(files), size(bytes))
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

fn size(bytes: u64) -> String {
    let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1000, "kB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => {
            format!("{} {name}", with_commas(bytes.saturating_add(unit / 2) / unit))
        }
        None => format!("{bytes} B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_measured_without_following_symlinks() {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir(top.path().join("a")).unwrap();
        for i in 0..1203 {
            std::fs::write(top.path().join(format!("a/{i}")), [0; 100]).unwrap();
        }
        std::os::unix::fs::symlink("a", top.path().join("link")).unwrap();
        assert_eq!(measure_tree(top.path()), "1,204 files, 120 kB");
    }

    #[test]
    fn a_diff_is_text_and_says_what_it_leaves_out() {
        let diff = |old: &[u8], new: &[u8]| diff(old, new, MAX_DIFF_BYTES);
        assert_eq!(diff(b"a\nb\n", b"a\n\x1b[2Jc\n"), "@@ -1,2 +1,2 @@\n a\n-b\n+\\u{1b}[2Jc\n");
        assert!(diff(b"", b"\0").contains("binary"));
        assert!(
            diff(b"", "0123456789\n".repeat(20_000).as_bytes())
                .ends_with("more lines are not shown]\n")
        );
    }

    #[test]
    fn the_folder_on_offer_is_a_project_or_a_programs_own() {
        let session = serde_json::json!({
            "id": "s", "uid": 1, "command": [], "timeout_ms": 1, "started": "",
            "home": "/nowhere/sam", "workspace": "/nowhere/sam/src/shop",
        });
        let session: Session = serde_json::from_value(session).unwrap();
        let offered = |path: &str| {
            let file =
                vaultsudo_common::action::Target { path: path.into(), folder: None, object: None };
            folder(&Action::Delete { file }, &session).map(|folder| folder.display().to_string())
        };
        for (path, expected) in [
            ("/nowhere/sam/src/blog/a/b", Some("/nowhere/sam/src/blog")),
            ("/nowhere/sam/.config/tool/a/b", Some("/nowhere/sam/.config/tool")),
            ("/var/nowhere/a/b", Some("/var/nowhere/a")),
            ("/nowhere/sam/notes.txt", None),
            ("/nowhere/sam/src/notes.txt", None),
            ("/nowhere/sam/src/shop/.mcp.json", None),
            ("/tmp/file", None),
        ] {
            assert_eq!(offered(path).as_deref(), expected, "{path}");
        }
    }
}
