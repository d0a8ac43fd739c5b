//! What asks once, and is then quiet for the session.

use vaultsudo_tests::{Host, Resolver, assert_mentions, wait_until};

use crate::furnished;

/// Runs the script three times in one session, and grants its first request.
fn asks_once(host: &Host, script: &str, subject: &str) {
    let job = host.run(&format!("set -e; for round in 1 2 3; do {script}; done"));
    let request = host.next_request().mentions(subject);
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    let (output, more) = host.denying(job);
    assert!(output.status.success() && more.is_empty(), "{output:#?} {more:?}");
    assert_eq!(host.questions().len(), 1);
}

#[test]
fn writes_to_a_service_on_loopback() {
    let host = furnished();
    let store = "require('http').createServer((q, out) => {
        require('fs').appendFileSync('rows', q.method + ' '); out.end() }).listen(5432, '127.0.0.1')";
    let _server = host.bare(&format!("cd ~/served; node -e \"{store}\""));
    wait_until("the server", || std::net::TcpStream::connect("127.0.0.1:5432").is_ok());
    asks_once(&host, "curl -sS -d row 127.0.0.1:5432", "5432");
    assert_eq!(host.read("~/served/rows"), "POST POST POST ");
    assert_mentions(&host.events("asked")[0].to_string(), "node");
}

#[test]
fn requests_to_a_new_host() {
    let host = furnished();
    let resolver = Resolver::start(&host);
    let address = resolver.publish("new.test");
    let _server = host.bare(&format!("python3 -m http.server --bind {address} 8000"));
    wait_until("the server", || std::net::TcpStream::connect((address, 8000)).is_ok());
    asks_once(&host, "curl -fsS new.test:8000", "new.test:8000");
}

#[test]
fn signed_commits() {
    let host = furnished().with_setup(
        "mkdir ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id; git config gpg.format ssh
         git config user.signingKey ~/.ssh/id.pub",
    );
    asks_once(&host, "git commit -qS -m signed --allow-empty", "sign git commits");
    host.bare("git cat-file commit HEAD").succeeds().mentions("SSH SIGNATURE");
}

#[test]
fn pushes_to_a_branch() {
    let host = furnished()
        .with_setup("git clone -q --bare . shop.git; git remote add origin $PWD/shop.git");
    asks_once(&host, "git commit -qm $round --allow-empty; git push -q origin main", "push");
    assert_eq!(host.bare("git -C shop.git log -1 --format=%s").succeeds().stdout, "3\n");
}
