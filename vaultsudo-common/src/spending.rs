//! What a session's models took, by model and tool.

use serde::{Deserialize, Serialize};

/// What is kept of a model's name and a tool's.
pub const NAME_BYTES: usize = 128;
/// How many rows one batch tells apart.
const ROWS: usize = 64;
/// Stands for the models of the rows beyond those.
const OTHERS: &str = "*";

/// No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

/// A reply is counted once, with its first call. Its tokens and cost are shared evenly among its calls,
/// so that any sum of rows is a true total.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spent {
    pub model: String,
    /// `None` for replies that call no tool.
    pub tool: Option<String>,
    pub replies: u64,
    /// The replies that could not be read to their end, and were cut there.
    pub withheld: u64,
    pub calls: u64,
    pub blocked: u64,
    pub tokens: Tokens,
    pub cost: Option<Cost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub microdollars: u64,
    /// The date of the price list.
    pub prices: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Spending(pub Vec<Spent>);

impl Spending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `reply` has the totals, and `calls` each tool's name and whether its call was blocked.
    pub fn of_reply(mut reply: Spent, calls: Vec<(String, bool)>) -> Self {
        let mut rows = Self::default();
        let lefts = (1..=calls.len() as u64).rev();
        for ((tool, is_blocked), left) in calls.into_iter().zip(lefts) {
            let mut row = Spent { tool: Some(tool), ..reply.clone() };
            for (share, rest) in row.counts().zip(reply.counts()) {
                *share = rest.div_ceil(left);
                *rest -= *share;
            }
            rows.add(Spent { calls: 1, blocked: is_blocked.into(), ..row });
        }
        if rows.is_empty() {
            rows.add(reply);
        }
        rows
    }

    pub fn add(&mut self, mut row: Spent) {
        for name in row.tool.iter_mut().chain([&mut row.model]) {
            name.truncate(name.floor_char_boundary(NAME_BYTES));
        }
        let is_like = |it: &&mut Spent| {
            (&it.model, &it.tool, it.cost.is_some()) == (&row.model, &row.tool, row.cost.is_some())
        };
        let has_room = self.0.len() < ROWS || row.model == OTHERS && row.tool.is_none();
        match self.0.iter_mut().find(is_like) {
            Some(known) => {
                known
                    .counts()
                    .zip(row.counts())
                    .for_each(|(sum, it)| *sum = sum.saturating_add(*it));
            }
            None if has_room => self.0.push(row),
            None => self.add(row.nameless()),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|row| self.add(row));
    }

    /// Keeps only the totals.
    pub fn shed(&mut self) {
        std::mem::take(&mut self.0).into_iter().for_each(|row| self.add(row.nameless()));
    }

    /// "3 model turn(s) with 1200 token(s) ($0.0042)".
    pub fn summary(&self) -> String {
        let sum = |of: fn(&Spent) -> u64| self.0.iter().map(of).fold(0, u64::saturating_add);
        let cost = sum(|row| row.cost.as_ref().map_or(0, |cost| cost.microdollars)) as f64 / 1e6;
        let cost = match self.0.iter().filter(|row| row.cost.is_some()).count() {
            0 => String::new(),
            all if all == self.0.len() => format!(" (${cost:.4})"),
            _ => format!(" (at least ${cost:.4})"),
        };
        let (replies, tokens) = (sum(|row| row.replies), sum(|row| row.tokens.total()));
        format!("{replies} model turn(s) with {tokens} token(s){cost}")
    }
}

impl Spent {
    fn counts(&mut self) -> impl Iterator<Item = &mut u64> {
        let Self { replies, withheld, calls, blocked, tokens, cost, .. } = self;
        let Tokens { input, output, cache_read, cache_write } = tokens;
        let counts = [replies, withheld, calls, blocked, input, output, cache_read, cache_write];
        counts.into_iter().chain(cost.as_mut().map(|cost| &mut cost.microdollars))
    }

    fn nameless(self) -> Self {
        Self { model: OTHERS.into(), tool: None, ..self }
    }
}

impl Tokens {
    pub fn total(self) -> u64 {
        let Self { input, output, cache_read, cache_write } = self;
        [input, output, cache_read, cache_write].into_iter().fold(0, u64::saturating_add)
    }
}
