//! Makes the folders that installed tools would save a login in, so that none appears unguarded.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;

fn table() -> impl Iterator<Item = (&'static str, &'static str)> {
    let lines = include_str!("../../../policy/logins.txt").lines();
    lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' '))
}

pub fn make_folders(home: &Path) {
    if env::var_os("VAULTSUDO_NO_LOGIN_FOLDERS").is_some_and(|value| !value.is_empty()) {
        return;
    }
    // Root with another user's HOME would leave folders that the user cannot write to.
    if !home.metadata().is_ok_and(|home| home.uid() == rustix::process::geteuid().as_raw()) {
        return;
    }
    let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (program, folder) in table() {
        let folder = home.join(folder);
        if !folder.exists() && path.iter().any(|place| place.join(program).is_file()) {
            // Where the user cannot make it, neither can the tool.
            let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_folder_is_a_secret_or_holds_one() {
        let rules = vaultsudo_policy::load(&[]).unwrap();
        for (_, folder) in table() {
            let folder = Path::new("~").join(folder);
            let mut secrets = rules.iter().flat_map(|rule| &rule.read).map(Path::new);
            assert!(secrets.any(|it| it == folder || it.parent() == Some(&folder)), "{folder:?}");
        }
    }
}
