//! Arguments as a flat list, which rules can match and a person can read.

use std::borrow::Cow;

use vaultsudo_common::tool::{Field, squash};

use crate::json::quote;
use crate::{Error, Json};

const PATH_BYTES: usize = 1024;
/// Paths repeat their start, so they can take far more than the text that they came from.
const ALL_PATH_BYTES: usize = 16 << 20;
/// What goes to the daemon. Even if every byte needs an escape, that is within its limit.
const FIELDS: usize = 512;
const SENT_PATH_BYTES: usize = 16 << 10;
const SENT_VALUE_BYTES: usize = 64 << 10;

pub struct Leaf<'a> {
    pub path: String,
    /// The last key on its path, [squashed](squash).
    pub key: String,
    pub value: Cow<'a, str>,
    pub is_text: bool,
}

impl Leaf<'_> {
    /// Whether it is an argument by itself, and no part of a list or an object.
    pub fn is_top(&self) -> bool {
        !self.path.contains(['.', '['])
    }

    /// Its first key, squashed.
    pub fn argument(&self) -> String {
        squash(self.path.split(['.', '[']).next().unwrap_or_default())
    }
}

pub fn leaves(arguments: &Json) -> Result<Vec<Leaf<'_>>, Error> {
    let (mut all, mut room) = (Vec::new(), ALL_PATH_BYTES);
    collect(arguments, "", "", &mut all, &mut room)?;
    Ok(all)
}

fn collect<'a>(
    json: &'a Json,
    path: &str,
    key: &str,
    all: &mut Vec<Leaf<'a>>,
    room: &mut usize,
) -> Result<(), Error> {
    *room = room.checked_sub(path.len()).filter(|_| path.len() <= PATH_BYTES).ok_or_else(|| {
        Error(format!("the keys are over the limit of {PATH_BYTES} bytes for a value, or 16 MiB"))
    })?;
    match json {
        Json::List(items) if !items.is_empty() => {
            for (at, item) in items.iter().enumerate() {
                collect(item, &format!("{path}[{at}]"), key, all, room)?;
            }
        }
        Json::Object(members) if !members.is_empty() || path.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (key, value) in members {
                let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
                let shown = if is_plain && !key.is_empty() { key.clone() } else { quote(key) };
                collect(value, &format!("{path}{dot}{shown}"), &squash(key), all, room)?;
            }
        }
        other => {
            let value = other.text().map_or_else(|| other.canonical().into(), Cow::from);
            let is_text = other.text().is_some();
            all.push(Leaf { path: path.into(), key: key.into(), value, is_text });
        }
    }
    Ok(())
}

/// Cuts the longest values first, so that padding in one argument hides no other. Also returns how
/// many leaves are left out.
pub fn fit(leaves: &[Leaf]) -> (Vec<Field>, u32) {
    let mut order: Vec<_> = (0..leaves.len()).collect();
    // Nor does a long list hide the arguments beside it.
    order.sort_by_key(|&at| !leaves[at].is_top());
    let mut paths = 0;
    let fits = |at: &usize| {
        paths += leaves[*at].path.len();
        paths <= SENT_PATH_BYTES
    };
    let mut kept: Vec<_> = order.into_iter().take(FIELDS).take_while(fits).collect();
    kept.sort_unstable();
    let size = |cap: usize| kept.iter().map(|&at| leaves[at].value.len().min(cap)).sum::<usize>();
    let mut cap = SENT_VALUE_BYTES;
    while size(cap) > SENT_VALUE_BYTES {
        cap -= cap / 4;
    }
    let field = |&at: &usize| {
        let Leaf { path, value, is_text, .. } = &leaves[at];
        let (shown, rest) = value.split_at(value.floor_char_boundary(cap));
        Field { path: path.clone(), value: shown.into(), is_text: *is_text, cut: rest.len() as u32 }
    };
    (kept.iter().map(field).collect(), (leaves.len() - kept.len()) as u32)
}

/// All the text that a model or a server would read, keys too.
pub fn prose<'a>(leaves: impl IntoIterator<Item = &'a Leaf<'a>>) -> String {
    let parts = |leaf: &'a Leaf| {
        [leaf.path.as_str(), "\n", if leaf.is_text { &*leaf.value } else { "" }, "\n"]
    };
    leaves.into_iter().flat_map(parts).collect()
}
