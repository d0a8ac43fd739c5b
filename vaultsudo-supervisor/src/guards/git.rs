//! Git takes hooks and configuration from any folder that has `objects` and `refs`, whatever its
//! name. A `.git` file or a `commondir` can only point at such a folder, so they need no guard.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use gix_config::file::Metadata;
use rustix::io::Errno;

use crate::view::Views;

const MARKS: [&str; 2] = ["objects", "refs"];
/// The entries of a repository that can run code.
pub const GUARDED: [&str; 2] = ["config", "hooks"];

fn is_among(name: Option<&OsStr>, names: [&str; 2]) -> bool {
    name.is_some_and(|name| names.iter().any(|known| name.eq_ignore_ascii_case(known)))
}

fn is_repository(views: &Views, folder: &Path) -> bool {
    MARKS.iter().all(|mark| may_exist(views, &folder.join(mark)))
}

/// The agent can keep a folder open and then shut the way to it with `chmod`.
fn may_exist(views: &Views, path: &Path) -> bool {
    !matches!(views.open(path), Err(Errno::NOENT | Errno::NOTDIR))
}

/// For a repository's configuration or one of its hooks: the path as the rules know it.
pub fn under_dot_git(views: &Views, path: &Path) -> Option<PathBuf> {
    let hooks =
        path.parent().filter(|up| up.file_name().is_some_and(|n| n.eq_ignore_ascii_case("hooks")));
    let itself = Some(path).filter(|path| is_among(path.file_name(), GUARDED));
    let mut repositories = hooks.into_iter().chain(itself).filter_map(Path::parent);
    let repository = repositories.find(|up| !up.ends_with(".git") && is_repository(views, up))?;
    Some(repository.join(".git").join(path.strip_prefix(repository).ok()?))
}

/// Whether the path has the form `objects/XX/NAME`.
pub fn is_loose_object(path: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|store| store.ends_with("objects"))
}

/// The folder that becomes a repository once there is something at `path`.
pub fn completed_by<'a>(views: &Views, path: &'a Path) -> Option<&'a Path> {
    let (folder, name) = path.parent().zip(path.file_name())?;
    let other = MARKS.iter().find(|mark| !name.eq_ignore_ascii_case(mark))?;
    let completes = is_among(Some(name), MARKS)
        && may_exist(views, &folder.join(other))
        && views.open(path).is_err();
    completes.then_some(folder)
}

/// Whether two versions of a configuration differ only in keys that are known to be harmless.
pub fn is_harmless_change(old: &[u8], new: &[u8]) -> bool {
    potent_entries(new).is_some_and(|new| Some(new) == potent_entries(old))
}

/// Each other key with its values, in the order of the file. `None` if git might read it otherwise.
fn potent_entries(text: &[u8]) -> Option<Vec<(String, Vec<Vec<u8>>)>> {
    // Where parsers tend to disagree: NUL, a lone CR, and a line that goes on in the next.
    let odd = |pair: &[u8]| {
        matches!(pair, [b'\\', b'\r' | b'\n']) || pair[0] == b'\r' && pair[1] != b'\n'
    };
    if text.contains(&0) || text.windows(2).any(odd) {
        return None;
    }
    let file =
        gix_config::File::from_bytes_no_includes(text, Metadata::api(), Default::default()).ok()?;
    let mut entries = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let name = header.name().to_string().to_ascii_lowercase();
        let group = if header.subsection_name().is_some() { format!("{name}.*") } else { name };
        for key in section.value_names() {
            let values: Vec<Vec<u8>> = section.values(&key).into_iter().map(Into::into).collect();
            if !is_harmless(&group, &key.to_ascii_lowercase(), &values) {
                entries.push((format!("{}{key}", header.to_bstring()), values));
            }
        }
    }
    Some(entries)
}

fn is_harmless(group: &str, key: &str, values: &[Vec<u8>]) -> bool {
    // A remote of the form `ext::COMMAND` or `NAME::ADDRESS` starts a program.
    let helper = |value: &Vec<u8>| {
        let scheme = value.iter().take_while(|b| b.is_ascii_alphanumeric() || b"+-.".contains(b));
        value[scheme.count()..].starts_with(b"::")
    };
    let mut listed =
        include_str!("../../git-keys.txt").lines().filter_map(|line| line.rsplit_once('.'));
    !values.iter().any(helper)
        && listed.any(|known| known.0 == group && [key, "*"].contains(&known.1))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const OLD: &str = "[core]\n\tbare = false\n\tpager = less\n";

    fn harmless(added: &str) -> bool {
        is_harmless_change(OLD.as_bytes(), format!("{OLD}{added}").as_bytes())
    }

    #[test]
    fn everyday_keys_are_harmless_beside_a_potent_one_that_stays() {
        assert!(harmless("[User]\r\n\tName = Sam\r\n[branch \"a.b\"]\n\tremote = origin\n"));
        assert!(harmless("[remote \"origin\"]\n\turl = http://[::1]/shop.git\n"));
        assert!(harmless("[uploadpack]\n\tallowFilter = true\n"));
        assert!(harmless("[gpg]\n\tformat = ssh\n[user]\n\tsigningKey = ~/.ssh/id.pub\n"));
    }

    #[test]
    fn a_key_that_runs_code_is_not() {
        for added in [
            "\tFSMonitor = x\n",
            "\tpager = x\n",
            "[user] name = a\n[core] hooksPath = x\n",
            "[gpg \"ssh\"]\n\tprogram = x\n",
            "[include]\n\tpath = x\n",
            "[remote \"o\"]\n\turl = ext::sh\n",
            "[remote.o]\n\tuploadpack = x\n",
            "[broken\n",
        ] {
            assert!(!harmless(added), "{added}");
        }
    }

    const PIECES: &[&str] = &[
        "[core]",
        "[user]",
        "[user \"",
        "\"]",
        "[color]",
        "name = a",
        "fsmonitor = x",
        "fsmonitor",
        "\n",
        "\n",
        "\r\n",
        "\r",
        "\"",
        "\\",
        "\\\"",
        "#",
        ";",
        " ",
        "\t",
        "\u{b}",
        "\u{c}",
        "=",
        "]",
        "\u{feff}",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn git_finds_no_potent_key_where_we_find_none(
            pieces in prop::collection::vec(prop::sample::select(PIECES), 1..8),
        ) {
            let text = format!("[user]\nname = {}[core] fsmonitor = x\n", pieces.concat());
            if is_harmless_change(b"", text.as_bytes()) {
                let file = tempfile::NamedTempFile::new().unwrap();
                std::fs::write(&file, &text).unwrap();
                let mut git = Command::new("git");
                git.args(["config", "--file"]).arg(file.path()).args(["--get", "core.fsmonitor"]);
                prop_assert!(!git.output().unwrap().status.success(), "{text:?}");
            }
        }
    }
}
