//! 100 sessions that hold 1,000 calls between them.

use std::collections::BTreeSet;

use vaultsudo_tests::{Host, ROOT, wait_until};

use crate::{lone_user, sessions, wait_for_count};

#[test]
fn each_of_a_thousand_held_calls_gets_its_own_answer() {
    let (host, user) = (Host::new(), lone_user());
    let files = "mkdir ~/many; touch ~/many/{1..100}-{approve,deny}-{1..5}";
    host.command(&["bash", "-c", files]).user(user).start().succeeds();
    let script = r#"for file in ~/many/$1-*; do
        { rm $file 2>/dev/null && echo "deleted $file" || echo "kept $file"; } &
    done; wait"#;
    let crowd = sessions(&host, user, 100, script);
    wait_for_count("held calls", 1000, || host.pending().len());
    assert_eq!(host.sessions().len(), 100);
    host.works("echo another session starts > file");

    let verb = |summary: &str| if summary.contains("-approve-") { "approve" } else { "deny" };
    let answers = host.pending().into_iter().map(|it| format!("{} {}\n", verb(&it.summary), it.id));
    host.write("/tmp/answers", &answers.collect::<String>());
    let approvers = ["xargs", "--arg-file=/tmp/answers", "-L1", "-P4", "vaultsudo"];
    let approvers = host.command(&approvers).user(ROOT).unlogged().start();
    wait_for_count("calls to return", 1000, || crowd.printed().matches(" /home/").count());
    approvers.succeeds();

    let told = crowd.succeeds().stdout;
    assert_eq!(told.lines().collect::<BTreeSet<_>>().len(), 1000);
    for (result, file) in told.lines().map(|line| line.split_once(' ').unwrap()) {
        let is_denied = verb(file) == "deny";
        assert_eq!((result == "kept", host.exists(file)), (is_denied, is_denied), "{file}");
    }
    wait_until("every session to end", || host.sessions().is_empty());
    assert_eq!(host.events("decided").len(), 1000);
    host.cli(&["audit", "verify"]).succeeds();
}
