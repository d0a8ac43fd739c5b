//! One table. No row is split, and the column titles come again on each page.

use super::font::Font;
use super::pages::Style;
use super::{BODY, DIM, EDGE, Flow, INK, INNER, MARGIN, SMALL, WIDTH, colours};
use crate::document::{Cell, Place, Table, Tone};

const QUOTED: Style = Style(Font::Mono, 7.5, INK);
const TITLE: Style = Style(Font::Bold, 7.0, DIM);
const TITLES_HEIGHT: f32 = 16.0;
const GAP: f32 = 6.0;
/// From a row's top to its first baseline, and from its last baseline to its bottom.
const ABOVE: f32 = 12.0;
const BELOW: f32 = 6.5;

struct Column {
    /// Its cell's place in a row.
    index: usize,
    title: &'static str,
    place: Place,
    x: f32,
    room: f32,
}

/// One line of a cell. `y` counts from the row's first baseline.
struct Piece {
    x: f32,
    y: f32,
    style: Style,
    text: String,
    badge: Option<Tone>,
}

pub fn draw(flow: &mut Flow, table: &Table) {
    let columns = columns(table);
    let mut rows = table.rows.iter().map(|row| pieces(table, &columns, row)).peekable();
    let Some(first) = rows.peek() else {
        flow.heading(table.title, 0.0);
        flow.page.text_before(WIDTH - MARGIN, flow.y - 8.0, Style(Font::Plain, 8.0, DIM), "None");
        flow.page.bar([MARGIN, flow.y - 0.5, INNER, 0.5], EDGE);
        return;
    };
    flow.heading(table.title, TITLES_HEIGHT + height(first));
    if let Some(note) = &table.note {
        flow.page.text_before(WIDTH - MARGIN, flow.y - 8.0, SMALL, note);
    }
    titles(flow, &columns);
    for row in rows {
        if flow.make_room(height(&row)) {
            let style = Style(Font::Bold, 9.0, DIM);
            flow.page.text(MARGIN, flow.y, style, &format!("{}, continued", table.title));
            flow.y += 6.0;
            titles(flow, &columns);
        }
        for Piece { x, y, style, text, badge } in &row {
            let y = flow.y + ABOVE + y;
            if let Some(tone) = badge {
                let place = [x - 5.0, y - 8.0, style.width(text) + 10.0, 11.0];
                flow.page.rounded(place, 5.5, colours(*tone).1);
            }
            flow.page.text(*x, y, *style, text);
        }
        flow.y += height(&row);
        flow.page.bar([MARGIN, flow.y - 0.5, INNER, 0.5], EDGE);
    }
}

fn columns(table: &Table) -> Vec<Column> {
    let fixed = |place| match place {
        Place::Left(width) | Place::Right(width) => Some(width),
        _ => None,
    };
    let rest = INNER - table.columns.iter().filter_map(|column| fixed(column.1)).sum::<f32>();
    let (mut columns, mut x) = (Vec::new(), MARGIN);
    for (index, &(title, place)) in table.columns.iter().enumerate() {
        let Some(width) = fixed(place).or((place == Place::Wide).then_some(rest)) else { continue };
        let indent = if matches!(place, Place::Right(_)) { GAP } else { 0.0 };
        columns.push(Column { index, title, place, x: x + indent, room: width - GAP });
        x += width;
    }
    columns
}

impl Column {
    fn start(&self, style: Style, text: &str) -> f32 {
        match self.place {
            Place::Right(_) => self.x + self.room - style.width(text),
            _ => self.x,
        }
    }
}

fn titles(flow: &mut Flow, columns: &[Column]) {
    for column in columns {
        flow.page.text(column.start(TITLE, column.title), flow.y + 10.5, TITLE, column.title);
    }
    flow.y += TITLES_HEIGHT;
    flow.page.bar([MARGIN, flow.y - 0.75, INNER, 0.75], DIM);
}

fn pieces(table: &Table, columns: &[Column], row: &[Cell]) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for column in columns {
        let (cell, mut y) = (&row[column.index], 0.0);
        let text = cell.shown();
        let style = match cell {
            Cell::Word(_, tone) => {
                let style = Style(Font::Bold, 7.0, colours(*tone).0);
                pieces.push(Piece { x: column.x + 5.0, y, style, text, badge: Some(*tone) });
                continue;
            }
            Cell::Quoted(_) => QUOTED,
            _ if column.place == Place::Wide => BODY,
            // A number or an id is no use in two lines.
            _ => BODY.fitting(&text, column.room - 0.1),
        };
        let beneath = if column.place == Place::Wide { beneath(table, row) } else { String::new() };
        for (style, text) in [(style, text), (SMALL, beneath)] {
            for line in style.wrap(&text, column.room) {
                let x = column.start(style, line);
                pieces.push(Piece { x, y, style, text: line.into(), badge: None });
                y += style.leading();
            }
        }
    }
    pieces
}

fn beneath(table: &Table, row: &[Cell]) -> String {
    let cells = table.columns.iter().zip(row).filter(|(column, _)| column.1 == Place::Beneath);
    let cells = cells.map(|(column, cell)| (column.0.to_lowercase(), cell.shown()));
    let cells = cells.filter(|(_, text)| !text.is_empty());
    cells.map(|(title, text)| format!("{title} {text}")).collect::<Vec<_>>().join(" · ")
}

fn height(row: &[Piece]) -> f32 {
    ABOVE + row.iter().map(|piece| piece.y).fold(0.0, f32::max) + BELOW
}
