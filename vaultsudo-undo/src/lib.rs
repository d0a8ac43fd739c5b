//! Keeps what a session changes, and brings it back. docs/undo.md describes the store.
//!
//! The supervisor tells a [`Recorder`] of each change before it performs it. That appends facts to
//! the session's journal, and shelves the content that would be lost. Replayed from a checkpoint,
//! the facts give a model of each name and inode then and now. A [`Plan`] compares the model with
//! the disk, and [`Plan::apply`] makes its changes through a recorder too, so it can be undone.

mod fact;
mod gist;
mod inode;
mod journal;
mod model;
mod patch;
mod plan;
mod recorder;
mod restore;
mod shelf;
mod store;
mod sys;

pub use fact::{Checkpoint, How, Kind, Time};
pub use inode::{Spot, Stat};
pub use model::Tally;
pub use plan::{Change, Effect, Obstacle, Plan, Scope};
pub use recorder::{Call, Recorder};
pub use restore::{Outcome, Problem};
pub use store::{About, Record, Store};

/// For fuzzing: reads any bytes as a git index, and replays them as a journal. Unless `framed`, they
/// are one fact after another with no checksums, which a fuzzer would never find.
pub fn replay(bytes: &[u8], framed: bool, checkpoint: u32) -> Tally {
    gist::staged(bytes);
    let mut model = model::Model::new(checkpoint);
    if framed {
        journal::scan(bytes, |fact| model.apply(fact));
    } else {
        let mut rest = bytes;
        while let Ok((fact, more)) = postcard::take_from_bytes::<fact::Fact>(rest) {
            if fact.is_sound() {
                model.apply(fact);
            }
            rest = more;
        }
    }
    for path in model.ids().filter_map(|node| model.path(node)) {
        assert!(path.is_absolute() && path.iter().all(|name| name != ".."));
    }
    model.tally()
}
