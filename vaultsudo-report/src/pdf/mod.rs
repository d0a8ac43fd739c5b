//! A report as PDF: the headlines, and then the tables, which run on over as many pages as need be.

mod font;
mod pages;
mod table;

use self::font::Font;
use self::pages::{Colour, HEIGHT, Page, Style, WIDTH};
use crate::document::{Cell, Document, Notice, Tone, grouped};

/// What is kept of a long text. Even with each letter spelled out, its row fits on one page.
pub const CELL_BYTES: usize = 600;

const MARGIN: f32 = 42.0;
const INNER: f32 = WIDTH - 2.0 * MARGIN;
const BOTTOM: f32 = HEIGHT - 56.0;

// The web page's.
const INK: Colour = 0x171a23;
const DIM: Colour = 0x5a6275;
const EDGE: Colour = 0xe0e3ea;
const SUNK: Colour = 0xf1f3f6;
const BRAND: Colour = 0x5b63f0;

const BODY: Style = Style(Font::Plain, 8.0, INK);
const SMALL: Style = Style(Font::Plain, 7.0, DIM);

/// The pages so far, and how far down the last one is used.
struct Flow {
    full: Vec<Page>,
    page: Page,
    y: f32,
}

pub fn write(document: &Document) -> Vec<u8> {
    let mut flow = Flow { full: Vec::new(), page: Page::new(), y: 0.0 };
    flow.masthead(document);
    document.notices.iter().for_each(|notice| flow.notice(notice));
    flow.figures(&document.figures);
    flow.outcomes(&document.outcomes);
    document.tables.iter().for_each(|it| table::draw(&mut flow, it));
    flow.turn();
    let count = flow.full.len();
    for (number, page) in (1..).zip(&mut flow.full) {
        let y = HEIGHT - 30.0;
        let note = "Times are in UTC. This summary is not signed: the evidence is an audit bundle.";
        page.text(MARGIN, y, SMALL, note);
        page.text_before(WIDTH - MARGIN, y, SMALL, &format!("Page {number} of {count}"));
    }
    pages::bind(&document.title, flow.full)
}

/// For text, and for what is behind it.
fn colours(tone: Tone) -> (Colour, Colour) {
    match tone {
        Tone::Good => (0x0c7347, 0xe2f3ea),
        Tone::Calm => (0x4a50dc, 0xe9eafb),
        Tone::Wait => (0xa86400, 0xfcf0da),
        Tone::Bad => (0xbf2a37, 0xfbe7e8),
        Tone::Plain => (DIM, SUNK),
    }
}

fn sentence(line: &str) -> String {
    let mut sentence = format!("{}.", line.trim_end_matches('.'));
    if let Some(first) = sentence.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    sentence
}

impl Flow {
    fn turn(&mut self) {
        self.full.push(std::mem::replace(&mut self.page, Page::new()));
        self.y = MARGIN;
    }

    /// Says whether that took a new page.
    fn make_room(&mut self, height: f32) -> bool {
        let is_full = self.y + height > BOTTOM;
        if is_full {
            self.turn();
        }
        is_full
    }

    fn masthead(&mut self, Document { title, facts, .. }: &Document) {
        let (label, value) = (Style(Font::Plain, 7.0, 0x98a0b5), Style(Font::Plain, 8.5, 0xffffff));
        self.page.bar([0.0, 0.0, WIDTH, 146.0], 0x151821);
        self.page.shield(MARGIN - 2.5, 28.0, 20.0, BRAND);
        self.page.text(MARGIN + 21.0, 42.0, Style(Font::Bold, 11.0, 0xffffff), "VaultSudo");
        self.page.text(
            MARGIN,
            84.0,
            Style(Font::Bold, 23.0, 0xffffff).fitting(title, INNER),
            title,
        );
        let shown = Vec::from_iter(facts.iter().map(|(name, cell)| (*name, cell.shown())));
        let width = |(name, text): &(&str, String)| label.width(name).max(value.width(text));
        let used: f32 = shown.iter().map(width).sum();
        let (mut x, gap) = (MARGIN, ((INNER - used) / (shown.len() - 1) as f32).clamp(4.0, 30.0));
        for fact in &shown {
            self.page.text(x, 111.0, label, fact.0);
            self.page.text(x, 124.0, value, &fact.1);
            x += width(fact) + gap;
        }
        self.y = 166.0;
    }

    fn notice(&mut self, Notice { tone, title, lines, .. }: &Notice) {
        let ((strong, tint), x) = (colours(*tone), MARGIN + 14.0);
        let lines = Vec::from_iter(lines.iter().map(|line| sentence(line)));
        let lines = Vec::from_iter(lines.iter().flat_map(|line| BODY.wrap(line, INNER - 28.0)));
        let height = 34.0 + lines.len() as f32 * BODY.leading();
        self.make_room(height);
        self.page.rounded([MARGIN, self.y, INNER, height], 6.0, tint);
        self.page.text(x, self.y + 19.0, Style(Font::Bold, 10.5, strong), title);
        for (number, line) in lines.iter().enumerate() {
            self.page.text(x, self.y + 33.0 + number as f32 * BODY.leading(), BODY, line);
        }
        self.y += height + 10.0;
    }

    fn figures(&mut self, figures: &[(&str, Cell)]) {
        let (height, gap) = (50.0, 8.0);
        let width = (INNER + gap) / figures.len() as f32 - gap;
        self.make_room(height);
        for (number, (name, cell)) in figures.iter().enumerate() {
            let (x, text) = (MARGIN + number as f32 * (width + gap), cell.shown());
            let style = Style(Font::Bold, 16.0, INK).fitting(&text, width - 20.0);
            self.page.rounded([x, self.y, width, height], 6.0, SUNK);
            self.page.text(x + 10.0, self.y + 25.0, style, &text);
            self.page.text(x + 10.0, self.y + 39.0, Style(Font::Plain, 7.5, DIM), name);
        }
        self.y += height;
    }

    /// Leaves room for what follows it, which is `then` high.
    fn heading(&mut self, title: &str, then: f32) {
        self.y += if self.make_room(38.0 + then) { 10.0 } else { 30.0 };
        self.page.text(MARGIN, self.y, Style(Font::Bold, 11.5, INK), title);
        self.y += 8.0;
    }

    fn outcomes(&mut self, outcomes: &[(&'static str, Tone, u64)]) {
        let Some(most) = outcomes.iter().map(|it| it.2).max() else { return };
        let (step, x) = (14.0, MARGIN + 72.0);
        self.heading("Outcomes", outcomes.len() as f32 * step);
        for &(word, tone, count) in outcomes {
            let length = (count as f32 / most.max(1) as f32 * (INNER - 130.0)).max(4.0);
            self.page.text(MARGIN, self.y + 10.0, BODY, &Cell::Word(word, tone).shown());
            self.page.rounded([x, self.y + 3.0, length, 8.0], 2.0, colours(tone).0);
            let style = Style(Font::Bold, 8.0, INK);
            self.page.text(x + length + 6.0, self.y + 10.0, style, &grouped(count));
            self.y += step;
        }
    }
}
