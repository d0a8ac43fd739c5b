//! Three of the fonts that every PDF reader has, so that none need be embedded.

#[derive(Clone, Copy)]
pub enum Font {
    Plain,
    Bold,
    Mono,
}

/// The widths of ASCII from the space on, in thousandths of the size.
#[rustfmt::skip]
const PLAIN: [u16; 95] = [
    278, 278, 355, 556, 556, 889, 667, 191, 333, 333, 389, 584, 278, 333, 278, 278,
    556, 556, 556, 556, 556, 556, 556, 556, 556, 556, 278, 278, 584, 584, 584, 556,
    1015, 667, 667, 722, 722, 667, 611, 778, 722, 278, 500, 667, 556, 833, 722, 778,
    667, 778, 722, 667, 611, 722, 667, 944, 667, 667, 611, 278, 278, 278, 469, 556,
    333, 556, 556, 500, 556, 556, 278, 556, 556, 222, 222, 500, 222, 833, 556, 556,
    556, 556, 333, 500, 278, 556, 500, 722, 500, 500, 500, 334, 260, 334, 584,
];
#[rustfmt::skip]
const BOLD: [u16; 95] = [
    278, 333, 474, 556, 556, 889, 722, 238, 333, 333, 389, 584, 278, 333, 278, 278,
    556, 556, 556, 556, 556, 556, 556, 556, 556, 556, 333, 333, 584, 584, 584, 611,
    975, 722, 722, 722, 722, 667, 611, 778, 722, 278, 556, 722, 611, 833, 722, 778,
    667, 778, 722, 667, 611, 722, 667, 944, 667, 667, 611, 333, 278, 333, 584, 556,
    333, 556, 611, 556, 611, 556, 333, 611, 611, 278, 278, 556, 278, 889, 611, 611,
    611, 611, 389, 556, 333, 611, 556, 778, 556, 556, 500, 389, 280, 389, 584,
];
const MONO: u16 = 600;
/// No letter beyond ASCII is wider.
const WIDEST: u16 = 1000;

/// In WinAnsiEncoding. A character that it lacks is spelled out, as `\u{65e5}`.
pub fn encode(text: &str) -> Vec<u8> {
    text.chars().flat_map(glyphs).collect()
}

fn glyphs(c: char) -> impl Iterator<Item = u8> {
    let own = match c {
        // The soft hyphen would be drawn as a hyphen.
        ' '..='~' | '¡'..='¬' | '®'..='ÿ' => Some(c as u8),
        '…' => Some(0x85),
        _ => None,
    };
    let spelled = own.is_none().then(|| c.escape_unicode().map(|c| c as u8));
    own.into_iter().chain(spelled.into_iter().flatten())
}

impl Font {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Bold, Self::Mono];

    pub fn name(self) -> &'static [u8] {
        match self {
            Self::Plain => b"Helvetica",
            Self::Bold => b"Helvetica-Bold",
            Self::Mono => b"Courier",
        }
    }

    /// In multiples of the size.
    pub fn width(self, text: &str) -> f32 {
        text.chars().map(|c| self.advance(c)).sum()
    }

    fn advance(self, c: char) -> f32 {
        let width = |glyph: u8| match self {
            Self::Plain => *PLAIN.get(usize::from(glyph - b' ')).unwrap_or(&WIDEST),
            Self::Bold => *BOLD.get(usize::from(glyph - b' ')).unwrap_or(&WIDEST),
            Self::Mono => MONO,
        };
        f32::from(glyphs(c).map(width).sum::<u16>()) / 1000.0
    }

    /// Lines that fit in `room` times the size, and together are all of `text`.
    pub fn wrap(self, mut text: &str, room: f32) -> Vec<&str> {
        let mut lines = Vec::new();
        while !text.is_empty() {
            let mut used = 0.0;
            let overflow = text.char_indices().find(|&(at, c)| {
                used += self.advance(c);
                at > 0 && used > room
            });
            let end = overflow.map_or(text.len(), |(end, _)| {
                let gap = text[..end].rfind([' ', '/']).filter(|at| *at >= end / 3);
                gap.map_or(end, |at| at + 1)
            });
            lines.push(&text[..end]);
            text = &text[end..];
        }
        lines
    }
}
