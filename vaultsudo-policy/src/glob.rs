//! Wildcards within one name or one argument.

/// Matches bytes, so a name need not be UTF-8. Unlike in a shell, `*` matches `/` and a leading dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Glob(Vec<u8>);

impl Glob {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut bytes = text.bytes();
        while let Some(byte) = bytes.next() {
            if byte == b'\\' && !bytes.next().is_some_and(|next| next.is_ascii_punctuation()) {
                return Err("a backslash must be followed by the punctuation it escapes".into());
            }
        }
        // The library would read a leading `!` as "anything but".
        let escape = if text.starts_with('!') { "\\" } else { "" };
        let glob: Vec<u8> = escape.bytes().chain(text.bytes().map(hide_slash)).collect();
        fast_glob::validate(&glob).map_err(|error| format!("in `{text}`, {error}"))?;
        Ok(Self(glob))
    }

    /// The only text that matches, if there is no wildcard.
    pub fn literal(&self) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(self.0.len());
        let mut bytes = self.0.iter().copied();
        while let Some(byte) = bytes.next() {
            match byte {
                b'*' | b'?' | b'[' | b'{' | SLASH => return None,
                b'\\' => text.extend(bytes.next()),
                byte => text.push(byte),
            }
        }
        Some(text)
    }

    /// The wildcards as written, if they hold no slash.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    pub fn to_lowercase(&self) -> Self {
        Self(self.0.to_ascii_lowercase())
    }

    /// For a file name, which holds no slash.
    pub fn matches_name(&self, name: &[u8]) -> bool {
        fast_glob::glob_match(&self.0, name)
    }

    pub fn matches_text(&self, text: &[u8]) -> bool {
        self.matches_name(&text.iter().copied().map(hide_slash).collect::<Vec<_>>())
    }
}

/// The library's wildcards stop at a slash, so it sees this byte instead. Patterns are UTF-8, and
/// so hold neither this byte nor the one below it.
const SLASH: u8 = 0xff;

fn hide_slash(byte: u8) -> u8 {
    match byte {
        b'/' => SLASH,
        SLASH => SLASH - 1,
        byte => byte,
    }
}
