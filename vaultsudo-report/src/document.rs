//! What a report says, apart from how either format shows it.

use vaultsudo_common::sentinel::Milli;
use vaultsudo_common::text::printable;

/// What is kept of a name, such as a rule's or a model's.
pub const NAME_BYTES: usize = 160;

pub struct Document {
    pub title: String,
    pub facts: Vec<(&'static str, Cell)>,
    /// The chain's status first.
    pub notices: Vec<Notice>,
    pub figures: Vec<(&'static str, Cell)>,
    pub outcomes: Vec<(&'static str, Tone, u64)>,
    pub tables: Vec<Table>,
}

pub struct Notice {
    /// For scripts.
    pub name: &'static str,
    pub tone: Tone,
    pub title: &'static str,
    pub lines: Vec<String>,
}

pub struct Table {
    pub title: &'static str,
    pub columns: &'static [(&'static str, Place)],
    pub rows: Vec<Vec<Cell>>,
    /// What it leaves out.
    pub note: Option<String>,
}

/// Where a column goes on a page. A sheet has them all, side by side.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// So many points wide.
    Left(f32),
    Right(f32),
    /// As wide as the others leave room for.
    Wide,
    /// In small print under the wide one.
    Beneath,
    Nowhere,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Good,
    Calm,
    Wait,
    Bad,
    Plain,
}

/// Its text is safe to print.
pub enum Cell {
    Text(String),
    /// The agent's words, which a page sets in a font of their own.
    Quoted(String),
    Word(&'static str, Tone),
    /// A record's or a user's, which is no amount.
    Number(u64),
    Count(u64),
    Score(Milli),
    Microdollars(u64),
    /// RFC 3339, in UTC.
    Time(String),
}

impl Cell {
    pub fn text(name: &str) -> Self {
        Self::Text(cut(name, NAME_BYTES))
    }

    pub fn blank() -> Self {
        Self::Text(String::new())
    }

    /// For a program, with nothing rounded.
    pub fn exact(&self) -> String {
        match self {
            Self::Text(text) | Self::Quoted(text) | Self::Time(text) => text.clone(),
            Self::Word(word, _) => (*word).into(),
            Self::Number(number) | Self::Count(number) => number.to_string(),
            Self::Score(score) => score.to_string(),
            Self::Microdollars(all) => format!("{}.{:06}", all / 1_000_000, all % 1_000_000),
        }
    }

    /// For a person.
    pub fn shown(&self) -> String {
        match self {
            Self::Word(word, _) => word.replace('_', " "),
            Self::Count(count) => grouped(*count),
            Self::Score(score) => format!("{score:.2}"),
            Self::Microdollars(all @ 1..1_000_000) => format!("${:.4}", *all as f64 / 1e6),
            Self::Microdollars(all) => {
                let cents = all.saturating_add(5000) / 10_000;
                format!("${}.{:02}", grouped(cents / 100), cents % 100)
            }
            Self::Time(time) => time.split('.').next().unwrap_or(time).replace('T', " "),
            _ => self.exact(),
        }
    }
}

/// "1,204".
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// Safe to print. A text over `bytes` keeps both ends, since padding could hide either.
pub fn cut(text: &str, bytes: usize) -> String {
    let text = printable(text);
    if text.len() <= bytes {
        return text;
    }
    let head = text.floor_char_boundary(bytes * 2 / 3);
    let tail = text.ceil_char_boundary(text.len() - bytes / 3);
    format!("{} [… {} bytes left out …] {}", &text[..head], tail - head, &text[tail..])
}
