//! What one agent needs beyond the built-in rules.

use std::path::{Path, PathBuf};

use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::{Bytes, Verdict};

use crate::Error;
use crate::load::{self, File};
use crate::pattern::{Base, Pattern};

macro_rules! shipped {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../policy/profiles/", $name, ".toml")))),*]
    };
}

const SHIPPED: &[(&str, &str)] = shipped!["aider", "claude", "codex", "gemini", "opencode"];

/// Commands that fetch a package and run it.
const WRAPPERS: [&[&str]; 7] = [
    &["npx"],
    &["bunx"],
    &["uvx"],
    &["npm", "exec"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["pipx", "run"],
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub name: &'static str,
    /// The programs and packages that choose it.
    pub commands: Vec<String>,
    /// Set for the command, over the caller's own values.
    pub env: Vec<(String, String)>,
    /// Put before the command's own arguments, for what no variable can say.
    pub options: Vec<String>,
    pub rules: Vec<Rule>,
}

impl Profile {
    pub fn all() -> impl Iterator<Item = Self> {
        SHIPPED.iter().map(Self::shipped)
    }

    /// `none` names no profile.
    pub fn named(name: &str) -> Result<Option<Self>, Error> {
        let found = SHIPPED.iter().find(|(known, _)| *known == name).map(Self::shipped);
        if found.is_some() || name == "none" {
            return Ok(found);
        }
        let known: Vec<_> = SHIPPED.iter().map(|(known, _)| *known).chain(["none"]).collect();
        Err(Error::new("--profile".into(), load::unknown("profile", name, &known)))
    }

    pub fn for_command(argv: &[Bytes]) -> Option<Self> {
        let (_, name) = program(argv)?;
        // Most commands are no agent, and their start need not wait for the parser.
        let lists = |line: &str| line.starts_with("commands") && line.contains(name);
        let likely = SHIPPED.iter().filter(|(_, text)| text.lines().any(lists));
        likely.map(Self::shipped).find(|profile| profile.commands.iter().any(|it| it == name))
    }

    /// Adds its options, unless the command is another program that only borrows the profile.
    pub fn add_options(&self, argv: &mut Vec<Bytes>) {
        if let Some((at, name)) = program(argv)
            && self.commands.iter().any(|it| it == name)
            // `npm exec` takes the options before a `--` for its own.
            && (at == 0 || argv[0].as_path().file_name().is_none_or(|first| first != "npm"))
        {
            argv.splice(at + 1..at + 1, self.options.iter().map(|word| word.as_str().into()));
        }
    }

    /// The folders in `home` that its `allow` rules mark with a trailing `/`. Only one that exists
    /// at launch can be mounted writable.
    pub fn folders(&self, home: &Path) -> Vec<PathBuf> {
        let allowed = self.rules.iter().filter(|rule| rule.verdict == Verdict::Allow);
        let marked = allowed.flat_map(|rule| &rule.write).filter(|text| text.ends_with('/'));
        marked
            .filter_map(|text| Pattern::parse(text).ok())
            .filter(|pattern| matches!(pattern.base, Base::Home) && pattern.is_literal())
            .map(|pattern| home.join(pattern.prefix))
            .collect()
    }

    fn shipped(&(name, text): &(&'static str, &str)) -> Self {
        Self::parse(name, text).unwrap_or_else(|error| panic!("a shipped profile: {error}"))
    }

    fn parse(name: &'static str, text: &str) -> Result<Self, Error> {
        let path = format!("policy/profiles/{name}.toml");
        let file = File { name: &path, bytes: text.as_bytes() };
        let mut document = file.document()?;
        let mut profile = Self { name, ..Self::default() };
        if let Some(commands) = document.remove("commands") {
            profile.commands = file.list("commands", &commands)?;
        }
        if let Some(options) = document.remove("options") {
            profile.options = file.list("options", &options)?;
        }
        if let Some(env) = document.remove("env") {
            let wrong = || file.at(&env, "`env` must be a table");
            for (key, value) in env.get_ref().as_table().ok_or_else(wrong)? {
                profile.env.push((key.get_ref().to_string(), file.string("env", value)?.into()));
            }
        }
        profile.rules = file.rules(document, Layer::BuiltIn)?;
        Ok(profile)
    }
}

/// The command's file name or, behind a wrapper, the package without its version. Its position
/// comes first.
fn program(argv: &[Bytes]) -> Option<(usize, &str)> {
    let first = argv.first()?.as_path().file_name()?.to_str()?;
    let rest = argv[1..].iter().map_while(|word| str::from_utf8(&word.0).ok());
    let words: Vec<&str> = [first].into_iter().chain(rest).collect();
    let Some(rest) = WRAPPERS.iter().find_map(|wrapper| words.strip_prefix(*wrapper)) else {
        return Some((0, first));
    };
    let at = words.len() - rest.len() + rest.iter().position(|word| !word.starts_with('-'))?;
    let package = words[at];
    let version = package.match_indices(['@', '=']).find(|&(at, _)| at > 0);
    Some((at, version.map_or(package, |(end, _)| &package[..end])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(line: &str) -> Option<&'static str> {
        let argv: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
        Profile::for_command(&argv).map(|profile| profile.name)
    }

    #[test]
    fn the_command_or_its_package_chooses() {
        for line in
            ["claude", "/opt/claude -p x", "npx -y @anthropic-ai/claude-code@2", "pnpm dlx claude"]
        {
            assert_eq!(chosen(line), Some("claude"), "{line}");
        }
        for line in ["", "sh claude", "claud", "npx", "npx @other/claude", "npm install claude"] {
            assert_eq!(chosen(line), None, "{line}");
        }
    }

    #[test]
    fn each_shipped_command_chooses_its_profile() {
        for Profile { name, commands, .. } in Profile::all() {
            commands.iter().for_each(|it| assert_eq!(chosen(&format!("npx {it}")), Some(name)));
        }
    }

    #[test]
    fn options_follow_the_agents_name_and_go_to_no_other_program() {
        let profile = Profile::parse("x", "commands = ['x']\noptions = ['-o']").unwrap();
        let words = |line: &str| line.split(' ').map(Bytes::from).collect::<Vec<_>>();
        for (line, expected) in [
            ("/bin/x run", "/bin/x -o run"),
            ("npx -y x@1 run", "npx -y x@1 -o run"),
            ("npm exec x", "npm exec x"),
            ("bash x", "bash x"),
        ] {
            let mut argv = words(line);
            profile.add_options(&mut argv);
            assert_eq!(argv, words(expected));
        }
    }

    #[test]
    fn an_unknown_name_gets_a_suggestion() {
        assert_eq!(Profile::named("none"), Ok(None));
        assert!(Profile::named("cluade").unwrap_err().to_string().contains("mean `claude`?"));
    }

    #[test]
    fn a_profile_has_variables_and_folders() {
        let text = "env = { A = 'b' }\n[[rule]]\nname = 'x'\nverdict = 'allow'\n\
                    write = ['~/.x/', '~/.x.json', '~/.y*/', '/srv/x/']";
        let profile = Profile::parse("x", text).unwrap();
        assert_eq!(profile.env, [("A".into(), "b".into())]);
        assert_eq!(profile.folders(Path::new("/h")), [Path::new("/h/.x")]);
    }

    #[test]
    fn every_shipped_profile_loads_and_has_names_of_its_own() {
        let built_in = crate::load(&[]).unwrap();
        for profile in Profile::all() {
            assert!(!profile.commands.is_empty(), "{}", profile.name);
            let all = built_in.iter().chain(&profile.rules);
            let names: std::collections::HashSet<_> = all.map(|rule| &rule.name).collect();
            assert_eq!(names.len(), built_in.len() + profile.rules.len(), "{}", profile.name);
        }
    }
}
