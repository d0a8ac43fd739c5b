//! Keeps a flood from burying a real request. The more company a request has, the later it is
//! listed and the sooner it makes room for another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use super::Pending;
use crate::limits;

/// How many requests its session has, how many of those share its rule and kind, and how many of
/// those its folder.
type Company = (usize, usize, usize);

pub enum Room {
    Enough,
    /// This one has to go first.
    Taken(Arc<Pending>),
    /// Says which limit stands in the way.
    None(String),
}

/// Held calls before overdue requests, then the rare before the many, then oldest first.
pub fn order(open: &[Arc<Pending>]) -> Vec<Arc<Pending>> {
    let mut ranked: Vec<_> = open.iter().zip(company(open)).collect();
    ranked.sort_by_key(|&(pending, (session, alike, near))| {
        (pending.waiting() == 0, alike, near, session)
    });
    ranked.into_iter().map(|(pending, _)| pending.clone()).collect()
}

/// `open` is oldest first.
pub fn room(open: &[Arc<Pending>], new: &Arc<Pending>) -> Room {
    let with_new = |keep: &dyn Fn(&Pending) -> bool| -> Vec<_> {
        open.iter().filter(|pending| keep(pending)).chain([new]).cloned().collect()
    };
    let session = with_new(&|pending| Arc::ptr_eq(&pending.live, &new.live));
    let (user, all) = (with_new(&|pending| pending.uid() == new.uid()), with_new(&|_| true));
    let bytes = session.iter().map(|pending| pending.case.size).sum();
    let bounds = [
        (
            &session,
            bytes,
            limits::REQUEST_BYTES_PER_SESSION,
            "bytes of open requests for a session",
        ),
        (&session, session.len(), limits::REQUESTS_PER_SESSION, "open requests for a session"),
        (&user, user.len(), limits::REQUESTS_PER_USER, "open requests for a user"),
        (&all, all.len(), limits::REQUESTS, "open requests"),
    ];
    let Some((rivals, _, limit, what)) = bounds.into_iter().find(|(_, is, limit, _)| is > limit)
    else {
        return Room::Enough;
    };
    let could_fit = new.case.size <= limits::REQUEST_BYTES_PER_SESSION;
    match most_dispensable(rivals).filter(|rival| could_fit && !Arc::ptr_eq(rival, new)) {
        Some(rival) => Room::Taken(rival.clone()),
        None => Room::None(format!("that is over the limit of {limit} {what}")),
    }
}

/// Of those with the most company: the oldest that no call waits on, or else the newest.
fn most_dispensable(rivals: &[Arc<Pending>]) -> Option<&Arc<Pending>> {
    let ranked = rivals.iter().zip(company(rivals)).enumerate();
    let last = ranked.max_by_key(|&(place, (pending, company))| {
        (company, (pending.waiting() == 0).then_some(Reverse(place)), place)
    });
    last.map(|(_, (pending, _))| pending)
}

fn company(requests: &[Arc<Pending>]) -> Vec<Company> {
    let keys = requests.iter().map(|pending| {
        let (session, question) = (&pending.live.dossier.session.id, &pending.case.question);
        (session, (&question.rule.name, question.action.kind().as_str()), &question.folder)
    });
    let sessions = counts(keys.clone().map(|(session, ..)| session));
    let alike = counts(keys.clone().map(|(session, class, _)| (session, class)));
    let near = counts(keys);
    (0..requests.len()).map(|place| (sessions[place], alike[place], near[place])).collect()
}

/// For each key, how often it occurs.
fn counts<K: Eq + Hash>(keys: impl Iterator<Item = K> + Clone) -> Vec<usize> {
    let mut counts = HashMap::<K, usize>::new();
    keys.clone().for_each(|key| *counts.entry(key).or_default() += 1);
    keys.map(|key| counts[&key]).collect()
}
