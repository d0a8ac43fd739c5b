//! The Action Intent Diff: all that a person needs to decide a request, the same in every view.

use serde::Serialize;

use crate::request::{Request, chain};
use crate::text::{command_line, printable};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Tone {
    Plain,
    Strong,
    Added,
    Removed,
    Place,
    Bar,
}

/// Safe to print.
#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub label: &'static str,
    pub text: String,
    pub tone: Tone,
}

pub fn lines(request: &Request) -> Vec<Line> {
    let line = |label, text: &str, tone| Line { label, text: printable(text), tone };
    let plain = |label, text: &str| line(label, text, Tone::Plain);
    let mut lines = vec![
        line("what", &request.summary, Tone::Strong),
        plain("by", &chain(&request.processes)),
        plain("in", &format!("session {} of uid {}", request.session, request.uid)),
        plain("rule", &request.rule.to_string()),
        plain("once", &request.allows),
        plain("wider", request.offer.as_deref().unwrap_or("No wider grant is on offer.")),
    ];
    lines.extend(request.demands.iter().map(|it| line("needs", &it.to_string(), Tone::Strong)));
    lines.extend(request.signed.iter().map(|it| plain("signed", &it.to_string())));
    lines.extend(request.pushes.iter().map(|it| plain("push", &it.to_string())));
    match request.waiting {
        0 => lines.push(plain("held", "No call waits now. Approving lets the same retry through.")),
        1 => {}
        calls => lines.push(plain("held", &format!("{calls} equal calls wait for this answer."))),
    }
    lines.extend(request.diff.iter().flat_map(|text| diff(text)));
    lines.extend(
        request.processes.iter().map(|process| {
            plain("pid", &format!("{}  {}", process.pid, command_line(&process.argv)))
        }),
    );
    lines.push(plain("hash", &request.hash.to_string()));
    lines
}

pub fn diff(text: &str) -> impl Iterator<Item = Line> {
    // Not `lines`, which would hide a carriage return.
    text.split_terminator('\n').enumerate().map(|(number, text)| {
        let tone = match text.bytes().next() {
            Some(b'+') => Tone::Added,
            Some(b'-') => Tone::Removed,
            Some(b'@') => Tone::Place,
            _ => Tone::Plain,
        };
        Line { label: if number == 0 { "diff" } else { "" }, text: printable(text), tone }
    })
}
