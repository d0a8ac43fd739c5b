//! Finds the tool calls and token counts in a model's reply, with no I/O of its own. docs/models.md is
//! the manual.
//!
//! A [`Reply`] takes the server's bytes. [`framing`] cuts them into frames, and a dialect notes the
//! calls in each. Frames wait while a call has no verdict, and are rewritten only if one is blocked.

#![forbid(unsafe_code)]

mod calls;
mod dialects;
pub mod framing;
pub mod json;
mod prices;
mod reply;
mod results;
mod usage;

pub use calls::{Call, MAX_CALLS};
pub use reply::{HELD_BYTES, Reply, Step};
pub use results::{Outcome, results};
pub use usage::Usage;

/// Why a reply or a call cannot be judged. It never quotes either.
pub type Fault = String;
