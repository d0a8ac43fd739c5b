//! The profile of a launch: which one, its folders and its variables.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Result;
use vaultsudo_common::Bytes;
use vaultsudo_policy::Profile;

pub fn choose(named: Option<&str>, argv: &[Bytes]) -> Result<Option<Profile>> {
    Ok(named.map_or_else(|| Ok(Profile::for_command(argv)), Profile::named)?)
}

/// A folder that cannot be made is left for the agent to meet, as it would without VaultSudo.
pub fn make_folders(profile: &Profile, home: &Path) {
    for folder in profile.folders(home) {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    }
}

pub fn environment(profile: Option<&Profile>) -> Vec<(Bytes, Bytes)> {
    let set = profile.map_or(&[][..], |profile| &profile.env);
    let kept = env::vars_os().filter(|(name, _)| set.iter().all(|(ours, _)| name != ours.as_str()));
    let set = set.iter().filter(|(_, value)| !value.is_empty());
    let set = set.map(|(name, value)| (name.as_str().into(), value.as_str().into()));
    kept.map(|(name, value)| (name.into(), value.into())).chain(set).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profiles_variable_replaces_the_callers() {
        let profile = Profile { env: vec![("PATH".into(), "/x".into())], ..Profile::default() };
        let mut env = environment(Some(&profile));
        assert_eq!(env.len(), env::vars_os().count());
        env.retain(|(name, _)| name.0 == b"PATH");
        assert_eq!(env, [("PATH".into(), "/x".into())]);
    }

    #[test]
    fn an_empty_one_removes_it() {
        let profile = Profile { env: vec![("PATH".into(), String::new())], ..Profile::default() };
        assert_eq!(environment(Some(&profile)).len(), env::vars_os().count() - 1);
    }
}
