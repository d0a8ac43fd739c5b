//! Real clients on inspected hosts.

use vaultsudo_tests::{Host, assert_mentions};

use crate::site::Site;

const POLICY: &str = r#"rule = [
    { name = "a", verdict = "allow", connect = ["api.github.com:443", "crates.io:443", "test.pypi.org:443"] },
]"#;

fn reads(name: &str, script: &str, request: &str) {
    let host = Host::with_tools().with_policy(POLICY);
    let site = Site::start(&host, &[name], "");
    // Most of them then reject the answer, which is not what their real server would say.
    assert_eq!(host.denying(site.run(script)).1, [""; 0]);
    assert_mentions(&site.lines().concat(), request);
}

cases! { reads:
    gh("api.github.com", "GH_TOKEN=none gh api user", "GET /user");
    gh_graphql("api.github.com", "GH_TOKEN=none gh pr list -R a/b", "POST /graphql");
    npm("registry.npmjs.org", "npm view shop", "GET /shop");
    cargo("crates.io", "cargo search --index sparse+https://crates.io/ shop", "GET /config.json");
    requests(
        "test.pypi.org",
        "/srv/tools/python/bin/python -c 'import requests; requests.get(\"https://test.pypi.org/a\")'",
        "GET /a",
    );
    pip("test.pypi.org", "python3 -m venv v; v/bin/pip install -i https://test.pypi.org/s a", "GET /s/a/");
    uv("test.pypi.org", "echo a | uv pip compile --default-index https://test.pypi.org/s -", "GET /s/a/");
}

#[test]
fn a_publish_is_held_on_the_wire_whatever_sends_it() {
    let host = Host::new();
    let site = Site::start(&host, &["registry.npmjs.org"], "");
    let publish =
        r#"node -e 'fetch("https://registry.npmjs.org/shop", { method: "PUT", body: "{}" })'"#;
    assert_mentions(&host.denying(site.run(publish)).1[0], "PUT https://registry.npmjs.org/shop");
    assert_eq!(site.lines(), [""; 0]);
    site.bare(publish).succeeds();
    assert_eq!(site.lines(), ["PUT /shop"]);
}

#[test]
fn large_bodies_take_no_memory() {
    let host =
        Host::new().with_policy(POLICY).with_setup("truncate -s 1G large; truncate -s 128M up");
    let site = Site::start(&host, &["crates.io"], "location /large { root /home/sam/project; }");
    let script =
        "curl -fsS https://crates.io/large | wc -c; curl -fsS -T up https://crates.io/up; read";
    let session = site.run(script);
    session.says("1073741824");
    host.next_request().mentions("134217728 bytes").approve();
    session.says("welcome");
    let gateway = host.processes().into_iter().find(|it| it.program == "vaultsudo-gateway");
    let status = std::fs::read_to_string(format!("/proc/{}/status", gateway.unwrap().pid)).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let kilobytes: u64 = peak.split_whitespace().next().unwrap().parse().unwrap();
    assert!(kilobytes < 48_000, "{kilobytes} kB");
    assert_eq!(site.seen()[0].body.len(), 128 << 20);
}
