//! People make a guarded name a symlink, as from `.git/hooks/pre-commit` to a script in the
//! project. Policy follows the symlinks in a path that is spelled out, so this spells them out.

use std::fs;
use std::path::Path;

use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_policy::{escape, name_matches};

/// How many entries of one guarded folder are looked at.
const MAX_ENTRIES: usize = 1000;

/// Covers the guarded names at the top of the workspace and of the home folder, and the entries of
/// those that are folders.
pub fn spell_out(rules: &mut [Rule], places: &Places) {
    let workspace = places.workspace.as_ref().map(|path| ("{workspace}", path.as_path()));
    let bases: Vec<_> = workspace.into_iter().chain([("~", places.home.as_path())]).collect();
    for rule in rules.iter_mut().filter(|rule| rule.guard.is_some()) {
        let mut more = Vec::new();
        for (start, rest) in rule.write.iter().filter_map(|pattern| pattern.split_once('/')) {
            for (name, base) in bases.iter().filter(|(name, _)| ["**", name].contains(&start)) {
                more.extend(linked(base, rest).iter().map(|rest| format!("{name}/{rest}")));
            }
        }

        rule.write.append(&mut more);
    }
}

/// The spellings of `pattern` beneath `base` that have a symlink in their literal part.
fn linked(base: &Path, pattern: &str) -> Vec<String> {
    let parts: Vec<_> = pattern.split('/').collect();
    let literal = parts.iter().take_while(|part| escape(part) == **part).count();
    let (mut path, mut found) = (base.to_owned(), Vec::new());
    for part in &parts[..literal] {
        path.push(part);
        match path.symlink_metadata() {
            Ok(file) if file.is_symlink() && found.is_empty() => found.push(pattern.into()),
            Ok(_) => {}
            Err(_) => return found,
        }
    }
    let wanted = match parts[literal..] {
        [] => "*",
        [last] => last,
        _ => return found,
    };
    let entries = fs::read_dir(&path).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let names = links.filter_map(|link| link.file_name().into_string().ok());
    // A pattern cannot end in a space.
    let names = names.filter(|name| name_matches(wanted, name.as_bytes()) && name.trim() == name);
    found.extend(names.map(|name| [&parts[..literal], &[&escape(&name)]].concat().join("/")));
    found
}
