//! An approval that reaches further than one call.

use serde::{Deserialize, Serialize};

/// How far an approval reaches. All but `Once` make a grant of the request's `offer`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reach {
    #[default]
    Once,
    /// This many milliseconds, in the request's session.
    For(u64),
    Session,
    /// Every session of this user in this workspace, until revoked.
    Always,
}
