//! How the demo looks on a terminal.

use anyhow::Result;

use crate::commands::output::{is_coloured, print};
use crate::intent::{Tone, paint, wrap};

const COLUMNS: usize = 80;
/// Where commands and their output begin.
const MARGIN: usize = 10;

pub struct Voice {
    is_coloured: bool,
}

impl Voice {
    pub fn new() -> Self {
        Self { is_coloured: is_coloured() }
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        paint(if self.is_coloured { tone } else { Tone::Plain }, text)
    }

    /// `lead` stands before the first line, and as much space before the others.
    fn block(&self, (lead, lead_tone): (&str, Tone), tone: Tone, text: &str) -> Result<()> {
        let width = lead.chars().count();
        let mut lead = self.paint(lead_tone, lead);
        for line in text.lines().flat_map(|line| wrap(line, COLUMNS - width)) {
            print(&format!("{lead}{}\n", self.paint(tone, line.trim_end())))?;
            lead = " ".repeat(width);
        }
        Ok(())
    }

    pub fn heading(&self, title: &str) -> Result<()> {
        print(&format!("\n{}\n", self.paint(Tone::Strong, title)))
    }

    pub fn prose(&self, text: &str) -> Result<()> {
        self.block(("  ", Tone::Plain), Tone::Plain, text)?;
        print("\n")
    }

    pub fn command(&self, who: &str, command: &str) -> Result<()> {
        self.block((&format!("  {who:>5} $ "), Tone::Place), Tone::Strong, command)
    }

    pub fn output(&self, text: &str) -> Result<()> {
        self.block((&" ".repeat(MARGIN), Tone::Plain), Tone::Plain, text)
    }

    /// As [`Self::output`], for lines that are too long to tell apart unmarked.
    pub fn listing(&self, text: &str) -> Result<()> {
        let lead = format!("{:MARGIN$}· ", "");
        text.lines().try_for_each(|line| self.block((&lead, Tone::Place), Tone::Plain, line))
    }

    /// One line of a request.
    pub fn held(&self, label: &str, tone: Tone, text: &str) -> Result<()> {
        self.block((&format!("{:MARGIN$}{label:<7}", ""), Tone::Place), tone, text)
    }

    pub fn verdict(&self, holds: bool, claim: &str) -> Result<()> {
        let (mark, tone) = if holds { ("✓", Tone::Added) } else { ("✗", Tone::Removed) };
        self.block((&format!("{mark:>width$} ", width = MARGIN - 1), tone), tone, claim)
    }

    pub fn prompt(&self, text: &str) -> Result<()> {
        print(&format!("\n  {} ", self.paint(Tone::Bar, &format!(" {text} "))))
    }

    /// With `has_newline`, the terminal has echoed the person's Enter.
    pub fn erase_prompt(&self, has_newline: bool) -> Result<()> {
        match (self.is_coloured, has_newline) {
            (true, true) => print("\x1b[2A\x1b[J"),
            (_, false) => print("\n"),
            (false, true) => Ok(()),
        }
    }
}
