//! A server's answer to a push, as it arrives.

use crate::Order;
use crate::packet::FLUSH;

/// How much of it is searched for the report, and how often. A report that is missed only leaves
/// a branch someone else's.
const MAX_BYTES: usize = 1 << 20;
const SEARCHES: usize = 16;

#[derive(Default)]
pub struct Answer {
    bytes: Vec<u8>,
    searches: usize,
}

impl Answer {
    /// The refs that are reported as updated, if this part may end the report.
    pub fn add(&mut self, order: &Order, part: &[u8]) -> Vec<String> {
        if self.bytes.len() >= MAX_BYTES || self.searches == SEARCHES {
            return Vec::new();
        }
        self.bytes.extend_from_slice(part);
        if !self.bytes.ends_with(FLUSH) {
            return Vec::new();
        }
        self.searches += 1;
        order.confirmed(&self.bytes)
    }
}
