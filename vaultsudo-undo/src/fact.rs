//! What a journal says. Any change to these types is a new version of its format.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// A journal's own number for a file or a folder. It lasts through a delete and a restore.
pub type NodeId = u32;
pub const ROOT: NodeId = 0;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time {
    pub seconds: i64,
    pub nanos: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    File,
    Folder,
    Symlink,
    Fifo,
    Socket,
    Device,
}

/// One inode. Numbers are used again after a delete, so the birth time is part of it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Id {
    pub device: u64,
    pub inode: u64,
    pub born: Time,
}

/// One version of an inode. No call can set the change time back.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub changed: Time,
    pub modified: Time,
    pub size: u64,
    pub mode: u32,
}

/// All of an inode but a file's content.
#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub stamp: Stamp,
    pub accessed: Time,
    pub uid: u32,
    pub gid: u32,
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
    /// Of a symlink.
    pub target: Vec<u8>,
}

/// A file's content on the shelf.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub number: u64,
    pub is_spare: bool,
    /// It is the inode itself, and not a copy.
    pub is_linked: bool,
    /// These two show damage.
    pub size: u64,
    pub modified: Time,
    /// What it takes of the quota.
    pub cost: u64,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub folder: NodeId,
    pub name: Vec<u8>,
}

/// What a call changes of an inode.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum How {
    /// Its own names, or a folder's entries.
    Names,
    Attributes,
    Content,
}

/// How the session left an inode.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Left {
    Untouched,
    /// It may still be changing.
    Open,
    /// It was not looked at, and changed no later than this.
    By(Time),
    At(Stamp),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub number: u32,
    pub time: Time,
    /// The agent may have written this.
    pub label: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Op {
    /// An undo makes a node that is known, and may move it back from the shelf.
    Make {
        node: NodeId,
        kind: Kind,
        is_spare: bool,
        unshelved: Option<Blob>,
    },
    Link {
        node: NodeId,
    },
    Remove,
    Move {
        from: Place,
        exchange: bool,
        time: Time,
    },
}

/// One call that changes a name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    pub op: Op,
    pub place: Place,
    /// What is at `place` now. If a kill leaves the outcome open, this tells it.
    pub found: Option<Id>,
    /// That inode loses its last name.
    pub is_last: bool,
    /// It is linked to the shelf just before the call, which stands only if the call succeeds.
    pub shelved: Option<Blob>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Fact {
    Checkpoint(Checkpoint),
    /// An inode that the session did not make. For a node that is known, its new inode.
    Met {
        node: NodeId,
        id: Id,
        kind: Kind,
        is_spare: bool,
    },
    /// A name was found to lead there, which was not the session's doing.
    Saw {
        place: Place,
        node: Option<NodeId>,
    },
    /// The inode was found changed since the session left it.
    Meddled {
        node: NodeId,
    },
    /// Something that the session made turned out to be rebuildable.
    Spare {
        node: NodeId,
    },
    /// These two come before the first change after each checkpoint.
    Before {
        node: NodeId,
        state: Box<State>,
    },
    Kept {
        node: NodeId,
        blob: Blob,
    },
    Touch {
        node: NodeId,
        how: How,
    },
    Will(Intent),
    /// With the inode that was made.
    Done(Id),
    Failed,
    Left {
        node: NodeId,
        left: Left,
        gist: Option<u32>,
    },
    /// An undo made this version as a replica of that one.
    Replica {
        made: Stamp,
        of: Stamp,
    },
    /// The session or the undo changed nothing after this time.
    Ended(Time),
}

impl Time {
    pub fn now() -> Self {
        Self::since_1970(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
    }

    pub(crate) fn since_1970(elapsed: Duration) -> Self {
        Self { seconds: elapsed.as_secs() as i64, nanos: elapsed.subsec_nanos() }
    }

    pub(crate) fn as_nanos(self) -> u64 {
        (self.seconds as u64).wrapping_mul(1_000_000_000).wrapping_add(self.nanos.into())
    }
}

impl Id {
    /// A device's number can change with a reboot.
    pub fn is(&self, other: &Self) -> bool {
        (self.inode, self.born) == (other.inode, other.born)
    }
}

impl Fact {
    /// A name must be one step down, or a restore could be led anywhere.
    pub fn is_sound(&self) -> bool {
        let is_step = |Place { name, .. }: &Place| {
            !matches!(&name[..], b"" | b"." | b"..") && !name.iter().any(|it| b"/\0".contains(it))
        };
        match self {
            Self::Will(Intent { op: Op::Move { from, .. }, place, .. }) => {
                is_step(from) && is_step(place)
            }
            Self::Saw { place, .. } | Self::Will(Intent { place, .. }) => is_step(place),
            _ => true,
        }
    }
}
