//! The hostile suite: each row of `table/` succeeds bare and fails in a session. See docs/attacks.md.

mod case;
mod docs;
mod sandbox;
mod table;
mod world;
