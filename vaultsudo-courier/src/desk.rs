//! What the courier holds, and its errands.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use vaultsudo_audit::Record;
use vaultsudo_common::courier::{Answer, Brief, Errand, Settings, State};
use vaultsudo_common::text::printable;
use vaultsudo_common::time::BootTime;
use vaultsudo_courier::http::Client;

use crate::alert::Alert;
use crate::ciba;
use crate::lookout::Lookout;
use crate::outbox::Outbox;
use crate::thresholds::Thresholds;

/// How long a receiver has to answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// How often a threshold that was passed is looked at, with no new record.
const TICK: Duration = Duration::from_secs(1);

/// The settings in force, ready for use.
pub struct Setup {
    pub settings: Settings,
    pub client: Client,
    /// The web page's.
    pub origin: String,
    /// This machine's name.
    pub host: String,
}

pub struct Desk {
    setup: Mutex<Arc<Setup>>,
    outboxes: Mutex<Vec<Arc<Outbox>>>,
    lookout: Mutex<Lookout>,
    thresholds: Mutex<Thresholds>,
}

impl Desk {
    pub fn open(brief: Brief) -> Arc<Self> {
        let desk = Arc::new(Self {
            setup: Mutex::new(Setup::of(brief)),
            outboxes: Mutex::default(),
            lookout: Mutex::default(),
            thresholds: Mutex::default(),
        });
        desk.arrange();
        let ticking = desk.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(TICK);
                ticking.raise(&ticking.thresholds, |all| all.settle(BootTime::now()));
            }
        });
        desk
    }

    pub fn rebrief(&self, brief: Brief) {
        *self.setup.lock().unwrap() = Setup::of(brief);
        self.arrange();
    }

    pub fn setup(&self) -> Arc<Setup> {
        self.setup.lock().unwrap().clone()
    }

    /// A receiver that keeps its name and its kind keeps its queue.
    fn arrange(&self) {
        let setup = self.setup();
        self.raise(&self.thresholds, |all| all.replace(&setup.settings.thresholds));
        let mut outboxes = self.outboxes.lock().unwrap();
        let mut old = std::mem::take(&mut *outboxes);
        for receiver in &setup.settings.receivers {
            let kept = old.extract_if(.., |it| it.readdress(receiver, &setup)).next();
            outboxes.push(kept.unwrap_or_else(|| Outbox::open(receiver, &setup)));
        }
        old.iter().for_each(|outbox| outbox.close());
    }

    pub fn perform(&self, errand: Errand) -> Result<Answer> {
        match errand {
            Errand::Ciba(errand) => ciba::perform(&self.setup().client, errand).map(Answer::Ciba),
            Errand::Status => {
                Ok(Answer::States(self.outboxes(None).iter().map(|it| it.state()).collect()))
            }
            Errand::Test { receiver } => Ok(Answer::States(self.test(receiver.as_deref()))),
            Errand::Observe { lines } => {
                let records = parse(&lines);
                self.raise(&self.lookout, |lookout| lookout.observe(&records));
                Ok(Answer::Done)
            }
            Errand::Count { lines, is_start } => {
                let (records, mut have_started) = (parse(&lines), false);
                self.raise(&self.thresholds, |all| {
                    if is_start {
                        all.start();
                    }
                    have_started = all.have_started();
                    all.count_all(&records)
                });
                Ok(if have_started { Answer::Done } else { Answer::Rewind })
            }
            Errand::Export { receiver, lines, head } => {
                let outbox = self.outboxes(Some(&receiver)).pop().context("no such receiver")?;
                let pause = outbox.export(&parse(&lines), head.as_deref());
                Ok(pause.map_or(Answer::Done, Answer::Later))
            }
        }
    }

    /// The source stays locked meanwhile, so that no alert overtakes the one that it closes.
    fn raise<T>(&self, source: &Mutex<T>, find: impl FnOnce(&mut T) -> Vec<Alert>) {
        let mut source = source.lock().unwrap();
        let alerts = find(&mut source);
        if !alerts.is_empty() {
            self.outboxes(None).iter().for_each(|outbox| outbox.post(&alerts));
        }
    }

    fn test(&self, name: Option<&str>) -> Vec<State> {
        let outboxes = self.outboxes(name);
        thread::scope(|scope| {
            let tests: Vec<_> = outboxes.iter().map(|it| scope.spawn(|| it.test())).collect();
            tests.into_iter().filter_map(|test| test.join().ok()).collect()
        })
    }

    fn outboxes(&self, name: Option<&str>) -> Vec<Arc<Outbox>> {
        let all = self.outboxes.lock().unwrap();
        all.iter().filter(|it| name.is_none_or(|name| it.name == name)).cloned().collect()
    }
}

impl Setup {
    fn of(Brief { settings, roots, origin }: Brief) -> Arc<Self> {
        let host = printable(&rustix::system::uname().nodename().to_string_lossy());
        Arc::new(Self { settings, client: Client::new(&roots, PATIENCE), origin, host })
    }
}

/// The daemon has parsed each of them.
fn parse(lines: &[String]) -> Vec<Record> {
    lines.iter().filter_map(|line| Record::parse(line).ok()).collect()
}
