//! The accounts of the scratch machine.

/// Has a group of the same number, and a workspace in `~/project`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub name: &'static str,
    pub uid: u32,
    pub home: &'static str,
}

/// Runs every command, unless a test names someone else.
pub const SAM: User = User { name: "sam", uid: 47001, home: "/home/sam" };
pub const ALEX: User = User { name: "alex", uid: 47002, home: "/home/alex" };
pub const ROOT: User = User { name: "root", uid: 0, home: "/root" };

/// A second group that every user is in.
pub const STAFF: u32 = 47000;

impl User {
    pub fn workspace(self) -> String {
        format!("{}/project", self.home)
    }
}
