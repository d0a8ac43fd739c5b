//! One call can pass the gateway, a hook and an MCP proxy, in that order. It asks at the first.

use std::collections::VecDeque;

use vaultsudo_common::Digest;
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::rule::Citation;
use vaultsudo_common::time::BootTime;
use vaultsudo_common::tool::{Call, Name, Via, squash};

use crate::limits;

/// The latest calls that were let through, oldest first.
#[derive(Default)]
pub struct Passes(VecDeque<Pass>);

pub struct Pass {
    name: Name,
    content: Digest,
    /// The last stage that it has passed.
    via: Via,
    until: BootTime,
    approval: Option<Approval>,
}

/// The rule that asks about a call, and all that is demanded of the answer.
pub type Grounds = (Citation, Vec<Demanded>);

struct Approval {
    via: Via,
    rule: Grounds,
    /// The agent can send any `content` that it likes, so this is of what the person was shown.
    shown: Digest,
}

impl Passes {
    /// The same call's pass from an earlier stage.
    pub fn take(&mut self, call: &Call) -> Option<Pass> {
        let now = BootTime::now();
        self.0.retain(|pass| now < pass.until);
        let is_earlier = |pass: &Pass| {
            pass.via < call.via && pass.content == call.content && pass.is_for(&call.name)
        };
        self.0.remove(self.0.iter().position(is_earlier)?)
    }

    /// For a call that needed no question here.
    pub fn pass_on(&mut self, call: &Call, earlier: Option<Pass>) {
        match earlier {
            Some(pass) => self.keep(Pass { via: call.via, ..pass }),
            None => self.issue(call, None),
        }
    }

    /// `approved` is the rule under which a person approved this very call.
    pub fn issue(&mut self, call: &Call, approved: Option<&Grounds>) {
        let (name, content, via) = (call.name.clone(), call.content, call.via);
        let approval =
            approved.map(|rule| Approval { via, rule: rule.clone(), shown: shown(call) });
        self.keep(Pass {
            name,
            content,
            via,
            until: BootTime::after(limits::RETRY_LIFE),
            approval,
        });
    }

    fn keep(&mut self, pass: Pass) {
        if pass.via == Via::Mcp {
            return;
        }
        if self.0.len() == limits::PASSES {
            self.0.remove(self.0.iter().position(|old| old.approval.is_none()).unwrap_or(0));
        }
        self.0.push_back(pass);
    }
}

impl Pass {
    /// Where a person approved this call under this rule.
    pub fn approval_of(&self, call: &Call, rule: &Grounds) -> Option<Via> {
        let approval = self.approval.as_ref()?;
        (approval.rule == *rule && approval.shown == shown(call)).then_some(approval.via)
    }

    /// A model may know a tool without its server, and the gateway knows a server by its host.
    fn is_for(&self, name: &Name) -> bool {
        let (ours, theirs) = (squash(self.name.server()), name.server());
        let is_its_host =
            theirs.contains('.') && theirs.split('.').any(|it| squash(it).starts_with(&ours));
        squash(self.name.leaf()) == squash(name.leaf())
            && match (self.name.namespace(), name.namespace()) {
                ("builtin", "mcp") => true,
                (earlier, later) => earlier == later && (ours == squash(theirs) || is_its_host),
            }
    }
}

fn shown(call: &Call) -> Digest {
    Digest::of(
        &serde_json::to_vec(&(&call.fields, call.omitted, &call.flags, call.risk()))
            .expect("it is plain data"),
    )
}
