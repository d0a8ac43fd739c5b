//! A plan's steps as a person thinks of them: what the session did to each path.

use std::collections::HashMap;
use std::path::Path;

use serde::Serialize;
use vaultsudo_common::Bytes;

use super::{Act, Obstacle, Step, Steps};
use crate::fact::{Blob, Kind};
use crate::model::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Added,
    Deleted,
    Modified,
    /// Its mode, owner, time or extended attributes, and not its content.
    Attributes,
    Moved,
}

#[derive(Serialize)]
pub struct Change {
    #[serde(rename = "change")]
    pub effect: Effect,
    pub path: Bytes,
    /// Where it was moved from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Bytes>,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub obstacle: Option<Obstacle>,
    #[serde(skip)]
    pub(crate) old: Source,
}

/// Where the old content is.
pub(crate) enum Source {
    Nothing,
    Blob(Blob),
    Target(Vec<u8>),
    Unknown,
}

pub(super) fn list(model: &Model, steps: &Steps) -> Vec<Change> {
    let chosen = || steps.all.iter().filter(|step| step.is_chosen);
    let mut parked = HashMap::new();
    let mut taken: HashMap<&Path, &Step> = HashMap::new();
    for step in chosen() {
        match step.act {
            Act::Take { parks: true, .. } => parked.insert(step.node, step),
            Act::Take { .. } => taken.insert(&step.path, step),
            _ => None,
        };
    }
    let describe = |effect, step: &Step, partner: Option<&Step>| {
        let node = step.node.and_then(|node| model.node(node));
        let kind = node.map(|it| it.kind).or(step.found.map(|it| it.kind)).unwrap_or(Kind::File);
        let old = match (node.map(|it| &it.past), kind) {
            _ if effect == Effect::Added => Source::Nothing,
            (Some(past), Kind::File) => past.blob.map_or(Source::Unknown, Source::Blob),
            (Some(past), Kind::Symlink) => {
                past.state.as_ref().map_or(Source::Unknown, |it| Source::Target(it.target.clone()))
            }
            _ => Source::Nothing,
        };
        let obstacles = [step.obstacle, partner.and_then(|it| it.obstacle)].into_iter().flatten();
        let obstacle = obstacles.min_by_key(|it| *it == Obstacle::Dependent);
        let path = partner.unwrap_or(step).path.as_path().into();
        let from = (effect == Effect::Moved).then(|| step.path.as_path().into());
        Change { effect, path, from, kind, obstacle, old }
    };
    let mut changes = Vec::new();
    for step in chosen() {
        changes.push(match step.act {
            Act::Take { .. } => continue,
            Act::Fix { content: true } => describe(Effect::Modified, step, None),
            Act::Fix { content: false } => describe(Effect::Attributes, step, None),
            Act::Put { .. } => match parked.remove(&step.node) {
                Some(now) => describe(Effect::Moved, step, Some(now)),
                None => match (!taken.is_empty()).then(|| taken.remove(&*step.path)).flatten() {
                    Some(now) => describe(Effect::Modified, step, Some(now)),
                    None => describe(Effect::Deleted, step, None),
                },
            },
        });
    }
    changes.extend(taken.into_values().map(|step| describe(Effect::Added, step, None)));
    changes.sort_by(|one, other| one.path.cmp(&other.path));
    changes
}
