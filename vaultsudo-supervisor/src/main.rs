//! Judges and performs the calls that a session's seccomp filter traps.
//!
//! One call goes: [`call`] copies its arguments, [`walk`] pins what they name, [`view`] finds where
//! that really is, [`guards`] gathers what policy has against it, the [`gate`] decides, and a
//! handler in [`calls`] performs it. [`serve`] runs that, and [`hold`] waits for a person.

mod activity;
mod brief;
mod call;
mod caller;
mod calls;
mod cores;
mod crew;
mod databases;
mod drafts;
mod elevated;
mod foresight;
mod gate;
mod gateway;
mod guards;
mod hold;
mod keys;
mod leases;
mod patience;
mod probes;
mod remotes;
mod serve;
mod sys;
mod undo;
mod view;
mod walk;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use vaultsudo_common::control::Supervising;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::line::Commission;
use vaultsudo_common::rule::Rule;
use vaultsudo_common::session::{Charter, Places};
use vaultsudo_common::warden::{News, Task};
use vaultsudo_common::wire;
use vaultsudo_policy::{Links, Policy};

use crate::drafts::Drafts;
use crate::gateway::Gateway;
use crate::guards::{Guards, Scratch};
use crate::serve::{State, Supervisor};
use crate::view::Views;

fn main() -> Result<()> {
    let Commission { charter, mut rules, line, peer, rest } = Commission::accept()?;
    let [init, ledger, keeper, probes] =
        rest.try_into().ok().context("the launcher sends four descriptors")?;
    elevated::begin(&charter.session);
    let mut links = Links::default();
    let (listener, keys, mut state) = match prepare(&charter, &rules, &mut links, &init, ledger) {
        Ok(prepared) => prepared,
        Err(error) => {
            // The init reports this and exits, and the keeper then ends this process.
            let _ = wire::send(&init, &Err::<Supervising, _>(format!("{error:#}")), &[]);
            loop {
                thread::park();
            }
        }
    };
    let Charter { session, places, proxies, .. } = charter;
    let gateway = Gateway::new(peer);
    state.memory.remotes.refresh(&gateway, &session, &state.views);
    state.guards.keyed = guards::Keyed::receive(&keeper)?;
    let at_launch = state.guards.policy.clone();
    let supervisor = Supervisor {
        caches: calls::Caches { paths: at_launch.caches(), keeper },
        session,
        proxies,
        listener,
        line,
        gateway,
        keys,
        crew: crew::Crew::default(),
        callers: Mutex::default(),
        drafts: Drafts::default(),
        activity: activity::Log::default(),
        leases: leases::Leases::new()?,
        state: Mutex::new(state),
    };
    let supervisor: &'static Supervisor = Box::leak(Box::new(supervisor));

    thread::spawn(move || {
        supervisor.line.follow(|news| match news {
            News::Grants(roll) => {
                if roll.is_suspended && !supervisor.leases.is_suspended() {
                    supervisor.state.lock().unwrap().memory.intents = Default::default();
                }
                supervisor.leases.update(roll);
            }
            News::Rules(latest) if latest == rules => {}
            News::Rules(latest) => {
                let policy =
                    compile(&latest, &places, &mut links).expect("the daemon checked these rules");
                supervisor.state.lock().unwrap().guards.policy = policy;
                rules = latest;
            }
        })
    });
    thread::spawn(move || {
        // Started from here, since the command's `execve` is waiting for the first thread.
        thread::spawn(move || probes::Probes::hear(supervisor, &at_launch, probes));
        thread::spawn(|| supervisor.activity.report(&supervisor.line));
        thread::spawn(|| leases::enforce(supervisor));
        thread::spawn(move || undo::attend(supervisor));
        thread::spawn(|| supervisor.gateway.answer(&supervisor.session, &supervisor.activity));
        // The init asks once every process is gone, and ends the session on the answer.
        let exit = wire::receive(&init)?;
        supervisor.drafts.wait_for_all();
        supervisor.state.lock().unwrap().guards.undo.finish();
        if let Some(exit) = exit {
            // With no daemon, the session's end is recorded without it.
            let _ = supervisor.line.deliver(Task::Exited(exit));
        }
        supervisor.activity.finish();
        wire::send(&init, &(), &[])
    });
    supervisor.serve();
    // Another thread has taken over.
    loop {
        thread::park();
    }
}

fn prepare(
    charter: &Charter,
    rules: &[Rule],
    links: &mut Links,
    init: &OwnedFd,
    ledger: OwnedFd,
) -> Result<(sys::Listener, keys::Keys, State)> {
    sys::ignore_lease_breaks();
    let policy = compile(rules, &charter.places, links)?;
    let mut scratch = Scratch::new(ledger);
    let tmpdir = scratch.tmpdir().context("cannot make the project's folder in /tmp")?;
    let undo = undo::Undo::new(charter, tmpdir.clone());
    let ((), mut fds) = wire::receive_with_fds(init)?;
    let keys = keys::Keys::new(if fds.len() > 3 { fds.pop() } else { None });
    let [listener, root, input] =
        fds.try_into().ok().context("the init sends three descriptors")?;
    sys::can_take_descriptors().context(
        "the system call pidfd_getfd is refused here. Allow it in the container's filter",
    )?;
    let views = Views::new(root, input).context("cannot see the session's mounts")?;
    wire::send(init, &Ok::<_, String>(Supervising { tmpdir: tmpdir.into() }), &[])?;
    Ok((
        sys::Listener::new(listener),
        keys,
        State::new(views, Guards::new(policy, scratch, undo, charter.places.workspace.as_ref())),
    ))
}

fn compile(rules: &[Rule], places: &Places, links: &mut Links) -> Result<Arc<Policy>> {
    let rules = links.follow(&Local, rules, places);
    Ok(Arc::new(Policy::new(&rules, places, |path| Local.locate(path))?))
}
