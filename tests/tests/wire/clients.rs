//! Real clients on inspected hosts.

use vaultsudo_tests::{Host, assert_mentions};

use crate::site::Site;

const POLICY: &str = r#"rule = [
    { name = "a", verdict = "allow", connect = ["api.github.com:443", "test.pypi.org:443"] },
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

const PACKAGE: &str = r#"echo '{"name": "shop", "version": "1.0.0"}' > package.json
    echo '//registry.npmjs.org/:_authToken=${NPM_TOKEN}' > .npmrc"#;

/// The one question has `shown` in it, and the server gets nothing but reads before the answer.
fn asks_once(name: &str, script: &str, shown: &str) {
    let host = Host::with_tools().with_policy(POLICY).with_setup(PACKAGE);
    let site = Site::start(&host, &[name], "");
    let job = site.run(&format!("export NPM_TOKEN=none GH_TOKEN=none; {script}"));
    let request = host.next_request().mentions(shown);
    assert!(site.lines().iter().all(|line| line.starts_with("GET")));
    request.approve();
    assert_eq!(host.denying(job).1, [""; 0]);
    assert_mentions(&site.lines().concat(), shown.split(' ').nth(1).unwrap());
}

cases! { asks_once:
    npm_publish_asks_once("registry.npmjs.org", "npm publish", "send PUT https://registry.npmjs.org/shop");
    so_does_a_write_by_gh("api.github.com", "gh api repos/a/b/issues -f title=c", "send POST https");
    and_uv_publish(
        "upload.pypi.org",
        "mkdir -p dist a-1; printf 'Metadata-Version: 2.1\\nName: a\\nVersion: 1\\n' > a-1/PKG-INFO
        tar czf dist/a-1.tar.gz a-1; UV_PUBLISH_TOKEN=none uv publish",
        "send POST https://upload.pypi.org/legacy/",
    );
}

#[test]
fn a_command_that_may_not_reach_an_inspected_host_asks_by_its_rule() {
    let mine = "mkdir mine; echo registry=https://a.test > mine/.npmrc";
    let host = Host::with_tools_alone().with_setup(PACKAGE).with_setup(mine);
    let script = r#"npm publish --tag a; gh issue close 1
        export NPM_TOKEN=none GH_TOKEN=none
        npm publish --registry https://registry.npmjs.org.a.test; npm publish other
        npm_config_registry=https://a.test npm publish --tag b
        NPM_CONFIG_GLOBALCONFIG=mine/.npmrc npm publish --tag d
        UV_PUBLISH_TOKEN=none uv publish --directory mine
        GH_HOST=a.test gh issue close 2; gh api -X POST https://a.test/b; gh auth token
        cd mine; npm publish --tag c
        gh repo delete a/b --yes"#;
    let (output, questions) = host.denying(host.run(script));
    assert_eq!(questions.len(), 11, "{questions:?}");
    assert!(questions.iter().all(|it| it.contains("wants to run")), "{questions:?}");
    output.mentions("remote-deletion");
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
