//! Sheets of A4 to draw on. Places are in points, from the top left corner.

use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use pdf_writer::types::{LineCapStyle, LineJoinStyle};
use pdf_writer::{Content, Filter, Finish, Name, Pdf, Rect, Ref, Str, TextStr};

use super::font::{Font, encode};

pub const WIDTH: f32 = 595.0;
pub const HEIGHT: f32 = 842.0;

/// As `0xRRGGBB`.
pub type Colour = u32;

#[derive(Clone, Copy)]
pub struct Style(pub Font, pub f32, pub Colour);

pub struct Page(Content);

impl Style {
    pub fn width(self, text: &str) -> f32 {
        self.0.width(text) * self.1
    }

    pub fn wrap(self, text: &str, room: f32) -> Vec<&str> {
        self.0.wrap(text, room / self.1)
    }

    /// Smaller, if `text` would not fit in `room`.
    pub fn fitting(self, text: &str, room: f32) -> Self {
        Self(self.0, self.1.min(room / self.0.width(text)), self.2)
    }

    /// From one line to the next.
    pub fn leading(self) -> f32 {
        self.1 * 1.35
    }
}

fn channels(colour: Colour) -> (f32, f32, f32) {
    let [_, red, green, blue] = colour.to_be_bytes().map(|it| f32::from(it) / 255.0);
    (red, green, blue)
}

impl Page {
    pub fn new() -> Self {
        Self(Content::new())
    }

    fn ink(&mut self, colour: Colour) -> &mut Content {
        let (red, green, blue) = channels(colour);
        self.0.set_fill_rgb(red, green, blue)
    }

    /// `y` is the baseline.
    pub fn text(&mut self, x: f32, y: f32, Style(font, size, colour): Style, text: &str) {
        let content = self.ink(colour).begin_text().set_font(Name(font.name()), size);
        content.next_line(x, HEIGHT - y).show(Str(&encode(text))).end_text();
    }

    pub fn text_before(&mut self, x: f32, y: f32, style: Style, text: &str) {
        self.text(x - style.width(text), y, style, text);
    }

    pub fn bar(&mut self, [x, y, width, height]: [f32; 4], colour: Colour) {
        self.ink(colour).rect(x, HEIGHT - y - height, width, height).fill_nonzero();
    }

    pub fn rounded(&mut self, [x, y, width, height]: [f32; 4], radius: f32, colour: Colour) {
        let (left, right, top, bottom) = (x, x + width, HEIGHT - y, HEIGHT - y - height);
        // Where a cubic curve's handles lie for a quarter of a circle.
        let (r, h) = (radius, radius * 0.448);
        self.ink(colour)
            .move_to(left + r, top)
            .line_to(right - r, top)
            .cubic_to(right - h, top, right, top - h, right, top - r)
            .line_to(right, bottom + r)
            .cubic_to(right, bottom + h, right - h, bottom, right - r, bottom)
            .line_to(left + r, bottom)
            .cubic_to(left + h, bottom, left, bottom + h, left, bottom + r)
            .line_to(left, top - r)
            .cubic_to(left, top - h, left + h, top, left + r, top)
            .fill_nonzero();
    }

    /// The web page's icon, which is drawn on a grid of 32.
    pub fn shield(&mut self, x: f32, y: f32, size: f32, colour: Colour) {
        let scale = size / 32.0;
        self.0.save_state().transform([scale, 0.0, 0.0, -scale, x, HEIGHT - y]);
        let content = self.ink(colour).move_to(16.0, 1.5).line_to(28.0, 6.0).line_to(28.0, 15.5);
        content.cubic_to(28.0, 22.7, 23.2, 28.1, 16.0, 30.5);
        content.cubic_to(8.8, 28.1, 4.0, 22.7, 4.0, 15.5).line_to(4.0, 6.0).fill_nonzero();
        content.set_stroke_gray(1.0).set_line_width(2.4);
        content.set_line_cap(LineCapStyle::RoundCap).set_line_join(LineJoinStyle::RoundJoin);
        content.move_to(10.5, 11.5).line_to(15.0, 15.5).line_to(10.5, 19.5);
        content.move_to(17.0, 20.0).line_to(22.0, 20.0).stroke().restore_state();
    }
}

/// The whole file.
pub fn bind(title: &str, pages: Vec<Page>) -> Vec<u8> {
    let (mut pdf, mut next) = (Pdf::new(), Ref::new(1));
    let [catalog, tree, info] = [(); 3].map(|()| next.bump());
    let fonts = Font::ALL.map(|font| (Name(font.name()), next.bump()));
    pdf.catalog(catalog).pages(tree).lang(TextStr("en"));
    pdf.document_info(info).title(TextStr(title)).producer(TextStr("VaultSudo"));
    for (name, id) in fonts {
        pdf.type1_font(id).base_font(name).encoding_predefined(Name(b"WinAnsiEncoding"));
    }
    let mut kids = Vec::new();
    for Page(content) in pages {
        let (id, stream) = (next.bump(), next.bump());
        let mut page = pdf.page(id);
        page.parent(tree).media_box(Rect::new(0.0, 0.0, WIDTH, HEIGHT)).contents(stream);
        page.resources().fonts().pairs(fonts);
        page.finish();
        let mut packer = ZlibEncoder::new(Vec::new(), Compression::fast());
        let packed = packer.write_all(&content.finish()).and_then(|()| packer.finish());
        let packed = packed.expect("writing to memory cannot fail");
        pdf.stream(stream, &packed).filter(Filter::FlateDecode);
        kids.push(id);
    }
    pdf.pages(tree).count(kids.len() as i32).kids(kids);
    pdf.finish()
}
