//! Checks that what was asked, what was approved and what was done are one action.

use std::collections::{HashMap, HashSet};

use vaultsudo_common::demand::Signed;
use vaultsudo_common::{Digest, canonical};

use super::endorsements;
use super::facts::Facts;

/// By session, and by request or grant.
#[derive(Default)]
pub struct Ledger(HashMap<(Option<String>, String), Case>);

#[derive(Default)]
struct Case {
    asked: Option<Digest>,
    /// None until there is a decision.
    is_allowed: Option<bool>,
    /// The actions that the grant of this id answered.
    granted: HashSet<Digest>,
    signed: Vec<Signed>,
}

impl Ledger {
    /// Returns false for an answer or an outcome whose question is not among the records so far.
    pub fn enter(&mut self, facts: &Facts) -> Result<bool, &'static str> {
        let kind = facts.kind();
        let is_question = matches!(kind, "asked" | "never" | "grant_used");
        if !is_question && !matches!(kind, "hold_expired" | "endorsed" | "decided" | "finished") {
            return Ok(true);
        }
        let hash: Digest = facts.text("/hash").parse().map_err(|_| "names no action")?;
        if is_question {
            let action = facts.event.pointer("/question/action");
            let bytes = action.and_then(|action| canonical(action).ok());
            if bytes.map(|bytes| Digest::of(&bytes)) != Some(hash) {
                return Err("has an action that does not match its hash");
            }
        }
        let case = self.0.entry(facts.case()).or_default();
        match kind {
            "asked" if case.asked != Some(hash) => case.signed.clear(),
            "endorsed" => case.signed.push(endorsements::read(facts, hash)?),
            "decided" if case.asked.is_some() => endorsements::uphold(&case.signed, facts)?,
            _ => {}
        }
        match kind {
            "asked" => (case.asked, case.is_allowed) = (Some(hash), None),
            "grant_used" => drop(case.granted.insert(hash)),
            "never" => {}
            "finished" if case.granted.contains(&hash) => {}
            _ if case.asked.is_none() => return Ok(false),
            _ if case.asked != Some(hash) => return Err("names another action than was asked"),
            "decided" => case.is_allowed = case.is_allowed.max(Some(facts.allows())),
            "finished" if case.is_allowed == Some(false) => {
                return Err("gives an outcome for a request that was refused");
            }
            "finished" => return Ok(case.is_allowed.is_some()),
            _ => {}
        }
        Ok(true)
    }
}
