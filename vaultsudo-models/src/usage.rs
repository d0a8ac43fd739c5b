//! The tokens that a reply says it took, whichever dialect names them.

use serde_json::Value;
use vaultsudo_common::spending::{NAME_BYTES, Tokens};

use crate::prices;

/// No reply takes more, and sums of this many stay exact in JSON.
const MOST: u64 = 1 << 32;
/// What may wrap a reply.
const WRAPPERS: [&str; 3] = ["message", "response", "metadata"];

#[derive(Clone, Copy)]
enum Count {
    Input,
    Output,
    /// Gemini counts these apart from the output, and bills them as output.
    Thoughts,
    /// Gemini counts what its hosted tools brought in apart from the input.
    Fetched,
    /// OpenAI and Gemini count their cache within the input.
    ReadWithin,
    WrittenWithin,
    Read,
    Written,
    /// Those of `Written` that are kept for an hour, at a higher price.
    WrittenForAnHour,
}

const FIELDS: [(Count, &[&str]); 9] = [
    (Count::Input, &["/input_tokens", "/prompt_tokens", "/inputTokens", "/promptTokenCount"]),
    (
        Count::Output,
        &["/output_tokens", "/completion_tokens", "/outputTokens", "/candidatesTokenCount"],
    ),
    (Count::Thoughts, &["/thoughtsTokenCount"]),
    (Count::Fetched, &["/toolUsePromptTokenCount"]),
    (
        Count::ReadWithin,
        &[
            "/prompt_tokens_details/cached_tokens",
            "/input_tokens_details/cached_tokens",
            "/cachedContentTokenCount",
        ],
    ),
    (
        Count::WrittenWithin,
        &["/prompt_tokens_details/cache_write_tokens", "/input_tokens_details/cache_write_tokens"],
    ),
    (Count::Read, &["/cache_read_input_tokens", "/cacheReadInputTokens"]),
    (Count::Written, &["/cache_creation_input_tokens", "/cacheWriteInputTokens"]),
    (Count::WrittenForAnHour, &["/cache_creation/ephemeral_1h_input_tokens"]),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub model: Option<String>,
    counts: [u64; FIELDS.len()],
}

impl Usage {
    pub(crate) fn read(&mut self, event: &Value) {
        for body in WRAPPERS.iter().filter_map(|key| event.get(key)).chain([event]) {
            let model = body["model"].as_str().or(body["modelVersion"].as_str());
            if let Some(model) = model.filter(|it| !it.is_empty() && self.model.is_none()) {
                self.model = Some(model[..model.floor_char_boundary(NAME_BYTES)].into());
            }
            for usage in
                [&body["usage"], &body["usageMetadata"]].into_iter().filter(|it| it.is_object())
            {
                for (count, places) in FIELDS {
                    places.iter().for_each(|at| self.raise(count, usage.pointer(at)));
                }
            }
        }
        // Ollama's own reply, and what Bedrock adds to the last event of any model.
        let metrics = &event["amazon-bedrock-invocationMetrics"];
        self.raise(Count::Input, event.get("prompt_eval_count").or(metrics.get("inputTokenCount")));
        self.raise(Count::Output, event.get("eval_count").or(metrics.get("outputTokenCount")));
    }

    /// A stream gives running totals.
    fn raise(&mut self, count: Count, to: Option<&Value>) {
        let own = &mut self.counts[count as usize];
        *own = to.and_then(Value::as_u64).unwrap_or_default().min(MOST).max(*own);
    }

    pub fn tokens(&self) -> Tokens {
        let of = |count: Count| self.counts[count as usize];
        let (read, written) = (of(Count::ReadWithin), of(Count::WrittenWithin));
        Tokens {
            input: of(Count::Input).saturating_sub(read + written) + of(Count::Fetched),
            output: of(Count::Output) + of(Count::Thoughts),
            cache_read: of(Count::Read).max(read),
            cache_write: of(Count::Written).max(written),
        }
    }

    /// In millionths of a dollar, with the date of the prices. `None` if the model has no price or the
    /// reply no count.
    pub fn cost(&self) -> Option<(u64, &'static str)> {
        let tokens = Some(self.tokens()).filter(|tokens| *tokens != Tokens::default())?;
        let for_an_hour = self.counts[Count::WrittenForAnHour as usize].min(tokens.cache_write);
        prices::cost(self.model.as_deref()?, tokens, for_an_hour)
    }
}
