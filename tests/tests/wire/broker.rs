//! A session holds stand-ins, and only the hosts that a secret is bound to get the real one.

mod dotenv;
mod edits;
mod planted;
mod replies;
mod store;
mod variables;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use vaultsudo_tests::{Host, Job, Output, Plan};

use crate::site::{AUTHORITY, Site};

const REAL: &str = "ghp_R3alR3alR3alR3alR3alR3alR3alR3al0001";
/// `sam:REAL`, as Basic authentication has it.
const BASIC: &str = "c2FtOmdocF9SM2FsUjNhbFIzYWxSM2FsUjNhbFIzYWxSM2FsUjNhbDAwMDE=";
const NAMES: [&str; 4] = ["api.shop.test", "www.shop.test", "api.github.com", "github.com"];
const POLICY: &str = r#"rule = [
    { name = "shop", verdict = "allow", connect = ["*.shop.test:*", "*.github.com:443", "github.com:443"] },
]"#;

fn host() -> Host {
    Host::new().with_policy(POLICY)
}

fn add(host: &Host, name: &str, to: &str, value: &str) -> Job {
    host.bare(&format!("printf %s '{value}' | vaultsudo secret add {name} --to '{to}'"))
}

/// Sam has stored `SHOP_KEY`.
fn with_secret(to: &str) -> Host {
    let host = host();
    add(&host, "SHOP_KEY", to, REAL).succeeds();
    host
}

fn session<'h>(host: &'h Host, script: &str) -> Plan<'h> {
    host.session(&[], script).env("SSL_CERT_FILE", AUTHORITY)
}

/// Nobody was asked, and the real key was not printed.
#[track_caller]
fn quietly(host: &Host, plan: Plan) -> Output {
    let (output, questions) = host.denying(plan.start());
    assert_eq!(questions, [""; 0]);
    assert!(output.status.success() && !output.text().contains(REAL), "{output:?}");
    output
}

/// For each request since the last call, whether any part of it had the real key.
#[track_caller]
fn got_the_key(site: &Site) -> Vec<bool> {
    let has_it = |seen: &crate::site::Seen| {
        let whole = [&*seen.line, &seen.headers, &String::from_utf8_lossy(&seen.body)].concat();
        whole.contains(REAL) || whole.contains(BASIC)
    };
    site.seen().iter().map(has_it).collect()
}

#[test]
fn real_clients_reach_the_server_with_the_real_key() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, "");
    let clients = r#"set -e; export url=https://HOST/
        curl -fsS --http1.1 -H "Authorization: Bearer $SHOP_KEY" $url
        curl -fsS --http2 -u "sam:$SHOP_KEY" $url
        curl -fsS "$url?a=1&key=$SHOP_KEY"
        python3 -c 'import os, urllib.request as web
web.urlopen(web.Request(os.environ["url"], headers={"X-Api-Key": os.environ["SHOP_KEY"]}))'
        node -e 'fetch(process.env.url, { headers: { authorization: process.env.SHOP_KEY } })
            .then(it => it.text())'"#;
    for (name, is_bound) in [("api.shop.test", true), ("www.shop.test", false)] {
        quietly(&host, session(&host, &clients.replace("HOST", name)));
        assert_eq!(got_the_key(&site), [is_bound; 5]);
    }
}

#[test]
fn git_logs_in_with_a_well_known_variable_and_no_set_up() {
    let host = host().with_setup(
        "git init -q /tmp/shop; cd /tmp/shop
        git -c user.name=Sam -c user.email=sam@shop.test commit -qm Start --allow-empty
        git update-server-info",
    );
    let config = format!(
        r#"location /shop {{ root /tmp; add_header WWW-Authenticate Basic always;
            if ($http_authorization != "Basic {BASIC}") {{ return 401; }} }}"#
    );
    let _site = Site::start(&host, &NAMES, &config);
    let git = "echo $GITHUB_TOKEN; git ls-remote https://sam:$GITHUB_TOKEN@github.com/shop/.git";
    quietly(&host, session(&host, git).env("GITHUB_TOKEN", REAL)).mentions("ghp_").mentions("HEAD");
}

#[test]
fn only_a_credential_of_a_bound_request_is_swapped() {
    let host = with_secret("GET,POST api.shop.test/v1/**");
    let site = Site::start(&host, &NAMES, "");
    let requests = r#"set -e; url=https://api.shop.test; key="Authorization: $SHOP_KEY"
        send() { curl -fsS --path-as-is "$@"; }
        send -H "$key" -d x $url/v1/orders
        send -H "$key" $url/admin
        send -H "$key" $url/v1/../admin
        send -H "$key" -X DELETE $url/v1/orders
        send -H "$key" -H 'X-HTTP-Method-Override: DELETE' $url/v1/orders
        send -H "$key" -H 'Host: 127.0.0.1' $url/v1/orders
        send -H "$key" http://api.shop.test:80/v1/orders
        send -H "X-Note: $SHOP_KEY" -d "key=$SHOP_KEY" "$url/v1/$SHOP_KEY?title=$SHOP_KEY""#;
    let (output, questions) = host.approving(site.run(requests));
    assert!(output.status.success(), "{output:?}");
    assert_eq!(got_the_key(&site), [true, false, false, false, false, false, false, false]);
    vaultsudo_tests::assert_mentions(&questions[0], "POST https://api.shop.test/v1/orders");
    site.bare(&format!("SHOP_KEY={REAL}; {requests}")).succeeds();
    assert_eq!(got_the_key(&site), [true; 8]);
}

#[test]
fn a_key_is_not_put_where_its_host_would_store_it() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, "");
    let requests = r#"set -e; url=https://api.shop.test/hooks; key=$SHOP_KEY
        send() { curl -fsS "$@"; }
        send -I "$url?token=$key"
        send -H "Authorization: SSWS $key" $url
        send -d x "$url?token=$key"
        send "$url?token=$key&_method=POST"
        send -H 'Private-Token: the-agents-own' "$url?token=$key"
        send "https://api.github.com/?token=$GH_TOKEN"
        send -H "Authorization: Signed name=x, note= $key" $url
        send -H "X-Api-Key: note $key" $url
        send -H "Authorization: Basic $key" $url
        send -H 'X-Api-Key: mine' -H "X-Api-Key: $key" $url"#;
    let other = "ghp_0th3r0th3r0th3r0th3r0th3r0th3r0th3r";
    let has = |seen: &crate::site::Seen| {
        [REAL, other].iter().any(|key| seen.line.contains(key) || seen.headers.contains(key))
    };
    let (output, _) = host.approving(session(&host, requests).env("GH_TOKEN", other).start());
    assert!(output.status.success(), "{output:?}");
    assert_eq!(Vec::from_iter(site.seen().iter().map(has)), [&[true; 2][..], &[false; 8]].concat());
    site.bare(&format!("SHOP_KEY={REAL} GH_TOKEN={other}; {requests}")).succeeds();
    assert_eq!(Vec::from_iter(site.seen().iter().map(has)), [true; 10]);
}

#[test]
fn a_key_is_a_login_name_only_with_no_password() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &NAMES, "");
    let logins = r#"for password in "" guess; do
        curl -fsS -u "$SHOP_KEY:$password" https://api.shop.test/; done"#;
    quietly(&host, session(&host, logins));
    // How the key begins in Base64.
    let has = |seen: &crate::site::Seen| seen.headers.contains("Z2hwX1IzYWxSM2Fs");
    assert_eq!(Vec::from_iter(site.seen().iter().map(has)), [true, false]);
}

#[test]
fn a_parameter_that_the_user_names_carries_a_key_in_any_request() {
    let host = host();
    let add = format!("echo {REAL} | vaultsudo secret add SHOP_KEY --to api.shop.test --query");
    host.bare(&format!("{add} 'a=b'")).fails().mentions("the name of a parameter");
    host.bare(&format!("{add} appid; vaultsudo secret list")).succeeds().mentions("?appid=");
    let site = Site::start(&host, &NAMES, "");
    let requests = r#"url=https://api.shop.test/
        curl -fsS -d x "$url?appid=$SHOP_KEY"; curl -fsS "$url?key=$SHOP_KEY""#;
    host.approving(site.run(requests));
    assert_eq!(got_the_key(&site), [true, false]);
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_no_key() {
    let host = with_secret("api.shop.test");
    let site = Site::start(&host, &["www.shop.test"], "");
    site.resolver.publish("api.shop.test");
    let curl = r#"curl -ksS -H "Authorization: $SHOP_KEY" https://api.shop.test/"#;
    quietly(&host, session(&host, curl)).mentions("not valid for name");
    assert_eq!(site.lines(), [""; 0]);
}

#[test]
fn of_a_sessions_processes_only_the_gateway_has_a_secret() {
    let [exported, saved] = ["sk-ant-3xport3d3xport3d3xport3d", "sk-5av3d5av3d5av3d5av3d5av3d"];
    let host = with_secret("api.shop.test").with_file(".env", &format!("OPENAI_API_KEY={saved}"));
    let _site = Site::start(&host, &NAMES, "location /echo { return 200 $http_authorization; }");
    let script = format!(
        r#"file=$(cat .env); reply=$(curl -H "Authorization: $SHOP_KEY" https://api.shop.test/echo)
        given={exported}; echo "ready ${{#reply}}"; sleep 600 & wait"#
    );
    let plan = session(&host, &script).env("ANTHROPIC_API_KEY", exported);
    let job = plan.env("COPY", &format!("x{exported}x")).start();
    job.prints("ready 40");
    vaultsudo_tests::wait_until("sleep", || {
        host.processes().iter().any(|it| it.program == "sleep")
    });

    let mut searched = Vec::new();
    for process in host.processes() {
        let is_part = |part: &&str| process.cgroup.ends_with(part);
        let part = ["agent", "supervisor", "gateway"].into_iter().find(is_part);
        if part.is_some() || process.program == "vaultsudo-launcher" {
            let all = all_of(process.pid);
            let found = [REAL, exported, saved].map(|secret| all.contains(secret));
            assert_eq!(found, [part == Some("gateway"); 3], "{}", process.program);
            searched.push(process.program);
        }
    }
    for program in
        ["bash", "sleep", "vaultsudo-launcher", "vaultsudo-supervisor", "vaultsudo-gateway"]
    {
        assert!(searched.iter().any(|it| it == program), "{program} is not among {searched:?}");
    }
}

/// Its environment, its command line, and all of its memory that can be written.
fn all_of(pid: i32) -> String {
    let path = |name| format!("/proc/{pid}/{name}");
    let mut all = ["environ", "cmdline"].map(|name| fs::read(path(name)).unwrap()).concat();
    let memory = File::open(path("mem")).unwrap();
    for line in fs::read_to_string(path("maps")).unwrap().lines().filter(|it| it.contains(" rw")) {
        let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        // A thread that ends takes its stack along.
        if memory.read_exact_at(&mut bytes, start).is_ok() {
            all.append(&mut bytes);
        }
    }
    String::from_utf8_lossy(&all).into()
}
