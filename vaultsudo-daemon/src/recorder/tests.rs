use serde_json::json;
use vaultsudo_common::layout::Layout;

use super::*;

fn entry(session: &str, event: Event) -> Entry {
    Entry { session: Some(session.into()), uid: Some(1000), event }
}

fn end(session: &str) -> Entry {
    entry(session, Event::SessionEnded { killed_by: None })
}

fn counts(entries: impl Iterator<Item = Entry>) -> Vec<(Option<String>, u64)> {
    let count = |entry: Entry| match entry.event {
        Event::RecordsLost { count, .. } => Some((entry.session, count)),
        _ => None,
    };
    entries.filter_map(count).collect()
}

#[tokio::test]
async fn what_a_full_queue_drops_is_a_fault_and_is_counted_in_the_chain() {
    let root = tempfile::tempdir().unwrap();
    let layout = Layout::under(root.path());
    let recorder = Recorder::start(Chain::open(&layout).unwrap(), Journal::unread());
    let ((stalled, has_stalled), (resume, resumed)) = (oneshot::channel(), sync_channel(1));
    let stall = recorder.with_chain(move |_| {
        stalled.send(()).unwrap();
        resumed.recv().unwrap();
        Ok(((), Vec::new()))
    });
    let flood = async {
        has_stalled.await.unwrap();
        let last = (0..QUEUE).map(|_| recorder.queue([])).collect::<Vec<_>>().pop().unwrap();
        assert!(last.is_queued() && recorder.fault().is_none());
        assert!(!recorder.queue([end("a"), end("b"), end("a")]).is_queued());
        assert_eq!(recorder.fault().as_deref(), Some(FULL));
        resume.send(()).unwrap();
        last.durable().await.unwrap();
    };
    tokio::join!(stall, flood).0.unwrap();
    recorder.queue([end("c")]).durable().await.unwrap();

    assert_eq!(recorder.fault(), None);
    let entries = vaultsudo_audit::read(&layout).unwrap().map(|record| record.unwrap().entry);
    assert_eq!(counts(entries), [(Some("a".into()), 2), (Some("b".into()), 1)]);
}

#[test]
fn a_flood_of_unrecorded_sessions_is_counted_for_their_user() {
    let session = json!({
        "id": "", "uid": 1000, "command": [], "home": "/", "timeout_ms": 1, "started": "",
    });
    let start = json!({
        "type": "session_started", "session": session, "walls": [], "policy": "0".repeat(64),
    });
    let start: Event = serde_json::from_value(start).unwrap();
    let mut losses = Losses::default();
    for id in (0..limits::SESSIONS + 50).map(|id| id.to_string()) {
        losses.count([entry(&id, start.clone()), end(&id)]);
    }
    losses.count([end("older")]);
    let counts = counts(losses.entries());
    assert_eq!(counts.len(), limits::SESSIONS + 2);
    assert!(counts.contains(&(None, 100)) && counts.contains(&(Some("older".into()), 1)));
}
