//! A dry run with no daemon, which goes by the policy files as `policy explain` does.

use std::io::{self, ErrorKind, Write};
use std::sync::Once;

use anyhow::{Error, Result};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::Decision;
use vaultsudo_common::tool::{Context, Judgement, Name, Via};
use vaultsudo_common::{Action, Verdict, wire};
use vaultsudo_policy::Fence;
use vaultsudo_tools::{Json, classify};

use super::Answer;
use crate::commands::scope;
use crate::run::workspace;

const NOTE: &str = "no daemon is running, so this goes by the policy files, with no grants and \
                    no session's scope";

pub fn is_daemon_down() -> bool {
    wire::connect(&Layout::from_env().socket())
        .is_err_and(|it| matches!(it.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused))
}

pub(super) fn check(name: Name, arguments: &Json, scope: Option<&str>) -> Result<Answer> {
    static NOTED: Once = Once::new();
    NOTED.call_once(|| _ = writeln!(io::stderr(), "vaultsudo: {NOTE}"));
    let (home, workspace) = workspace::here()?;
    let policy = scope::policy(&home, workspace.as_deref())?;
    let fence =
        scope.map(|name| policy.scope(name)).transpose().map_err(Error::msg)?.map(Fence::new);
    let folder = std::env::current_dir()?.into();
    let context = Context { home: home.clone().into(), folder, in_session: false };
    let mut call = match classify(name, arguments, Via::Check, &context) {
        Ok(call) => Box::new(call),
        Err(error) => return Ok(Answer::failure("bad-input", &error.into())),
    };
    call.setting.category = policy.category_for(&call);
    let ruling = policy.judge_tool(&call);
    let (verdict, rule) = match fence.filter(|fence| !fence.admits(&call.name)) {
        Some(fence) if ruling.verdict != Verdict::Never => (Verdict::Never, fence.citation()),
        _ => (ruling.verdict, ruling.citation()),
    };
    let decision = (verdict == Verdict::Never).then(|| Decision::Never { rule: rule.clone() });
    let (tool, flags) = (Some(call.name.clone()), call.flags.clone());
    let action = Action::Tool { call };
    let judgement = Judgement::new(&action, || action.describe(&home), verdict, rule, decision);
    Ok(Answer { tool, flags, ..Answer::of(judgement) })
}
