//! README.md and docs/, so that tests run what people copy.

use std::fs;
use std::path::{Path, PathBuf};

pub struct Page {
    /// From the top of the checkout.
    pub path: PathBuf,
    /// The lines outside code blocks, each with its number.
    pub prose: Vec<(usize, String)>,
    pub blocks: Vec<Block>,
}

pub struct Block {
    /// The number of its first line.
    pub line: usize,
    pub language: String,
    pub text: String,
}

pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The pages at the top of the checkout, and those in docs/.
pub fn pages() -> Vec<Page> {
    let files = ["", "docs"].into_iter().flat_map(|folder| {
        let files = fs::read_dir(checkout().join(folder)).unwrap();
        files.map(move |file| Path::new(folder).join(file.unwrap().file_name()))
    });
    let mut paths: Vec<_> = files.filter(|path| path.extension() == Some("md".as_ref())).collect();
    paths.sort();
    paths.iter().map(Page::read).collect()
}

/// The first shell block of that page of docs/ which has `part` in it.
#[track_caller]
pub fn example(page: &str, part: &str) -> String {
    Page::read(format!("docs/{page}.md")).example(part).into()
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self::parse(path, &fs::read_to_string(checkout().join(path)).unwrap())
    }

    pub fn parse(path: &Path, text: &str) -> Self {
        let mut page = Self { path: path.into(), prose: Vec::new(), blocks: Vec::new() };
        let mut lines = (1..).zip(text.lines());
        while let Some((number, line)) = lines.next() {
            let Some(language) = line.trim_start().strip_prefix("```") else {
                page.prose.push((number, line.into()));
                continue;
            };
            // A block in a list is indented.
            let margin = &line[..line.len() - line.trim_start().len()];
            let inside = lines.by_ref().map(|(_, line)| line.strip_prefix(margin).unwrap_or(line));
            let text =
                inside.take_while(|line| *line != "```").flat_map(|line| [line, "\n"]).collect();
            page.blocks.push(Block { line: number + 1, language: language.into(), text });
        }
        page
    }

    /// The first shell block which has `part` in it.
    #[track_caller]
    pub fn example(&self, part: &str) -> &str {
        let mut shell = self.blocks.iter().filter(|block| block.language == "sh");
        let found = shell.find(|block| block.text.contains(part));
        &found.unwrap_or_else(|| panic!("{} has no example of {part:?}", self.path.display())).text
    }

    /// What stands between backticks in the prose, each with its line's number.
    pub fn spans(&self) -> Vec<(usize, String)> {
        let mut spans = Vec::new();
        for paragraph in self.prose.split(|(_, line)| line.is_empty()) {
            let text = paragraph.iter().map(|(_, line)| &line[..]).collect::<Vec<_>>().join("\n");
            let mut number = paragraph.first().map_or(0, |(number, _)| *number);
            for (index, part) in text.split('`').enumerate() {
                if index % 2 == 1 {
                    spans.push((number, part.replace('\n', " ").replace(r"\|", "|")));
                }
                number += part.matches('\n').count();
            }
        }
        spans
    }

    /// As `docs/web.md:12`.
    pub fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.path.display())
    }
}
