use serde_json::json;
use tempfile::TempDir;
use vaultsudo_common::Action;
use vaultsudo_common::action::Target;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::{Approver, Channel, Proof};
use vaultsudo_common::rule::Citation;

use super::*;
use crate::cgroup::Whereabouts;
use crate::journal::Journal;

const SAM: Approver = Approver { uid: 1000, via: Channel::Socket, proof: Proof::PeerCredentials };
const YES: Decision = Decision::Approved { by: SAM };

struct Office {
    root: TempDir,
    requests: Requests,
}

impl Office {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let chain = vaultsudo_audit::Chain::open(&Layout::under(root.path())).unwrap();
        Self { root, requests: Requests::new(Recorder::start(chain, Journal::unread())) }
    }

    fn ask(&self, live: &Arc<Live>, path: &str) -> Arc<Pending> {
        let question = Question {
            diff: None,
            folder: None,
            action: Action::Delete {
                file: Target { path: path.into(), folder: None, object: None },
            },
            rule: Citation { name: "outside".into(), reason: String::new(), origin: None },
            processes: Vec::new(),
            detail: Some("1 file\x1b[2J".into()),
        };
        self.requests.open(live.clone(), Case::new(live, question))
    }

    fn recorded_decisions(&self) -> Vec<Decision> {
        let layout = Layout::under(self.root.path());
        let decision = |event| match event {
            Event::Decided { decision, .. } => Some(decision),
            _ => None,
        };
        let records = vaultsudo_audit::read(&layout).unwrap();
        records.filter_map(|record| decision(record.unwrap().entry.event)).collect()
    }
}

fn session(id: &str, uid: u32, timeout_ms: u64) -> Arc<Live> {
    let dossier = json!({
        "version": 1, "drill": false, "supervisor_token": "s", "gateway_token": "g", "cgroup": "/",
        "session": {
            "id": id, "uid": uid, "command": ["/bin/claude"], "home": "/home/sam",
            "timeout_ms": timeout_ms, "started": "",
        },
        "places": { "home": "/home/sam", "hidden": [], "protected": [], "socket": "/s" },
        "user": { "uid": uid, "gid": uid, "groups": [] },
        "client": { "pid": 1, "started": 1 },
    });
    Arc::new(Live::new(serde_json::from_value(dossier).unwrap()))
}

fn user(uid: u32) -> Party {
    Party { uid, whereabouts: Whereabouts::Outside }
}

#[tokio::test]
async fn the_summary_names_the_agent_and_escapes_its_text() {
    let pending = Office::new().ask(&session("a", 1000, 90_000), "/home/sam/a\nb");
    assert_eq!(pending.case.summary, r"claude wants to delete ~/a\nb (1 file\u{1b}[2J)");
}

#[tokio::test]
async fn the_first_answer_wins_and_is_in_the_chain_before_anyone_hears() {
    let office = Office::new();
    let pending = office.ask(&session("a", 1000, 90_000), "/a");
    assert!(office.requests.decide(&pending, YES));
    assert!(!office.requests.decide(&pending, Decision::Cancelled));
    assert_eq!(pending.closed().await, YES);
    assert_eq!(office.recorded_decisions(), [YES]);
}

#[tokio::test]
async fn an_approval_that_beats_the_timer_but_not_the_clock_is_too_late() {
    let office = Office::new();
    let pending = office.ask(&session("a", 1000, 0), "/a");
    office.requests.decide(&pending, YES);
    assert_eq!(pending.closed().await, Decision::Expired);
    let error = office.requests.find(&user(1000), &pending.id).err().unwrap();
    assert!(error.to_string().contains("has expired"));
}

#[tokio::test]
async fn another_user_learns_nothing() {
    let office = Office::new();
    let (_, mut notices) = office.requests.watch(user(1001), None);
    let pending = office.ask(&session("a", 1000, 90_000), "/a");
    let refusal = || office.requests.find(&user(1001), &pending.id).err().unwrap().to_string();
    assert!(refusal().starts_with("there is no request"));
    office.requests.decide(&pending, YES);
    pending.closed().await;
    assert!(refusal().starts_with("there is no request"));
    assert!(notices.try_recv().is_err());
}

#[tokio::test]
async fn a_full_session_is_refused_and_its_neighbour_is_not() {
    let (office, full) = (Office::new(), session("a", 1000, 90_000));
    (0..limits::REQUESTS_PER_SESSION).for_each(|_| drop(office.ask(&full, "/a")));
    let refused = office.ask(&full, "/a").closed().await;
    assert!(matches!(refused, Decision::Unavailable { cause } if cause.contains("limit of 256")));
    office.ask(&session("b", 1000, 90_000), "/a");
    assert_eq!(office.requests.all().len(), limits::REQUESTS_PER_SESSION + 1);
}

#[tokio::test]
async fn nothing_opens_for_an_ended_session_or_a_stopping_daemon() {
    let (office, ended) = (Office::new(), session("a", 1000, 90_000));
    ended.end(None);
    assert_eq!(office.ask(&ended, "/a").closed().await, Decision::Cancelled);
    let running = session("b", 1000, 90_000);
    office.ask(&running, "/a");
    office.requests.stop().await;
    assert_eq!(office.ask(&running, "/a").closed().await, stopping());
    assert_eq!(office.recorded_decisions(), [Decision::Cancelled, stopping(), stopping()]);
}
