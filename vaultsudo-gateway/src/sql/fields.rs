//! Reads the fields of a message, and shows a parameter's value.

/// How much of one value is shown, so that a long one hides no other.
const VALUE_BYTES: usize = 1024;

/// What is left of a message.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// Up to a NUL, which is taken too.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let end = self.0.iter().position(|&byte| byte == 0)?;
        Some(&self.take(end + 1)?[..end])
    }
}

/// In quotes if it is text, or else in hexadecimal.
pub fn literal(value: &[u8]) -> String {
    let (start, rest) = value.split_at(value.len().min(VALUE_BYTES));
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_whitespace());
    let shown = match str::from_utf8(value).ok().filter(is_text) {
        Some(_) => format!("{:?}", String::from_utf8_lossy(start)),
        None => start.iter().fold("0x".into(), |all: String, byte| all + &format!("{byte:02x}")),
    };
    if rest.is_empty() { shown } else { format!("{shown} and {} more bytes", rest.len()) }
}
