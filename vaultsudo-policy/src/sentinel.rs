//! The sentinel's arithmetic: a session's score, its level and its violations. The caller brings the
//! clock. docs/sentinel.md is the manual.

mod restrict;
pub(crate) mod settings;
mod trajectory;

pub use restrict::{RESTRICTED, restrict, restriction};
pub use settings::Settings;
pub use trajectory::Trajectory;
