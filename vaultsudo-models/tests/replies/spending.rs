//! Tokens, their cost, and their shares.

use vaultsudo_common::spending::{Cost, Spending, Spent, Tokens};

use super::*;

const TOKENS: Tokens = Tokens { input: 1000, output: 100, cache_read: 200, cache_write: 0 };

fn cost(model: &str, usage: Value) -> Option<u64> {
    stream(&[json!({"model": model, "usage": usage})]).usage.cost().map(|cost| cost.0)
}

#[test]
fn each_dialect_counts_the_same_tokens() {
    for (dialect, form) in WAYS {
        assert_eq!(pass(turn(&["bad"]).spell(dialect, form)).usage.tokens(), TOKENS, "{dialect:?}");
    }
}

#[test]
fn a_model_has_its_price_under_any_clouds_name_and_no_other_has() {
    let usage = || json!({"input_tokens": 1000, "output_tokens": 100});
    for name in [
        "claude-haiku-4-5",
        "claude-haiku-4-5-20251001",
        "claude-haiku-4-5@20251001",
        "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    ] {
        assert_eq!(cost(name, usage()), Some(1000 + 500), "{name}");
    }
    assert_eq!(cost("openai/gpt-4o-2024-08-06", usage()), Some(2500 + 1000));
    assert_eq!(cost("gpt-4o-2024-05-13", usage()), Some(5000 + 1500));
    assert_eq!(cost("gpt-4o-unheard-of", usage()), None);
    assert_eq!(cost("gpt-4o", Value::Null), None);
}

#[test]
fn the_cache_and_long_prompts_have_prices_of_their_own() {
    let cached = json!({
        "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 300,
        "cache_creation": {"ephemeral_1h_input_tokens": 100},
    });
    assert_eq!(cost("claude-haiku-4-5", cached), Some(100 + 250 + 200));
    assert_eq!(cost("claude-sonnet-4-5", json!({"input_tokens": 200_000})), Some(600_000));
    assert_eq!(cost("claude-sonnet-4-5", json!({"input_tokens": 200_001})), Some(1_200_006));
}

#[test]
fn rows_stay_few_and_add_up() {
    let cost = Some(Cost { microdollars: 1000, prices: "2027-01-02".into() });
    let reply = Spent { model: "m".into(), replies: 1, tokens: TOKENS, cost, ..Spent::default() };
    let calls = (0..301).map(|number| (format!("tool{number}"), number == 0)).collect();
    let mut rows = Spending::of_reply(reply.clone(), calls);
    assert_eq!(rows.0.len(), 65);
    assert_eq!(rows.summary(), "1 model turn(s) with 1300 token(s) ($0.0010)");
    rows.shed();
    assert_eq!(rows.0, [Spent { model: "*".into(), calls: 301, blocked: 1, ..reply }]);
}

#[test]
fn what_geminis_own_tools_fetch_is_input() {
    let usage = json!({"promptTokenCount": 10, "toolUsePromptTokenCount": 900});
    assert_eq!(stream(&[json!({"usageMetadata": usage})]).usage.tokens().input, 910);
}
