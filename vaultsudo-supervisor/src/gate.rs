//! The one place where a call is let through.

use std::path::PathBuf;
use std::sync::Arc;

use rustix::io::Errno;
use vaultsudo_common::lease::Lease;
use vaultsudo_common::rule::{Citation, Guard};
use vaultsudo_common::{Action, Digest, Verdict};
use vaultsudo_policy::Ruling;

/// The old and the new content of a file, for a diff.
pub struct Versions {
    pub path: PathBuf,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

const AND: &str = " and ";

/// Why a call is not simply allowed.
#[derive(Clone)]
pub struct Objection {
    pub verdict: Verdict,
    pub rule: Citation,
    pub guard: Option<Guard>,
    pub quiet: bool,
    /// About what the file is, not just where it lies. A grant for a folder must not hide that.
    pub is_particular: bool,
    /// No rule speaks of it. Nor must a grant for that hide a rule that somebody wrote.
    pub is_default: bool,
    /// For [`Question::detail`](vaultsudo_common::request::Question::detail).
    pub detail: Option<String>,
    pub versions: Vec<Arc<Versions>>,
    /// See [`Rule::keys`](vaultsudo_common::rule::Rule::keys).
    pub keys: Vec<String>,
    /// Why the change cannot be undone, if the question says so.
    pub loss: Option<String>,
}

impl Objection {
    pub fn of(ruling: Ruling) -> Option<Self> {
        (ruling.verdict != Verdict::Allow).then(|| Self {
            verdict: ruling.verdict,
            rule: ruling.citation(),
            guard: ruling.guard,
            quiet: ruling.rule.quiet,
            is_particular: ruling.rule.guard.is_some(),
            is_default: ruling.is_default(),
            detail: None,
            versions: Vec::new(),
            keys: ruling.rule.keys.clone(),
            loss: None,
        })
    }

    /// One that the supervisor raises from what it sees, and not from a rule.
    pub fn own(verdict: Verdict, name: &str, reason: &str) -> Option<Self> {
        if verdict == Verdict::Ask && crate::elevated::is_sudo() {
            return None;
        }
        let rule = Citation { name: name.into(), reason: reason.into(), origin: None };
        Some(Self {
            verdict,
            rule,
            guard: None,
            quiet: false,
            is_particular: true,
            is_default: false,
            detail: None,
            versions: Vec::new(),
            keys: Vec::new(),
            loss: None,
        })
    }

    pub fn is_never(&self) -> bool {
        self.verdict == Verdict::Never
    }
}

/// Of equals, the first.
pub fn strictest(all: impl IntoIterator<Item = Option<Objection>>) -> Option<Objection> {
    let rank = |o: &Objection| {
        (o.verdict, o.guard.is_none(), o.guard == Some(Guard::Name), o.is_particular, !o.is_default)
    };
    let firm = |o: &Objection| o.verdict == Verdict::Ask && o.guard.is_none() && !o.is_default;
    all.into_iter().flatten().reduce(|a, b| {
        let (mut cited, other) = if rank(&b) > rank(&a) { (b, a) } else { (a, b) };
        // A grant goes by the rule that is cited, and one for either must not pass both.
        if firm(&cited)
            && firm(&other)
            && !cited.rule.name.split(AND).any(|name| name == other.rule.name)
        {
            cited.rule.name.extend([AND, &other.rule.name]);
        }
        cited
    })
}

/// Proof that the gate let this call through. Only the gate makes one, and performing the call
/// consumes it.
#[must_use]
pub struct Permit {
    pub approved: bool,
    _made_here: (),
}

/// Why a handler did not finish.
pub enum Stop {
    /// The call fails, as it would have without VaultSudo.
    Failed(Errno),
    /// It needs a person, or is never allowed.
    Objected(Box<Case>),
    /// It is not the action that was approved.
    Changed,
}

pub struct Case {
    pub action: Action,
    pub objection: Objection,
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

/// A handler runs once when its call arrives, and again from the start after an approval: it pins
/// everything afresh, and the action that it then describes must have the approved hash.
pub struct Gate {
    approval: Option<Digest>,
    spent: bool,
    /// Set if the approval is a grant's. What outlasts the call must end with it.
    pub lease: Option<Lease>,
    /// Why the change cannot be undone. A permit that is given with this set accepts that.
    pub loss: Option<String>,
}

impl Gate {
    pub fn new(approval: Option<Digest>) -> Self {
        Self { approval, spent: false, lease: None, loss: None }
    }

    /// `describe` runs only if the call is not simply allowed. It fails if the call itself would,
    /// so that nobody is asked in vain.
    pub fn decide(
        &mut self,
        objection: Option<Objection>,
        describe: impl FnOnce() -> Result<Action, Errno>,
    ) -> Result<Permit, Stop> {
        match (objection, self.approval) {
            (None, None) => Ok(Permit { approved: false, _made_here: () }),
            (Some(objection), approval) if objection.is_never() || approval.is_none() => {
                Err(Stop::Objected(Box::new(Case { action: describe()?, objection })))
            }
            (_, approval) if !self.spent && approval == Some(describe()?.hash()) => {
                self.spent = true;
                Ok(Permit { approved: true, _made_here: () })
            }
            _ => Err(Stop::Changed),
        }
    }

    /// For a call that changes nothing outside the session. An approved call that has come to
    /// mean such a thing is not what was approved.
    pub fn harmless(&mut self) -> Result<Permit, Stop> {
        self.decide(None, || Err(Errno::PERM)).map_err(|_| Stop::Changed)
    }

    pub fn holds_approval(&self) -> bool {
        self.approval.is_some()
    }

    pub fn is_spent(&self) -> bool {
        self.spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connect(port: u16) -> Result<Action, Errno> {
        Ok(Action::Connect { to: ([127, 0, 0, 1], port).into() })
    }

    fn approved(port: u16) -> Gate {
        Gate::new(Some(connect(port).unwrap().hash()))
    }

    fn objection(verdict: Verdict) -> Option<Objection> {
        Objection::own(verdict, "rule", "")
    }

    #[test]
    fn an_approval_serves_its_own_action_once() {
        let mut gate = approved(1);
        assert!(matches!(gate.decide(objection(Verdict::Ask), || connect(2)), Err(Stop::Changed)));
        assert!(matches!(gate.decide(None, || connect(2)), Err(Stop::Changed)));
        assert!(gate.decide(objection(Verdict::Ask), || connect(1)).is_ok());
        assert!(matches!(gate.decide(objection(Verdict::Ask), || connect(1)), Err(Stop::Changed)));
    }

    #[test]
    fn two_rules_that_ask_are_both_cited() {
        let ask = |name| Objection::own(Verdict::Ask, name, "");
        assert_eq!(strictest([ask("a"), ask("b"), ask("a")]).unwrap().rule.name, "a and b");
        assert_eq!(strictest([ask("a"), objection(Verdict::Never)]).unwrap().rule.name, "rule");
    }

    #[test]
    fn never_beats_an_approval() {
        let refused = approved(1).decide(objection(Verdict::Never), || connect(1));
        assert!(matches!(refused, Err(Stop::Objected(case)) if case.objection.is_never()));
    }
}
