//! The outer bounds of what rules allow, for a wall that can only compare the start of a name.

use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::Places;
use vaultsudo_common::{Bytes, Verdict};

use crate::pattern::{Part, Pattern};
use crate::spelling::{Fit, Speller};
use crate::targets::Targets;

/// Each allowed name begins with one of these, a path once it has a slash after it.
#[derive(Debug, Default)]
pub struct Outline {
    pub files: Vec<Bytes>,
    pub sockets: Vec<Bytes>,
    pub abstract_sockets: Vec<Bytes>,
    /// The `never` rules, with only those `run` entries that hold whatever the arguments.
    pub barring: Vec<Rule>,
    /// The folders that those entries name.
    pub program_folders: Vec<PathBuf>,
}

impl Outline {
    /// The rules must have compiled.
    pub fn of(rules: &[Rule], places: &Places) -> Self {
        let mut outline = Self::default();
        let mut speller = Speller::new(places, &|_| None);
        let allowing = rules.iter().filter(|rule| rule.verdict == Verdict::Allow);
        for targets in allowing.filter_map(|rule| Targets::of(rule).ok()) {
            outline.files.extend(targets.write.iter().flat_map(|it| starts(it, &mut speller)));
            outline.sockets.extend(targets.sockets.iter().flat_map(|it| starts(it, &mut speller)));
            let names = targets.abstract_sockets.iter();
            outline.abstract_sockets.extend(names.map(|name| Bytes(name.start().0.to_vec())));
        }
        outline.barring.extend(rules.iter().filter_map(barring));
        let programs = outline.barring.iter().flat_map(|rule| &rule.run);
        for pattern in programs.filter_map(|text| Pattern::parse(text.trim()).ok()) {
            for path in speller.prefixes(&pattern, Fit::Exact) {
                outline.program_folders.extend(path.ancestors().take(2).map(PathBuf::from));
            }
        }
        outline
    }
}

fn starts(pattern: &Pattern, speller: &mut Speller) -> Vec<Bytes> {
    let head = match pattern.rest.first() {
        Some(Part::Glob(glob)) => glob.start().0.to_vec(),
        _ => Vec::new(),
    };
    let start = |folder: PathBuf| [folder.join("").into_os_string().into_vec(), head.clone()];
    speller.prefixes(pattern, Fit::Exact).into_iter().map(|it| Bytes(start(it).concat())).collect()
}

fn barring(rule: &Rule) -> Option<Rule> {
    let is_bare = |entry: &&String| entry.split_whitespace().count() == 1;
    let run: Vec<_> = rule.run.iter().filter(is_bare).cloned().collect();
    (rule.verdict == Verdict::Never && !run.is_empty()).then(|| Rule { run, ..rule.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Source;

    #[test]
    fn an_entry_counts_up_to_its_first_wildcard_and_a_program_only_with_no_words() {
        let text = r#"version = 1
            [[rule]]
            name = "a"
            verdict = "allow"
            write = ["~/a", "~/b.json{,.lock}", "/c/**/d"]
            connect = ["unix:/run/e", "unix:@/f-*"]
            [[rule]]
            name = "b"
            verdict = "never"
            run = ["nmap", "git push", "/opt/x/y"]"#;
        let mut rules =
            crate::load(&[Source { name: "t.toml".into(), bytes: text.into() }]).unwrap();
        rules.retain(|rule| ["a", "b"].contains(&&*rule.name));
        let places = Places {
            home: "/h".into(),
            workspace: None,
            repository: None,
            hidden: Vec::new(),
            protected: Vec::new(),
            socket: "/s".into(),
        };
        let outline = Outline::of(&rules, &places);
        assert_eq!(outline.files, ["/h/a/", "/h/b.json", "/c/"].map(Bytes::from));
        assert_eq!(outline.sockets, [Bytes::from("/run/e/")]);
        assert_eq!(outline.abstract_sockets, [Bytes::from("/f-")]);
        assert_eq!(outline.barring[0].run, ["nmap", "/opt/x/y"]);
        assert!(outline.program_folders.contains(&"/opt/x".into()));
    }
}
