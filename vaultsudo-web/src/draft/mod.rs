//! Asks the user's model for a rule. It is sent the grammar and the sentence, and nothing of this
//! machine's. What comes back is only ever text for a review.

mod reply;
mod wire;

use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::thread::CapabilitySet;
use vaultsudo_common::text::printable;
use vaultsudo_courier::http::Client;
use vaultsudo_editor::Desk;
use vaultsudo_editor::drafting::Settings;

use self::wire::Turn;

const GRAMMAR: &str = include_str!("grammar.md");
const SENTENCE_BYTES: usize = 2000;
/// For each of the two requests. A model on a laptop is slow.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Model {
    settings: Settings,
}

impl Model {
    pub fn of(desk: &Desk) -> Result<Self> {
        Ok(Self { settings: Settings::load(desk)? })
    }

    /// Where a sentence would go.
    pub fn describe(&self) -> String {
        printable(&format!("{} at {}", self.settings.model, self.settings.url))
    }

    /// `[[rule]]` tables that load, under a comment that says where they came from.
    pub fn draft(&self, sentence: &str) -> Result<String> {
        let sentence = sentence.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(
            (1..=SENTENCE_BYTES).contains(&sentence.len()),
            "say what the rule should do, in up to {SENTENCE_BYTES} bytes"
        );
        let mut turns = vec![Turn::user(&sentence)];
        let first = self.ask(&turns)?;
        let rules = match reply::rules(&first) {
            Ok(rules) => rules,
            Err(fault) => {
                let again = format!("That was refused: {fault}\nAnswer with corrected TOML only.");
                turns.extend([Turn::assistant(&first), Turn::user(&again)]);
                reply::rules(&self.ask(&turns)?).map_err(|fault| {
                    anyhow!("the model gave no usable rule in two tries: {fault}. Reword it.")
                })?
            }
        };
        let comment = printable(&format!("Drafted by {} from: {sentence}", self.settings.model));
        Ok(format!("# {comment}\n{rules}\n"))
    }

    fn ask(&self, turns: &[Turn]) -> Result<String> {
        let Settings { api, url, model, key, ca, .. } = &self.settings;
        let (headers, body) = wire::request(*api, model, key.as_deref(), GRAMMAR, turns);
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (*name, value.as_str())));
        let client = Client::new(ca, PATIENCE);
        let response = client.post(url, &headers, body.to_string().as_bytes());
        let response = response.with_context(|| format!("cannot ask {}", self.describe()))?;
        // A server may quote the key, which must reach neither a screen nor a policy file.
        let hide = |text: String| key.iter().fold(text, |it, key| it.replace(key, "[key]"));
        if !response.is_success() {
            let cause = reply::excerpt(&hide(wire::complaint(&response.body)));
            bail!("{} answered {}: {cause}", self.describe(), response.status);
        }
        let text = wire::text(*api, &response.body);
        text.map(hide).map_err(|cause| anyhow!("{}: {cause}", self.describe()))
    }
}

/// For `vaultsudo policy draft`: a sentence on standard input, and its rules on standard output.
pub fn serve_one() -> Result<()> {
    crate::rights::give_up_all_but(CapabilitySet::empty()).context(crate::STILL_CAPABLE)?;
    let mut sentence = String::new();
    io::stdin().read_to_string(&mut sentence)?;
    let model = Model::of(&Desk::here()?)?;
    writeln!(io::stderr(), "Asking {}…", model.describe())?;
    Ok(io::stdout().write_all(model.draft(&sentence)?.as_bytes())?)
}
