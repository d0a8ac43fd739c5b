//! Starts the session in which one approved command runs.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use vaultsudo_common::broker::{Disguise, enclose};
use vaultsudo_common::client::abridge;
use vaultsudo_common::demand::Demanded;
use vaultsudo_common::elevation::{Approved, TMPDIR, Wish, variable};
use vaultsudo_common::session::{Account, Session};
use vaultsudo_common::trust::{ALL, Trust};
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::Policy;
use vaultsudo_policy::elevation::{TERMS, fixed_variables};

use super::examine::{Examined, examine};
use super::held;
use crate::daemon::Daemon;
use crate::launch::{self, Order};
use crate::process::Process;
use crate::sessions::{Dossier, Live};
use crate::{id, launcher, limits, undo};

/// What a launch brought that the session's siblings need too. It has no secret of the user's.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Heritage {
    pub proxies: Vec<String>,
    pub trust: Trust,
    pub disguises: Vec<Disguise>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sibling {
    /// Who the command and its supervisor run as.
    pub account: Account,
    pub held: Vec<Bytes>,
    /// The demands on its command. What that starts must meet every other.
    #[serde(default)]
    pub met: Vec<Demanded>,
}

#[derive(Debug)]
pub struct Changed;

impl std::fmt::Display for Changed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("not run: the command or a file that it names changed after the request")
    }
}

impl std::error::Error for Changed {}

/// Gives the session, and the client's end of its channel. The daemon makes that channel, so root
/// writes to no socket of the agent's choosing.
pub async fn start(
    daemon: &Arc<Daemon>,
    parent: &Arc<Live>,
    parents_policy: &Arc<Policy>,
    wish: &Wish,
    found: &Examined,
) -> Result<(Session, UnixStream)> {
    let command = abridge(&found.command.argv);
    let weight = launch::weight(command.clone(), &parent.dossier.places);
    daemon.throttles.admit_launch(parent.dossier.session.uid, weight).await;
    let (launcher, launcher_process) = launcher::connect(&daemon.layout).await?;
    let client = Process::find(parent.dossier.client).context("vaultsudo-run has ended")?;
    let ((near, far), envelope) = (UnixStream::pair()?, enclose(&[])?);

    ensure!(parent.is_running(), "the session has ended");
    ensure!(
        daemon
            .sessions
            .children(parent)
            .filter(|it| !it.has_exited.load(Ordering::Relaxed))
            .count()
            < limits::SIBLINGS,
        "this session has {} elevated commands running, the limit. Let one end first.",
        limits::SIBLINGS
    );
    // A `sudo` command's supervisor is not the user's, and could fill no store that they can use.
    let user = &parent.dossier.user;
    let undo = found.person.is_none().then(|| undo::prepare(&daemon.layout, user)).transpose()?;
    let id = undo::fresh_id(daemon, user);
    let account = found.person.as_ref().map_or(&parent.dossier.user, |it| &it.account).clone();
    let mut places = parent.dossier.places.clone();
    places.protected.push(daemon.layout.tpm_settings().into());
    let live = daemon.sessions.admit(Dossier {
        cgroup: daemon.cgroups.place(&launcher_process, &id)?,
        session: Session {
            id,
            parent: Some(parent.dossier.session.id.clone()),
            rights: Some(found.command.rights.clone()),
            command,
            observe: false,
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            ..parent.dossier.session.clone()
        },
        sibling: Some(Sibling {
            account: account.clone(),
            held: found.held.iter().map(|path| path.as_path().into()).collect(),
            met: parents_policy.demands(&Action::Elevate { command: found.command.clone().into() }),
        }),
        drill: false,
        places,
        supervisor_token: id::token(),
        gateway_token: id::token(),
        ..parent.dossier.clone()
    })?;
    live.current.layers.send_replace(parent.current.layers.borrow().clone());

    let base = daemon.rulebook.refresh();
    let confirm = async {
        held::take(daemon, &live).await?;
        let again = examine(parent, parents_policy, wish).await.context(Changed)?;
        ensure!(again.command == found.command && again.held == found.held, Changed);
        Ok(())
    };
    let plan = async {
        let (confirmed, planned) = tokio::join!(confirm, launch::plan(daemon, &live, base));
        let mut plan = confirmed.and(planned)?;
        let blueprint = &mut plan.blueprint;
        blueprint.charter.undo = undo.flatten();
        match found.person {
            // Root lays the masks, since that user may be shut out of the folders above them.
            Some(_) => blueprint.user = Account { uid: 0, gid: 0, groups: Vec::new() },
            None => blueprint.private = vec![daemon.layout.trust().join(TMPDIR).into()],
        }
        let (argv, cwd) = (found.command.argv.clone(), found.command.cwd.clone());
        let env = environment(daemon, &parent.dossier, found);
        blueprint.approved = Some(Approved { account, argv, env, cwd });
        Ok(plan)
    };
    let order = Order { launcher, client: client.as_fd(), control: far.as_fd(), envelope };
    Ok((launch::build(daemon, &live, order, plan).await?, near))
}

/// Of two with one name, the later counts.
fn environment(daemon: &Daemon, parent: &Dossier, found: &Examined) -> Vec<(Bytes, Bytes)> {
    let Examined { command, person, .. } = found;
    let chosen = command.env.iter().filter_map(variable).map(|(name, it)| (name, Bytes::from(it)));
    let mut env: Vec<_> = chosen.collect();
    env.extend(fixed_variables(&command.rights).map(|(name, value)| (name, value.into())));
    let bundle = Bytes::from(daemon.layout.trust().join(ALL));
    env.extend(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"].map(|name| (name, bundle.clone())));
    let missing = Bytes::from(daemon.layout.missing_programs());
    env.push(("PATH", Bytes([TERMS.path.as_bytes(), b":", &missing.0].concat())));
    let number = |id: u32| Bytes::from(id.to_string().as_str());
    match person {
        Some(person) => env.extend([
            ("HOME", person.home.clone()),
            ("SHELL", person.shell.clone()),
            ("USER", person.name.as_str().into()),
            ("LOGNAME", person.name.as_str().into()),
            ("SUDO_USER", person.asker.as_str().into()),
            ("SUDO_UID", number(parent.user.uid)),
            ("SUDO_GID", number(parent.user.gid)),
        ]),
        None => env.extend([
            ("HOME", parent.session.home.clone()),
            ("TMPDIR", daemon.layout.trust().join(TMPDIR).into()),
        ]),
    }
    env.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
