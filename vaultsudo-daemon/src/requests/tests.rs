use serde_json::json;
use tempfile::TempDir;
use vaultsudo_common::Action;
use vaultsudo_common::action::Target;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::request::{Channel, Proof, Question};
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
        let recorder = Recorder::start(chain, Journal::unread());
        let grants = Grants::new(&Layout::under(root.path()), recorder.clone(), Journal::unread());
        Self { root, requests: Requests::new(recorder, Arc::new(grants)) }
    }

    fn ask(&self, live: &Arc<Live>, path: &str) -> Arc<Pending> {
        self.hold(live, path, "outside").pending
    }

    fn hold(&self, live: &Arc<Live>, path: &str, rule: &str) -> Hold {
        let question = Question {
            diff: None,
            folder: None,
            action: Action::Delete {
                file: Target { path: path.into(), folder: None, object: None },
            },
            rule: Citation { name: rule.into(), reason: String::new(), origin: None },
            processes: Vec::new(),
            detail: Some("1 file\x1b[2J".into()),
        };
        self.requests.hold(live.clone(), Case::new(live, question), None)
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
    Party { uid, whereabouts: Whereabouts::Outside, among: None }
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
    let long_ago = serde_json::from_value(json!(0)).unwrap();
    pending.calls.send_modify(|calls| calls.closes = long_ago);
    office.requests.approve(&pending, SAM, None);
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
    (0..limits::REQUESTS_PER_SESSION).for_each(|n| drop(office.ask(&full, &format!("/{n}"))));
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
    // A refusal waits only so long for its record.
    office.requests.recorder.queue([]).durable().await.unwrap();
    assert_eq!(office.recorded_decisions(), [Decision::Cancelled, stopping(), stopping()]);
}

#[tokio::test]
async fn a_late_approval_serves_one_equal_call_until_its_time_is_up() {
    let (office, live) = (Office::new(), session("a", 1000, 90_000));
    let approve_late = |path| {
        let pending = office.ask(&live, path);
        assert!(office.requests.leave(&pending, true));
        assert!(office.requests.approve(&pending, SAM, None));
    };
    let is_held = |live, path, rule| office.hold(live, path, rule).until.is_some();
    let other = session("b", 1000, 90_000);
    approve_late("/a");
    assert!(is_held(&other, "/a", "outside") && is_held(&live, "/a", "hard-link"));
    assert!(!is_held(&live, "/a", "outside"));
    assert!(is_held(&live, "/a", "outside"));

    approve_late("/b");
    office.requests.desk.lock().unwrap().retries[0].1 = BootTime::now();
    assert!(is_held(&live, "/b", "outside"));
}

#[tokio::test]
async fn an_overdue_request_closes_by_itself_and_a_retry_cannot_cancel_it() {
    let (office, live) = (Office::new(), session("a", 1000, 90_000));
    let pending = office.ask(&live, "/a");
    office.requests.leave(&pending, true);
    assert!(Arc::ptr_eq(&office.ask(&live, "/a"), &pending));
    office.requests.leave(&pending, false);
    pending.calls.send_modify(|calls| calls.closes = BootTime::after(Duration::from_millis(20)));
    assert_eq!(pending.closed().await, Decision::Expired);
}

#[tokio::test]
async fn a_flood_makes_room_for_a_rare_request_and_cannot_push_one_out() {
    let (office, live) = (Office::new(), session("a", 1000, 90_000));
    let overdue = office.hold(&live, "/real", "deploys").pending;
    office.requests.leave(&overdue, true);
    let flood: Vec<_> =
        (1..limits::REQUESTS_PER_SESSION).map(|n| office.ask(&live, &format!("/{n}"))).collect();

    office.requests.leave(&flood[7], true);
    assert!(office.hold(&live, "/more", "outside").until.is_some());
    assert_eq!(flood[7].closed().await, Decision::Expired);
    assert!(office.hold(&live, "/still-more", "outside").until.is_none());

    let rare = office.hold(&live, "/rare", "publishing").pending;
    let neighbour = office.ask(&session("b", 1000, 90_000), "/a");
    let listed = office.requests.list(&user(1000));
    assert_eq!(listed.len(), limits::REQUESTS_PER_SESSION + 1);
    let ids = [&listed[0], &listed[1], &listed[2], listed.last().unwrap()].map(|it| &it.id);
    assert_eq!(ids, [&neighbour.id, &rare.id, &flood[0].id, &overdue.id]);
}

#[tokio::test]
async fn equal_calls_leave_room_for_other_requests() {
    let (office, live) = (Office::new(), session("a", 1000, 90_000));
    (0..2 * limits::CALLS_PER_SESSION).for_each(|_| drop(office.ask(&live, "/a")));
    office.ask(&live, "/b");
    let waiting: Vec<_> = office.requests.all().iter().map(|pending| pending.waiting()).collect();
    assert_eq!(waiting, [limits::CALLS_PER_SESSION, 1]);
}

#[test]
fn a_full_daemon_refuses_a_new_users_session() {
    let sessions = crate::sessions::Sessions::default();
    let admit = |n: usize| sessions.admit(session(&n.to_string(), n as u32, 1).dossier.clone());
    assert!((0..limits::SESSIONS).all(|n| admit(n).is_ok()));
    let refusal = admit(limits::SESSIONS).err().unwrap().to_string();
    assert!(refusal.contains("the daemon has 1024 sessions, its limit"), "{refusal}");
}

#[tokio::test]
async fn a_full_daemon_refuses_one_more_request_of_the_busiest_session() {
    let case = Office::new().ask(&session("a", 0, 1), "/a").case.clone();
    let lives: Vec<_> = (0..64).map(|n| session(&n.to_string(), n, 1)).collect();
    let request = |n: usize| {
        let pending = Pending::new(n.to_string(), lives[n % 64].clone(), case.clone());
        pending.board(BootTime::now());
        Arc::new(pending)
    };
    let open: Vec<_> = (0..limits::REQUESTS).map(request).collect();
    assert!(matches!(crowd::room(&open[1..], &request(0)), Room::Enough));
    let Room::None(cause) = crowd::room(&open, &request(0)) else { panic!("it found room") };
    assert_eq!(cause, "that is over the limit of 8192 open requests");
}
