//! What `policy/prices.toml` says that tokens cost.

use std::collections::HashMap;
use std::sync::LazyLock;

use serde::Deserialize;
use vaultsudo_common::spending::Tokens;

static LIST: LazyLock<List> = LazyLock::new(|| {
    toml::from_str(include_str!("../../policy/prices.toml")).expect("a test reads it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    date: String,
    models: HashMap<String, Vec<Price>>,
}

/// Dollars for a million tokens, which is millionths of a dollar for one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Price {
    #[serde(default)]
    above: u64,
    input: f64,
    output: f64,
    read: Option<f64>,
    write: Option<f64>,
    hour: Option<f64>,
}

/// `for_an_hour` of the tokens written to the cache are kept that long.
pub fn cost(model: &str, tokens: Tokens, for_an_hour: u64) -> Option<(u64, &'static str)> {
    let Tokens { input, output, cache_read, cache_write } = tokens;
    let model = model.to_ascii_lowercase();
    let tiers = spellings(&model).into_iter().find_map(|name| LIST.models.get(name))?;
    let is_reached = |it: &&Price| it.above == 0 || input + cache_read + cache_write > it.above;
    let price = tiers.iter().rfind(is_reached)?;
    let write = price.write.unwrap_or(price.input);
    let parts = [
        (input, price.input),
        (output, price.output),
        (cache_read, price.read.unwrap_or(price.input)),
        (cache_write - for_an_hour, write),
        (for_an_hour, price.hour.unwrap_or(write)),
    ];
    let sum: f64 = parts.iter().map(|&(tokens, price)| tokens as f64 * price).sum();
    Some((sum.round() as u64, &LIST.date))
}

/// Without what a cloud puts around the name, and then without its date too. A name is never matched
/// by its start, since a longer one is often a dearer model.
fn spellings(model: &str) -> [&str; 2] {
    let name = model.rsplit('/').next().unwrap_or(model);
    let name = match name.split_once("anthropic.") {
        Some((_, name)) => name.rsplit_once("-v").map_or(name, |(name, _)| name),
        None => name,
    };
    let undated = |shape: &str| {
        let (rest, end) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        let fits = |(byte, own): (u8, u8)| byte == own || own == b'0' && byte.is_ascii_digit();
        end.bytes().zip(shape.bytes()).all(fits).then_some(rest)
    };
    [name, ["-00000000", "@00000000", "-0000-00-00"].into_iter().find_map(undated).unwrap_or(name)]
}
