//! Compiles `syscalls.toml` into the session's seccomp program.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;

use anyhow::{Context, Result, anyhow};
use libseccomp::{ScmpAction, ScmpArgCompare, ScmpCompareOp, ScmpFilterContext, ScmpSyscall};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Deserialize;

use crate::sys;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct List {
    trap: Vec<String>,
    allow: Vec<String>,
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    calls: BTreeMap<String, u32>,
    then: Then,
    is: Vec<(u64, u64)>,
    and: Option<Also>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Also {
    arg: u32,
    is: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Then {
    Allow,
    Trap,
    /// Succeed, and do nothing.
    Pretend,
}

pub struct Filter(Vec<u64>);

impl Filter {
    pub fn compile() -> Result<Self> {
        let list: List = toml::from_str(include_str!("../syscalls.toml"))?;
        let refuse = ScmpAction::Errno(libc::ENOSYS);
        let mut context = ScmpFilterContext::new(refuse)?;
        // A binary search, where the default is one comparison after another.
        context.set_act_badarch(refuse)?.set_ctl_optimize(2)?;
        let mut add = |then: Then, name: &str, tests: &[ScmpArgCompare]| -> Result<()> {
            let action = match then {
                Then::Allow => ScmpAction::Allow,
                Then::Trap => ScmpAction::Notify,
                Then::Pretend => ScmpAction::Errno(0),
            };
            ScmpSyscall::from_name(name)
                .and_then(|call| context.add_rule_conditional(action, call, tests).map(drop))
                .with_context(|| format!("cannot add {name} to the seccomp filter"))
        };
        list.trap.iter().try_for_each(|name| add(Then::Trap, name, &[]))?;
        list.allow.iter().try_for_each(|name| add(Then::Allow, name, &[]))?;
        for case in &list.case {
            for (name, &arg) in &case.calls {
                for first in tests(arg, &case.is) {
                    match &case.and {
                        None => add(case.then, name, &[first])?,
                        Some(also) => tests(also.arg, &also.is)
                            .try_for_each(|second| add(case.then, name, &[first, second]))?,
                    }
                }
            }
        }
        let mut exported = File::from(memfd_create("filter", MemfdFlags::CLOEXEC)?);
        context.export_bpf(&exported)?;
        let mut bytes = Vec::new();
        exported.rewind()?;
        exported.read_to_end(&mut bytes)?;
        Ok(Self(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()))
    }

    /// Confines this process and all that it starts. Returns the listener for the supervisor.
    pub fn install(&self) -> Result<OwnedFd> {
        sys::install_filter(&self.0).map_err(|error| match error.raw_os_error() {
            Some(libc::EBUSY) => anyhow!(
                "something above VaultSudo already holds a seccomp listener, and Linux allows one. \
                 On WSL2, set networkingMode=nat in .wslconfig; in a container, turn off its \
                 system-call interception"
            ),
            Some(libc::EINVAL) => {
                anyhow!("this kernel refused the seccomp filter. Use Linux 6.1 or later")
            }
            _ => anyhow!("cannot install the seccomp filter: {error}"),
        })
    }
}

fn tests(arg: u32, pairs: &[(u64, u64)]) -> impl Iterator<Item = ScmpArgCompare> {
    let test =
        move |&(mask, value)| ScmpArgCompare::new(arg, ScmpCompareOp::MaskedEqual(mask), value);
    pairs.iter().map(test)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// libseccomp does not say which of two overlapping rules wins.
    #[test]
    fn no_call_has_two_fates() {
        let list: List = toml::from_str(include_str!("../syscalls.toml")).unwrap();
        let meet = |a: &[(u64, u64)], b: &[(u64, u64)]| {
            a.iter().any(|a| b.iter().any(|b| (a.1 ^ b.1) & a.0 & b.0 == 0))
        };
        for (i, a) in list.case.iter().enumerate() {
            for name in a.calls.keys() {
                assert!(!list.trap.contains(name) && !list.allow.contains(name), "{name}");
                for b in list.case[..i].iter().filter(|b| b.calls.contains_key(name)) {
                    let apart = match (&a.and, &b.and) {
                        (Some(x), Some(y)) => x.arg == y.arg && !meet(&x.is, &y.is),
                        _ => false,
                    };
                    assert!(apart || !meet(&a.is, &b.is), "cases of {name} overlap");
                }
            }
        }
        assert!(list.trap.iter().all(|name| !list.allow.contains(name)));
    }
}
