//! All that a person needs to decide whether to save a text, the same in every view.

use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use vaultsudo_common::Digest;
use vaultsudo_common::intent::{self, Line};
use vaultsudo_common::saving::Effect;
use vaultsudo_common::text::printable;
use vaultsudo_policy::{Error, lint};

use crate::desk::resolve;
use crate::document::plain;
use crate::proposal::Proposal;
use crate::replay::{Replay, replay};
use crate::{Altered, Daemon, Document};

/// After this the diff is less neat, and still right.
const DIFF_PATIENCE: Duration = Duration::from_millis(300);
const WARNINGS: usize = 100;

/// Every text in it is safe to print.
#[derive(Debug, Default, Serialize)]
pub struct Review {
    pub diff: Vec<Line>,
    /// With this there is nothing more, and nothing to save.
    pub error: Option<Finding>,
    pub warnings: Vec<Finding>,
    pub effect: Option<Effect>,
    pub rules: Vec<Altered>,
    pub replay: Option<Replay>,
    /// Why there is no replay of a text that loads.
    pub unreplayed: Option<String>,
    /// What [`crate::save`] takes. None if there is nothing to save.
    pub seal: Option<Digest>,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    /// None unless it is about one line of the file under review.
    pub line: Option<usize>,
    /// `FILE:LINE: cause`.
    pub message: String,
    pub cause: String,
}

pub fn review(document: &Document, text: &[u8], daemon: &dyn Daemon) -> Review {
    let diff = diff(&document.text(), &plain(text));
    let proposal = match Proposal::new(document, text) {
        Ok(proposal) => proposal,
        Err(error) => {
            return Review {
                diff,
                error: Some(Finding::of(document, &error)),
                ..Review::default()
            };
        }
    };
    let is_same = document.bytes.as_deref().unwrap_or_default() == text;
    let mut review = Review {
        diff,
        warnings: warnings(&proposal),
        effect: Some(proposal.effect()),
        rules: proposal.altered.clone(),
        seal: (!is_same).then(|| proposal.seal()),
        ..Review::default()
    };
    if proposal.effect() != Effect::Nothing {
        match replay(&proposal, daemon) {
            Ok(replay) => review.replay = Some(replay),
            Err(error) => review.unreplayed = Some(printable(&format!("{error:#}"))),
        }
    }
    review
}

fn diff(old: &str, new: &str) -> Vec<Line> {
    let diff = TextDiff::configure().timeout(DIFF_PATIENCE).diff_lines(old, new);
    let text = diff.unified_diff().missing_newline_hint(false).to_string();
    intent::diff(&text.replace('\t', "    ")).collect()
}

fn warnings(proposal: &Proposal) -> Vec<Finding> {
    let Proposal { document, places, after, mends, .. } = proposal;
    let mut all = Vec::new();
    if *mends {
        let cause = "the file does not load as it is, so this is compared with having no such file";
        all.push(Finding::new(document, None, cause));
    }
    if after.untrusted > 0 {
        let cause = "it came with rules that loosen and that nobody has trusted, so all such rules \
                     in it are ignored until you run `vaultsudo policy trust`";
        all.push(Finding::new(document, None, cause));
    }
    let text = plain(proposal.text()).replace('\t', " ");
    let deceptive = (1..).zip(text.split('\n')).filter(|(_, line)| printable(line) != *line);
    let cause = "this line has a character that is invisible or that reorders text";
    all.extend(deceptive.map(|(line, _)| Finding::new(document, Some(line), cause)));

    let found = lint(&after.rules, places, resolve).unwrap_or_else(|error| vec![error]);
    let found = found.iter().map(|error| Finding::of(document, error));
    all.extend(found.filter(|finding| finding.line.is_some()));
    all.truncate(WARNINGS);
    all
}

impl Finding {
    fn new(document: &Document, line: Option<usize>, cause: &str) -> Self {
        let at = line.map(|line| format!(":{line}")).unwrap_or_default();
        let message = printable(&format!("{}{at}: {cause}", document.name));
        Self { line, message, cause: printable(cause) }
    }

    fn of(document: &Document, error: &Error) -> Self {
        let line = error.line_in(&document.name);
        Self { line, message: error.to_string(), cause: printable(error.cause()) }
    }
}
