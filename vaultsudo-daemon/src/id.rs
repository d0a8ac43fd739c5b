//! Random names: short ones that people type, and the wardens' tokens.

use vaultsudo_common::random;

/// Crockford's base 32, which leaves out the letters that look like digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";

pub fn request(taken: impl Fn(&str) -> bool) -> String {
    unused::<6>(taken)
}

/// Longer than a request's, so that neither is taken for the other.
pub fn session(taken: impl Fn(&str) -> bool) -> String {
    unused::<8>(taken)
}

pub fn token() -> String {
    hex::encode(random::bytes::<32>())
}

fn unused<const N: usize>(taken: impl Fn(&str) -> bool) -> String {
    loop {
        let letters = random::bytes::<N>().map(|byte| char::from(ALPHABET[usize::from(byte % 32)]));
        let id = String::from_iter(letters);
        if !taken(&id) {
            return id;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_id_is_never_given() {
        assert_eq!(unused::<1>(|id| id != "k"), "k");
    }
}
