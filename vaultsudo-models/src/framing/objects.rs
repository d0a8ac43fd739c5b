//! JSON objects, alone, in an array or on lines. What stands between two is a frame with no payload.

use crate::Fault;

/// How far the object that has begun was searched for its end.
#[derive(Default)]
pub struct Scan {
    at: usize,
    depth: usize,
    is_in_string: bool,
}

impl Scan {
    pub fn length(&mut self, rest: &[u8]) -> Result<Option<usize>, Fault> {
        if !rest.starts_with(b"{") {
            let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b"[],".contains(byte);
            return match rest.iter().take_while(is_between).count() {
                0 => Err("its JSON has something other than objects at the top".into()),
                length => Ok(Some(length)),
            };
        }
        while let Some(byte) = rest.get(self.at) {
            self.at += 1;
            match (byte, self.is_in_string) {
                (b'\\', true) => self.at += 1,
                (b'"', _) => self.is_in_string ^= true,
                (b'{', false) => self.depth += 1,
                (b'}', false) if self.depth == 1 => return Ok(Some(std::mem::take(self).at)),
                (b'}', false) => self.depth -= 1,
                _ => {}
            }
        }
        Ok(None)
    }
}
