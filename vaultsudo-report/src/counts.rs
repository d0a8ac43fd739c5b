//! What one record adds to the totals.

use serde::Serialize;
use vaultsudo_common::activity::{Activity, Changes};
use vaultsudo_common::record::Event;
use vaultsudo_common::spending::Spent;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub tokens: u64,
    pub microdollars: u64,
    /// The tokens of models with no known price, which the cost leaves out.
    pub unpriced_tokens: u64,
    pub tool_calls: u64,
    pub commands: u64,
    pub changes: u64,
    pub connections: u64,
    pub requests: u64,
    pub refusals: u64,
}

impl Counts {
    pub fn of(event: &Event) -> Self {
        match event {
            Event::Activity(activity) => Self::of_work(activity),
            Event::Asked { .. } => Self { requests: 1, ..Self::default() },
            _ if event.is_refusal() => Self { refusals: 1, ..Self::default() },
            _ => Self::default(),
        }
    }

    fn of_work(Activity { runs, connects, changes, models, lost, .. }: &Activity) -> Self {
        let work = Self {
            commands: lost.runs.saturating_add(runs.len() as u64),
            changes: changes.iter().map(Changes::total).fold(lost.changes, u64::saturating_add),
            connections: connects
                .iter()
                .map(|it| it.count)
                .fold(lost.connects, u64::saturating_add),
            ..Self::default()
        };
        models.0.iter().map(Self::of_spent).fold(work, Self::plus)
    }

    pub fn of_spent(spent: &Spent) -> Self {
        let tokens = spent.tokens.total();
        Self {
            tokens,
            microdollars: spent.cost.as_ref().map_or(0, |cost| cost.microdollars),
            unpriced_tokens: if spent.cost.is_some() { 0 } else { tokens },
            tool_calls: spent.calls,
            ..Self::default()
        }
    }

    pub fn plus(self, other: Self) -> Self {
        let sum = |of: fn(Self) -> u64| of(self).saturating_add(of(other));
        Self {
            tokens: sum(|it| it.tokens),
            microdollars: sum(|it| it.microdollars),
            unpriced_tokens: sum(|it| it.unpriced_tokens),
            tool_calls: sum(|it| it.tool_calls),
            commands: sum(|it| it.commands),
            changes: sum(|it| it.changes),
            connections: sum(|it| it.connections),
            requests: sum(|it| it.requests),
            refusals: sum(|it| it.refusals),
        }
    }
}
