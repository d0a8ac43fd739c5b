//! The programs whose arguments are understood, and how one is recognised in an `execve`.

use std::sync::OnceLock;

use vaultsudo_common::Bytes;

use super::grammar::Grammar;

pub(super) struct Tool {
    pub name: &'static str,
    /// Its other file names, the ends of its scripts' paths, and its Python module. A word after
    /// a space is a verb that the name implies.
    others: &'static [&'static str],
    text: &'static str,
    /// Parsed when the tool first runs, so that a session's start pays for none.
    grammar: OnceLock<Grammar>,
}

macro_rules! tools {
    ($($name:literal $file:literal $others:expr;)*) => {
        pub(super) static TOOLS: [Tool; [$($name),*].len()] = [$(Tool {
            name: $name,
            others: &$others,
            text: include_str!(concat!("../../../policy/commands/", $file, ".toml")),
            grammar: OnceLock::new(),
        }),*];
    };
}

tools! {
    "git" "git" ["git-push push", "git-send-pack send-pack", "git-http-push http-push"];
    "gh" "gh" [];
    "glab" "glab" [];
    "aws" "aws" ["awscli"];
    "gcloud" "gcloud" ["lib/gcloud.py"];
    "az" "az" ["azure.cli"];
    "vercel" "vercel" ["vc", "vercel/dist/vc.js", "vercel/dist/index.js"];
    "netlify" "netlify" ["ntl", "netlify-cli/bin/run.js"];
    "fly" "fly" ["flyctl"];
    "heroku" "heroku" ["heroku/bin/run", "heroku/bin/run.js"];
    "wrangler" "wrangler" ["bin/wrangler.js", "wrangler-dist/cli.js"];
    "firebase" "firebase" ["lib/bin/firebase.js"];
    "supabase" "supabase" [];
    "railway" "railway" ["bin/railway.js"];
    "doctl" "doctl" [];
    "terraform" "terraform" [];
    "tofu" "terraform" [];
    "pulumi" "pulumi" [];
    "kubectl" "kubectl" [];
    "helm" "helm" [];
    "docker" "docker" ["docker-compose compose", "docker-buildx buildx"];
    "podman" "docker" ["podman-remote", "podman-compose compose"];
    "psql" "psql" [];
    "dropdb" "dropdb" [];
    "dropuser" "dropdb" [];
    "mysql" "mysql" ["mariadb"];
    "redis-cli" "redis-cli" ["valkey-cli"];
    "mongosh" "mongosh" ["mongo", "bin/mongosh.js"];
    "npm" "npm" ["npm-cli.js", "corepack/dist/npm.js"];
    "pnpm" "pnpm" ["pnpm.cjs", "pnpm.mjs", "dist/pnpm.js"];
    "yarn" "yarn" ["yarnpkg", "yarn.js", "yarn.cjs", "yarn/lib/cli.js"];
    "cargo" "cargo" [];
    "twine" "twine" [];
    "uv" "uv" [];
    "poetry" "poetry" [];
    "gem" "gem" [];
}

/// Each interpreter, less any version, with its flags that take the next argument.
const INTERPRETERS: [(&str, &[&str]); 5] = [
    ("node", NODE),
    ("nodejs", NODE),
    ("bun", NODE),
    ("python", &["-W", "-X", "--check-hash-based-pycs"]),
    ("ruby", &["-I", "-r", "-C", "-E"]),
];
const NODE: &[&str] =
    &["-r", "--require", "--import", "--loader", "-C", "--conditions", "--env-file", "--title"];

impl Tool {
    pub fn grammar(&self) -> &Grammar {
        self.grammar.get_or_init(|| {
            let broken = |error| panic!("the built-in grammar of {}: {error}", self.name);
            toml::from_str(self.text).unwrap_or_else(broken)
        })
    }
}

/// A tool, by one of its names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Named {
    /// Its place in [`TOOLS`].
    pub index: usize,
    pub verb: Option<&'static str>,
}

impl Named {
    /// The tool at this path.
    pub fn at(path: &[u8]) -> Option<Self> {
        let wanted = file_name(path);
        Self::by_file_name(wanted).find(|(_, name)| ends_with(path, name)).map(|(named, _)| named)
    }

    /// The tools that a file of this name may be, each with the end that its path must have.
    pub fn by_file_name(wanted: &[u8]) -> impl Iterator<Item = (Self, &'static str)> {
        static NAMES: OnceLock<Vec<(&[u8], Named, &str)>> = OnceLock::new();
        let of_tool = |(index, tool): (usize, &'static Tool)| {
            [&tool.name].into_iter().chain(tool.others).map(move |&name| {
                let (name, verb) = name.split_once(' ').map_or((name, None), |(a, b)| (a, Some(b)));
                (file_name(name.as_bytes()), Self { index, verb }, name)
            })
        };
        let names = NAMES.get_or_init(|| TOOLS.iter().enumerate().flat_map(of_tool).collect());
        let found = names.iter().filter(|(name, ..)| name.eq_ignore_ascii_case(wanted));
        found.map(|&(_, named, end)| (named, end))
    }

    pub fn tool(self) -> &'static Tool {
        &TOOLS[self.index]
    }
}

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

fn ends_with(path: &[u8], end: &str) -> bool {
    let mut parts = path.rsplit(|&byte| byte == b'/');
    end.rsplit('/')
        .all(|end| parts.next().is_some_and(|it| it.eq_ignore_ascii_case(end.as_bytes())))
}

/// The flags that take a value, if `name` is an interpreter's.
pub(super) fn interpreter(name: &[u8]) -> Option<&'static [&'static str]> {
    let version = name.iter().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).count();
    let name = &name[..name.len() - version];
    INTERPRETERS.iter().find(|(known, _)| known.as_bytes() == name).map(|&(_, flags)| flags)
}

/// The tool that a program of this name starts, and the arguments that the tool receives.
pub(super) fn recognise<'a>(path: &[u8], argv: &'a [Bytes]) -> Option<(Named, &'a [Bytes])> {
    let mut rest = argv.get(1..).unwrap_or_default();
    let Some(takes_value) = interpreter(file_name(path)) else {
        return Some((Named::at(path)?, rest));
    };
    loop {
        let (Bytes(word), after) = rest.split_first()?;
        rest = after;
        let script = match word.as_slice() {
            word if takes_value.iter().any(|flag| flag.as_bytes() == word) => {
                rest = rest.get(1..)?;
                continue;
            }
            // What follows is code, or a script in package.json, and not a file.
            b"-c" | b"-e" | b"-p" | b"--eval" | b"--print" | b"--run" => return None,
            // `-mtwine`. After `-m` or `-Im`, the module is the next word.
            [b'-', b'm', module @ ..] if !module.is_empty() => module,
            [b'-', ..] => continue,
            script => script,
        };
        return Some((Named::at(script)?, rest));
    }
}
