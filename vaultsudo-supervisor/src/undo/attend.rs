//! What undo does beside the calls: it looks at what the session has written, clears away expired
//! records, and takes orders for a checkpoint from outside.

use std::os::unix::net::UnixListener;
use std::thread;
use std::time::{Duration, Instant};

use vaultsudo_common::wire;

use super::Undo;
use crate::serve::Supervisor;

const TICK: Duration = Duration::from_millis(25);
/// Files are looked at in the session's first pause, and after this long with none.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// How often a file that is open for writing is looked at.
const RECALL: Duration = Duration::from_millis(250);
/// How many files a call may have to wait for.
const BATCH: usize = 32;
const SLOW_CLIENT: Duration = Duration::from_secs(5);

fn with<T>(supervisor: &Supervisor, work: impl FnOnce(&mut Undo) -> T) -> T {
    work(&mut supervisor.state.lock().unwrap().guards.undo)
}

pub fn attend(supervisor: &'static Supervisor) {
    let settle =
        |most| with(supervisor, |undo| undo.recorder.as_mut().is_some_and(|it| it.settle(most)));
    let (mut settled, mut recalled) = (Instant::now(), Instant::now());
    loop {
        thread::sleep(TICK);
        let is_active = with(supervisor, |undo| {
            if let Some((socket, store)) = undo.socket.take().zip(undo.store.clone()) {
                let age = Duration::from_secs(undo.about.keep_seconds);
                let _ = thread::Builder::new().spawn(move || store.expire(age));
                let _ = thread::Builder::new().spawn(move || take_orders(supervisor, &socket));
            }
            if let Some(recorder) = undo.recorder.as_mut().filter(|_| recalled.elapsed() > RECALL) {
                recorder.recall();
                recalled = Instant::now();
            }
            std::mem::take(&mut undo.is_active)
        });
        if is_active && settled.elapsed() < LONGEST_WAIT {
            continue;
        }
        while settle(BATCH) {
            thread::yield_now();
        }
        let is_busy = with(supervisor, |undo| {
            undo.sleeper = (!undo.is_active).then(thread::current);
            undo.sleeper.is_some().then(|| undo.recorder.as_ref().is_some_and(|it| it.is_busy()))
        });
        match is_busy {
            Some(true) => thread::park_timeout(RECALL),
            Some(false) => thread::park(),
            None => {}
        }
        settled = Instant::now();
    }
}

/// The socket is in the user's store, which no session can reach.
fn take_orders(supervisor: &Supervisor, socket: &UnixListener) {
    for client in socket.incoming().map_while(Result::ok) {
        let label = client
            .set_read_timeout(Some(SLOW_CLIENT))
            .and_then(|()| wire::receive::<String>(&client));
        if let Ok(label) = label {
            let _ = wire::send(&client, &with(supervisor, |undo| undo.checkpoint(&label)), &[]);
        }
    }
}
