//! `policy suggest`.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result};
use vaultsudo_common::record::Event;
use vaultsudo_common::request::{Decision, Question};
use vaultsudo_common::session::Session;
use vaultsudo_common::text::printable;
use vaultsudo_policy::{Asked, Profile, suggest};
use vaultsudo_redact::MARK;

use super::{in_force, places};
use crate::commands::{audit, output};

pub fn run(wanted: Option<&str>) -> Result<()> {
    let (session, asked) = history(wanted)?;
    let workspace = session.workspace.as_ref().map(|path| path.as_path().into());
    let places = places(session.home.as_path().into(), workspace)?;
    let profile = Profile::named(session.profile.as_deref().unwrap_or("none"))?;
    let (policy, _) = in_force(&places, profile.as_ref())?;
    output::print(&suggest(&session, &policy, &asked))
}

/// A session's record. Ids are used again, so the latest with that id counts.
fn history(wanted: Option<&str>) -> Result<(Session, Vec<Asked>)> {
    let me = rustix::process::getuid();
    let mut sessions: HashMap<String, Told> = HashMap::new();
    let mut latest = None;
    for record in audit::records()? {
        let entry = record??.entry;
        let Some(id) = entry.session.filter(|id| wanted.is_none_or(|it| it == id)) else {
            continue;
        };
        match (entry.event, sessions.get_mut(&id)) {
            (Event::SessionStarted { session, drill: false, .. }, _)
                if me.is_root() || session.uid == me.as_raw() =>
            {
                sessions
                    .insert(id, Told { session, questions: Vec::new(), denied: HashSet::new() });
            }
            (Event::Asked { request, question, .. }, Some(told)) => {
                told.questions.push((request, question));
                latest = Some(id);
            }
            (Event::Decided { request, decision: Decision::Denied { .. }, .. }, Some(told)) => {
                told.denied.insert(request);
            }
            _ => {}
        }
    }
    let Told { session, questions, denied } =
        wanted.or(latest.as_deref()).and_then(|id| sessions.remove(id)).with_context(|| {
            let which = wanted.map_or("that asked anything".into(), printable);
            format!("you have no session {which} on record. Try `vaultsudo-run --observe` first.")
        })?;
    // A marker in a rule would be read as a pattern, so it is left out as a denial is.
    let asked = |(request, question): (String, Question)| {
        let is_redacted = question.action.describe(Path::new("/")).contains(MARK);
        Asked { denied: denied.contains(&request) || is_redacted, question }
    };
    Ok((session, questions.into_iter().map(asked).collect()))
}

struct Told {
    session: Session,
    /// Each with the id of its request.
    questions: Vec<(String, Question)>,
    denied: HashSet<String>,
}
