//! Wildcards within one name or one argument.

use smallvec::SmallVec;

/// A name or a word. Most fit inline, and allocation is most of what loading a policy costs.
pub type Text = SmallVec<[u8; 24]>;

/// Matches bytes, so a name need not be UTF-8. Unlike in a shell, `*` matches `/` and a leading dot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(Text);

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
        let glob: Text = escape.bytes().chain(text.bytes().map(hide_slash)).collect();
        fast_glob::validate(&glob).map_err(|error| format!("in `{text}`, {error}"))?;
        Ok(Self(glob))
    }

    /// The only text that matches, if there is no wildcard.
    pub fn literal(&self) -> Option<Text> {
        let (start, is_whole) = self.start();
        (is_whole && !start.contains(&b'/')).then_some(start)
    }

    /// What every match begins with, and whether that is all of it.
    pub fn start(&self) -> (Text, bool) {
        let mut text = Text::new();
        let mut bytes = self.0.iter().map(|&byte| if byte == SLASH { b'/' } else { byte });
        while let Some(byte) = bytes.next() {
            match byte {
                b'*' | b'?' | b'[' | b'{' => return (text, false),
                b'\\' => text.extend(bytes.next()),
                byte => text.push(byte),
            }
        }
        (text, true)
    }

    /// The wildcards as written, if they hold no slash.
    pub fn text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    pub fn to_lowercase(&self) -> Self {
        Self(self.0.iter().map(u8::to_ascii_lowercase).collect())
    }

    /// For a file name, which holds no slash.
    pub fn matches_name(&self, name: &[u8]) -> bool {
        fast_glob::glob_match(&self.0, name)
    }

    pub fn matches_text(&self, text: &[u8]) -> bool {
        self.matches_name(&text.iter().copied().map(hide_slash).collect::<SmallVec<[u8; 128]>>())
    }
}

/// A pattern that is not sound matches nothing.
pub fn name_matches(pattern: &str, name: &[u8]) -> bool {
    Glob::parse(pattern).is_ok_and(|glob| glob.matches_name(name))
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
