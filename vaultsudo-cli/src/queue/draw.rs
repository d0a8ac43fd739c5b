//! The queue as rows of text. Nothing is cut off without a sign, and all can be scrolled to.

use std::time::Instant;

use vaultsudo_common::grant::Reach;
use vaultsudo_common::text::printable;

use super::state::{Entry, Queue, Step};
use crate::intent::{self, Tone, paint, wrap};

/// How many of the open requests are listed at once.
const LISTED: usize = 4;

/// Exactly `height` rows, and how many of them the request has.
pub fn frame(queue: &mut Queue, title: &str, size: (usize, usize)) -> (Vec<String>, usize) {
    let (columns, height) = size;
    let bar = |text: &str| paint(Tone::Bar, &format!("{:columns$}", shorten(text, columns)));
    let mut rows = vec![bar(&format!(" {title}: {} open", queue.open.len()))];
    rows.extend(list(queue, columns, LISTED.min(height / 6)));
    rows.push(String::new());

    let footer = footer(queue, columns);
    let page = height.saturating_sub(rows.len() + 1 + footer.len()).max(1);
    let (body, mut place) = match &queue.shown {
        Some(shown) => {
            let lines = intent::lines(&shown.request);
            (
                lines.iter().flat_map(|line| intent::rows(line, columns)).collect(),
                place(queue, shown),
            )
        }
        None => (vec!["  No request is open.".to_owned()], String::new()),
    };
    queue.scroll = queue.scroll.min(body.len().saturating_sub(page));
    let (first, last) = (queue.scroll + 1, body.len().min(queue.scroll + page));
    if body.len() > page {
        let sign = if last < body.len() { "MORE below (space)" } else { "the end (b: back)" };
        place = format!(" {sign}, rows {first}-{last} of {} |{place}", body.len());
    }
    rows.extend(
        body.into_iter().skip(queue.scroll).chain(std::iter::repeat(String::new())).take(page),
    );
    rows.push(bar(&place));
    rows.extend(footer);
    if rows.len() > height {
        rows = vec![shorten("The window is too small.", columns)];
    }
    rows.resize(height, String::new());
    (rows, page)
}

fn list(queue: &Queue, columns: usize, room: usize) -> Vec<String> {
    let position = queue.position();
    let first = position.map_or(0, |position| (position + 1).saturating_sub(room));
    let row = |(at, Entry { request, .. }): (usize, &Entry)| {
        let mark = if position == Some(at) { '>' } else { ' ' };
        shorten(&printable(&format!("{mark} {}   {}", request.id, request.summary)), columns)
    };
    queue.open.iter().enumerate().skip(first).take(room).map(row).collect()
}

fn place(queue: &Queue, shown: &Entry) -> String {
    let id = printable(&shown.request.id);
    let Some(position) = queue.position() else { return format!(" {id} has closed") };
    let age = Instant::now().duration_since(shown.heard).as_secs();
    let left = shown.request.expires_in_ms.div_ceil(1000).saturating_sub(age);
    format!(" {id}, {} of {}, {left} s left", position + 1, queue.open.len())
}

fn footer(queue: &Queue, columns: usize) -> Vec<String> {
    let request = queue.shown.as_ref().map(|shown| &shown.request);
    let [first, second] = match (&queue.step, request) {
        (Step::Failed, _) => [String::new(), "Press Enter to go on.".into()],
        (Step::Confirm { reach, code, typed }, Some(request)) => {
            let (span, covers) = match reach {
                Reach::Once => ("once", "once"),
                Reach::For(_) => ("for 5 minutes", "wider"),
                Reach::Session => ("for the rest of the session", "wider"),
                Reach::Always => ("always, in this workspace", "wider"),
            };
            let how = if code.is_empty() { "Press".into() } else { format!("Type {code} and") };
            [
                format!("Approve {} {span}? That allows what `{covers}` says.", request.id),
                format!("{how} Enter, or Esc to go back: {typed}"),
            ]
        }
        (Step::Note { typed }, Some(request)) => [
            format!("Deny {}? Enter denies, Esc goes back.", request.id),
            format!("Note for the agent: {typed}"),
        ],
        _ if queue.settles.is_some() => [String::new(), "...".into()],
        (_, None) => [String::new(), "q leave".into()],
        (_, Some(request)) => {
            let wider = request.offer.as_ref().map(|_| "m 5 minutes   s session   a always   ");
            [
                format!("y approve once   {}d deny", wider.unwrap_or_default()),
                "left/right other requests   up/down scroll   q leave".into(),
            ]
        }
    };
    let rows = |(text, tone): (&String, Tone)| -> Vec<String> {
        let text = printable(text);
        let pieces = wrap(&text, columns.saturating_sub(1)).into_iter();
        pieces.map(|piece| format!(" {}", paint(tone, piece))).collect()
    };
    let texts = [(&queue.status, Tone::Strong), (&first, Tone::Plain), (&second, Tone::Plain)];
    texts.into_iter().flat_map(rows).collect()
}

/// For text that is shown whole elsewhere.
fn shorten(text: &str, columns: usize) -> String {
    match wrap(text, columns)[..] {
        [whole] => whole.into(),
        _ => format!("{}...", wrap(text, columns.saturating_sub(3))[0]),
    }
}

#[cfg(test)]
mod tests {
    use vaultsudo_common::request::Request;

    use super::super::keys::Key;
    use super::*;
    use crate::feed::News;
    use crate::intent::tests::request;

    #[test]
    fn paging_reaches_every_line_of_a_long_diff_and_says_while_more_is_left() {
        let now = Instant::now();
        let diff = Some((0..200).map(|n| format!("+{} <{n}>\n", "x".repeat(n))).collect());
        let mut queue = Queue::new(String::new, now);
        queue.hear(News::Opened { request: Request { diff, ..request("a") }.into() }, now);
        let mut seen = String::new();
        loop {
            let (rows, page) = frame(&mut queue, "", (500, 12));
            seen += &rows.concat();
            if !rows.concat().contains("MORE below") {
                break;
            }
            queue.press(Key::PageDown, page, now);
        }
        assert!((0..200).all(|n| seen.contains(&format!("<{n}>"))));
        for (columns, height) in [(1, 1), (5, 3), (20, 8), (80, 24)] {
            assert_eq!(frame(&mut queue, "", (columns, height)).0.len(), height);
        }
    }
}
