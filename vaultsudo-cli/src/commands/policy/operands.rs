//! What the plain file commands do to their operands, for `policy explain`. A session does not
//! rely on this: there the calls themselves are judged.

use std::path::{Path, PathBuf};

use vaultsudo_common::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    /// Through a symlink at the end.
    Write,
    /// A new entry of its folder.
    Place,
    Delete,
    DeleteTree,
    Move,
}

/// Each command, with the options that take the next word as their value.
const COMMANDS: [(&str, &[&str]); 15] = [
    ("cat", &[]),
    ("chgrp", &[]),
    ("chmod", &[]),
    ("chown", &[]),
    ("cp", &["-S", "--suffix", "-t", "--target-directory"]),
    ("head", &["-n", "-c"]),
    ("ln", &["-S", "--suffix", "-t", "--target-directory"]),
    ("mkdir", &["-m", "--mode"]),
    ("mv", &["-S", "--suffix", "-t", "--target-directory"]),
    ("rm", &[]),
    ("rmdir", &[]),
    ("tee", &[]),
    ("touch", &["-d", "--date", "-r", "--reference", "-t"]),
    ("truncate", &["-s", "--size", "-r", "--reference"]),
    ("unlink", &[]),
];

#[derive(Default)]
struct Line {
    options: Vec<String>,
    operands: Vec<PathBuf>,
    /// The value of `-t`.
    folder: Option<PathBuf>,
}

impl Line {
    fn parse(words: &[Bytes], valued: &[&str]) -> Self {
        let (mut line, mut words) = (Self::default(), words.iter());
        while let Some(word) = words.next() {
            if word.0 == b"--" {
                line.operands.extend(words.by_ref().map(|word| word.as_path().into()));
            } else if let Some(folder) = word.0.strip_prefix(b"--target-directory=") {
                line.folder = Some(Bytes::from(folder).as_path().into());
            } else if let [b'-', _, ..] = word.0[..] {
                let option = word.to_string();
                let value = valued.contains(&option.as_str()).then(|| words.next()).flatten();
                if ["-t", "--target-directory"].contains(&option.as_str()) {
                    line.folder = value.map(|folder| folder.as_path().into());
                }
                line.options.push(option);
            } else {
                line.operands.push(word.as_path().into());
            }
        }
        line
    }

    fn has(&self, letters: &[char], long: &str) -> bool {
        self.options.iter().any(|option| match option.strip_prefix("--") {
            Some(given) => long.starts_with(given),
            None => option.contains(letters),
        })
    }

    /// Each source with the name that it gets.
    fn transfers(mut self, is_folder: impl Fn(&Path) -> bool) -> Vec<(PathBuf, PathBuf)> {
        let as_file = self.has(&['T'], "no-target-directory");
        let last = || self.operands.pop().filter(|_| !self.operands.is_empty());
        let Some(to) = self.folder.take().or_else(last) else { return Vec::new() };
        let name = |from: &PathBuf| match from.file_name() {
            Some(name) if !as_file && is_folder(&to) => to.join(name),
            _ => to.clone(),
        };
        self.operands.iter().map(|from| (from.clone(), name(from))).collect()
    }
}

/// Paths are as they were typed.
pub fn uses(argv: &[Bytes], is_folder: impl Fn(&Path) -> bool) -> Vec<(Use, PathBuf)> {
    let name = argv.first().and_then(|program| program.as_path().file_name()?.to_str());
    let Some(&(name, valued)) = COMMANDS.iter().find(|it| Some(it.0) == name) else {
        return Vec::new();
    };
    let line = Line::parse(&argv[1..], valued);
    let each = |how, line: Line| line.operands.into_iter().map(|path| (how, path)).collect();
    let pairs = |source: Option<Use>, target, line: Line| {
        let pair = |(from, to)| source.map(|how| (how, from)).into_iter().chain([(target, to)]);
        line.transfers(&is_folder).into_iter().flat_map(pair).collect()
    };
    match name {
        "cat" | "head" => each(Use::Read, line),
        "rm" if line.has(&['r', 'R'], "recursive") => each(Use::DeleteTree, line),
        "rm" | "rmdir" | "unlink" => each(Use::Delete, line),
        "mkdir" => each(Use::Place, line),
        "cp" => pairs(Some(Use::Read), Use::Write, line),
        "mv" => pairs(Some(Use::Move), Use::Place, line),
        "ln" if line.has(&['s'], "symbolic") => pairs(None, Use::Place, line),
        "ln" => pairs(Some(Use::Write), Use::Place, line),
        "chmod" | "chown" | "chgrp" => {
            // The first operand is the mode or owner, unless that looked like an option: `chmod -x`.
            let skip = usize::from(line.operands.len() > 1);
            line.operands.into_iter().skip(skip).map(|path| (Use::Write, path)).collect()
        }
        _ => each(Use::Write, line),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_told_from_operands_and_sources_from_targets() {
        for (line, expected) in [
            ("/bin/rm a -fR -- -b", "DeleteTree a, DeleteTree -b"),
            ("rm --force a", "Delete a"),
            ("touch -d today a", "Write a"),
            ("cp x/a b dir", "Read x/a, Write dir/a, Read b, Write dir/b"),
            ("mv -t dir a", "Move a, Place dir/a"),
            ("mv -T a dir", "Move a, Place dir"),
            ("ln -sf /etc/passwd b", "Place b"),
            ("chmod 600 a", "Write a"),
            ("chmod -x a", "Write a"),
            ("cp a", ""),
            ("grep -r a", ""),
        ] {
            let argv: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
            let found = uses(&argv, |path| path == "dir").into_iter();
            let found: Vec<_> =
                found.map(|(how, at)| format!("{how:?} {}", at.display())).collect();
            assert_eq!(found.join(", "), expected, "{line}");
        }
    }
}
