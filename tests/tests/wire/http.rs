//! On an inspected host, reads pass and all else asks.

use vaultsudo_tests::{Host, Output, ROOT, Signal, assert_mentions};

use crate::site::Site;

const POLICY: &str = r#"rule = [
    { name = "shop", verdict = "allow", connect = ["*.shop.test:*"] },
    { name = "search", verdict = "allow", http = ["POST api.shop.test/search"] },
    { name = "stock", verdict = "never", http = ["DELETE api.shop.test/stock/*"] },
]"#;
const NAMES: [&str; 2] = ["api.shop.test", "www.shop.test"];

fn host() -> Host {
    Host::new().with_policy(POLICY)
}

#[track_caller]
fn unasked(host: &Host, site: &Site, script: &str) -> Output {
    let (output, questions) = host.denying(site.run(script));
    assert_eq!(questions, [""; 0]);
    output
}

fn reads_pass_and_a_write_asks(version: &str, option: &str) {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let curl = format!("curl -sS {option} -w ' HTTP/%{{http_version}} %{{http_code}}'");
    let reads = format!("{curl} https://api.shop.test/a; {curl} -d q https://api.shop.test/search");
    unasked(&host, &site, &reads).mentions(&format!("welcome HTTP/{version} 200"));
    assert_eq!(site.lines(), ["GET /a", "POST /search"]);

    let write = format!("{curl} -d 'count=3\x1b[2J' 'https://api.shop.test/orders?now'");
    let denied = site.run(&write);
    host.next_request().mentions("POST https://api.shop.test/orders?now with 11 bytes");
    assert_mentions(&host.cli(&["pending", "--json"]).succeeds().text(), r"+count=3\\u{1b}[2J");
    host.pending().remove(0).deny();
    denied.finish().mentions(" 403").mentions("vaultsudo: denied: send POST");
    assert_eq!(site.lines(), [""; 0]);

    let approved = site.run(&write);
    let request = host.next_request().approve();
    approved.succeeds().mentions("welcome");
    assert_eq!(site.seen()[0].body, b"count=3\x1b[2J");
    assert_eq!(request.result(), "done");
}

cases! { reads_pass_and_a_write_asks:
    over_http_1("1.1", "--http1.1");
    over_http_2("2", "--http2");
}

fn is_never(options: &str) {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let curl = format!("curl -sS --path-as-is {}", options.replace("URL", "https://api.shop.test"));
    site.bare(&curl).succeeds().mentions("welcome");
    assert_eq!(site.lines().len(), 1);
    unasked(&host, &site, &curl).mentions("never allowed").mentions("stock");
    assert_eq!(site.lines(), [""; 0]);
}

cases! { is_never:
    a_never_request_is_refused("-X DELETE URL/stock/1");
    in_another_spelling("-X DELETE URL//x/../%53tock%2f1/");
    by_an_overriding_header("-d '' -H 'X-HTTP-Method-Override: delete' URL/stock/1");
    by_an_overriding_query("'URL/stock/1?%5fmethod=DELETE'");
    and_with_no_tls("-X DELETE http://api.shop.test/stock/1");
}

fn asks(options: &str, rule: &str) {
    let host = host().with_setup("head -c 33M /dev/zero > large");
    let site = Site::start(&host, &NAMES, "");
    let curl = format!("curl -fsS --path-as-is {options}");
    let denied = site.run(&curl);
    assert_mentions(&host.next_request().json.to_string(), rule);
    host.pending().remove(0).deny();
    denied.fails();
    assert_eq!(site.lines(), [""; 0]);
    let (output, questions) = host.approving(site.run(&curl));
    assert!(output.status.success() && questions.len() == 1, "{output:?} {questions:?}");
    assert_eq!(site.lines().len(), 1);
}

cases! { asks:
    a_get_with_a_body_asks("-X GET -d data https://api.shop.test/a", "http-write");
    an_allowed_path_leads_to_no_other("-d q https://api.shop.test/search/../orders", "http-write");
    plain_http_asks_on_any_allowed_host("http://www.shop.test/", "plain-http");
    a_large_upload_asks("--data-binary @large https://api.shop.test/search", "large-upload");
    also_with_no_length("-X POST -T - https://api.shop.test/search < large", "large-upload");
}

#[test]
fn a_token_in_a_query_reaches_the_server_and_no_record_or_journal() {
    let host = host();
    host.stop_daemon(Signal::TERM);
    let journal = host.command(&["vaultsudod", "--root", "/srv/vaultsudo"]).user(ROOT).start();
    journal.prints("listening");
    let site = Site::start(&host, &NAMES, "");
    let curl = |options| format!("curl -sS {options}?access_token=hunter2'&page=2'");
    let post = curl("-d password=hunter3 https://api.shop.test/orders");
    let (get, delete) =
        (curl("https://api.shop.test/a"), curl("-X DELETE https://api.shop.test/stock/1"));
    let job = site.run(&format!("{post}; {post}; {get}; {delete}"));
    let request = host.next_request().mentions("access_token=hunter2");
    host.cli(&["approve", &request.id, "--session"]).succeeds();
    job.finish();
    assert_eq!(site.lines().iter().filter(|line| line.contains("=hunter2")).count(), 3);
    journal.prints("ended");

    for kind in ["asked", "grant_used", "never"] {
        let action = host.events(kind)[0]["question"]["action"].to_string();
        assert_mentions(&action, "?access_token=[redacted:secret:");
        assert_mentions(&action, "]&page=2");
    }
    let chain = host.cli(&["audit", "log", "--json"]).succeeds().text();
    for text in [chain, journal.printed()] {
        assert_mentions(&text, "/orders?access_token=[redacted:secret]");
        assert!(!text.contains("hunter"), "{text}");
    }
}

#[test]
fn a_host_with_no_rule_on_requests_is_passed_through() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let issuer = |name| {
        unasked(&host, &site, &format!("curl -fvsS -d x https://{name}/search 2>&1 | grep issuer:"))
    };
    issuer("www.shop.test").mentions("Company");
    issuer("api.shop.test").mentions("VaultSudo session");
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_nothing() {
    let host = host();
    let site = Site::start(&host, &["www.shop.test"], "");
    site.resolver.publish("api.shop.test");
    let curl = "curl -ksS https://api.shop.test/a";
    site.bare(curl).succeeds();
    assert_eq!(site.lines().len(), 1);
    unasked(&host, &site, curl).mentions("was not sent").mentions("not valid for name");
    host.unasked(curl).mentions("UnknownIssuer");
    assert_eq!(site.lines(), [""; 0]);
}

#[test]
fn each_request_must_name_the_host_of_its_connection() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let curl = "curl -sS --http1.1 https://api.shop.test/a \
        --next --http1.1 -H 'Host: other.test' https://api.shop.test/b";
    site.bare(curl).succeeds();
    assert_eq!(site.lines(), ["GET /a", "GET /b"]);
    unasked(&host, &site, curl).mentions("name-mismatch");
    assert_eq!(site.lines(), ["GET /a"]);
}

#[test]
fn a_request_is_sent_though_the_server_hung_up_during_its_hold() {
    let host = host();
    let mut site = Site::start(&host, &NAMES, "");
    let curl = site.run("curl -fsS --http1.1 -d x https://api.shop.test/orders");
    let request = host.next_request();
    site.restart();
    request.approve();
    curl.succeeds();
    assert_eq!(site.lines(), ["POST /orders"]);
}

#[test]
fn a_session_trusts_its_own_authority_only_inside() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let clients = "set -e; env -i curl -fsS https://api.shop.test/curl
        python3 -c 'import urllib.request as web; web.urlopen(\"https://api.shop.test/python\")'
        node -e 'fetch(\"https://api.shop.test/node\").then(it => it.text())'
        cat $NODE_EXTRA_CA_CERTS > added.pem";
    assert!(unasked(&host, &site, clients).status.success());
    assert_eq!(site.lines(), ["GET /curl", "GET /python", "GET /node"]);
    let first = host.read("added.pem");
    unasked(&host, &site, clients);
    assert_ne!(host.read("added.pem"), first);
    let system = std::fs::read_to_string("/etc/ssl/certs/ca-certificates.crt").unwrap();
    assert!(!system.contains(first.lines().nth(3).unwrap()));
}

#[test]
fn broken_http_ends_its_connection_with_a_recorded_reason() {
    let host = host();
    let site = Site::start(&host, &NAMES, "");
    let curl = "curl -sS --http1.1 -H 'Content-Length: 1' -H 'Content-Length: 2' -d x \
        https://api.shop.test/search";
    unasked(&host, &site, &format!("{curl} -i")).mentions("HTTP/1.1 400");
    assert_mentions(&host.events("never")[0].to_string(), "malformed-traffic");
    assert_eq!(site.lines(), [""; 0]);
}

#[test]
fn graphql_is_judged_by_what_it_asks_for() {
    let host = Host::new().with_policy(
        r#"rule = [{ name = "a", verdict = "allow", connect = ["api.github.com:443"] }]"#,
    );
    let site = Site::start(&host, &["api.github.com"], "");
    let send =
        |query| format!(r#"curl -sS -d '{{"query": "{query}"}}' https://api.github.com/graphql"#);
    unasked(&host, &site, &send("{ viewer { login } }")).mentions("welcome");
    let (_, questions) = host.denying(site.run(&send("mutation { addStar { id } }")));
    assert_mentions(&questions[0], "POST (mutation.addStar) https://api.github.com/graphql");
    let delete = send("mutation { ...a } fragment a on Mutation { viewer: deleteRef { id } }");
    unasked(&host, &site, &delete).mentions("never allowed");
    assert_eq!(site.lines().len(), 1);
    site.bare(&delete).succeeds().mentions("welcome");
}

#[test]
fn a_websocket_asks_and_then_carries_both_ways() {
    let host = host();
    let echo = std::net::TcpListener::bind("127.0.0.1:81").unwrap();
    std::thread::spawn(move || {
        use std::io::{BufRead, Read, Write};
        let mut client = std::io::BufReader::new(echo.accept().unwrap().0);
        client.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
        let mut back = client.get_ref().try_clone().unwrap();
        back.write_all(b"HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
            .unwrap();
        _ = std::io::copy(&mut client, &mut back);
    });
    let config = "location /live { proxy_pass http://127.0.0.1:81; proxy_http_version 1.1;
        proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }";
    let site = Site::start(&host, &NAMES, config);
    let client = r#"node -e 'const headers = { connection: "upgrade", upgrade: "websocket" };
        https.get("https://api.shop.test/live", { headers }).on("upgrade", (_, socket) =>
            socket.on("data", it => socket.end(console.log("echo " + it))).write("ping"))'"#;
    let (output, questions) = host.approving(site.run(client));
    output.mentions("echo ping");
    assert_mentions(&questions.concat(), "UPGRADE https://api.shop.test/live");
}

#[test]
fn a_names_rules_are_not_escaped_by_its_address() {
    let host = Host::new().with_policy(&POLICY.replace("*.shop.test:*", "203.0.113.0/24:80"));
    let site = Site::start(&host, &NAMES, "");
    let curl = "curl -sS -X DELETE -H 'Host: api.shop.test' http://203.0.113.1/stock/1";
    site.bare(curl).succeeds().mentions("welcome");
    unasked(&host, &site, curl).mentions("name-mismatch");
    assert_eq!(site.lines().len(), 1);
}

#[test]
fn a_server_is_told_when_a_waiting_client_leaves() {
    use std::io::{BufRead, Read};
    let host = Host::new()
        .with_policy(r#"rule = [{ name = "a", verdict = "allow", connect = ["localhost:81"] }]"#);
    let server = std::net::TcpListener::bind("127.0.0.1:81").unwrap();
    let session = host.run("curl -s http://127.0.0.1:81/ & read; kill $!; read");
    let mut client = std::io::BufReader::new(server.accept().unwrap().0);
    client.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
    session.send("\n");
    client.get_ref().set_read_timeout(Some(vaultsudo_tests::DEADLINE)).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}
