//! Each package manager downloads a library from a registry outside the session, builds and tests.
//! It does so twice: with nothing in the home folder, and with the caches that a bare run left.

use vaultsudo_tests::{Host, ROOT, SAM};

use crate::{furnished, just_works, serve_files};

/// `publish` runs in `~/served`, and `work` in the project.
fn installs(publish: &str, work: &str, expected: &str) {
    let fresh = || furnished().with_setup(&format!("cd ~/served\n{publish}"));
    let check = |host: &Host| just_works(host, work, expected);
    {
        let host = fresh();
        let _registry = serve_files(&host);
        check(&host);
    }
    let host = fresh();
    let _registry = serve_files(&host);
    check(&host.with_setup(&format!("mkdir ~/other; cd ~/other\n{work}")));
}

const CRATE: &str = r#"mkdir -p answer-1.0.0/src an/sw; echo 'pub const IS: u8 = 42;' > answer-1.0.0/src/lib.rs
printf '[package]\nname = "answer"\nversion = "1.0.0"\n' > answer-1.0.0/Cargo.toml
tar czf answer.crate answer-1.0.0; sum=$(sha256sum answer.crate | cut -c-64)
echo '{"name": "answer", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "'$sum'"}' > an/sw/answer
echo '{"dl": "http://127.0.0.1:4020/{crate}.crate"}' > config.json"#;

const CARGO: &str = r#"export CARGO_REGISTRIES_LOCAL_INDEX=sparse+http://127.0.0.1:4020/
cargo init -q --name shop; cargo add -q answer --registry local
echo '#[test] fn is() { assert_eq!(answer::IS, 42); }' >> src/main.rs; cargo build -q; cargo test -q"#;

const TARBALL: &str = r#"mkdir package; cd package
echo '{"name": "answer", "version": "1.0.0", "bin": "cli.js"}' > package.json
printf '#!/usr/bin/env node\nconsole.log("answer", 42)\n' > cli.js; cd ..; tar czf answer.tgz package
echo '{"name": "answer", "dist-tags": {"latest": "1.0.0"}, "time": {"1.0.0": "2020-01-01T00:00:00Z"},
  "versions": {"1.0.0": {"name": "answer", "version": "1.0.0", "bin": {"answer": "cli.js"}, "dist": {
    "tarball": "http://127.0.0.1:4020/answer.tgz",
    "integrity": "sha512-'$(openssl sha512 -binary answer.tgz | base64 -w0)'"}}}}' > answer"#;

fn node(manager: &str) -> String {
    format!(
        r#"echo registry=http://127.0.0.1:4020/ > .npmrc
        echo '{{"scripts": {{"build": "answer > built", "test": "cat built"}}}}' > package.json
        {manager} add answer; rm -r node_modules; {manager} install; {manager} run build; {manager} test"#
    )
}

const WHEEL: &str = r#"mkdir -p simple/answer answer-1.0.dist-info; echo 'IS = 42' > answer.py; cd answer-1.0.dist-info
printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n' > METADATA
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
printf '%s,,\n' answer.py answer-1.0.dist-info/{METADATA,WHEEL,RECORD} > RECORD; cd ..
python3 -m zipfile -c simple/answer/answer-1.0-py3-none-any.whl answer.py answer-1.0.dist-info"#;

const PIP: &str =
    "python3 -m venv env; env/bin/pip install --index-url http://127.0.0.1:4020/simple answer
env/bin/python -c 'import answer; print(\"answer\", answer.IS)'";

const UV: &str = "export UV_DEFAULT_INDEX=http://127.0.0.1:4020/simple
uv init --lib --name shop --python /usr/bin/python3; uv add answer; uv build
uv run python -c 'import answer, shop; print(\"answer\", answer.IS)'";

const MODULE: &str = r#"at=example.com/answer; mkdir -p $at/@v source/$at@v1.0.0
echo v1.0.0 > $at/@v/list; echo '{"Version": "v1.0.0"}' > $at/@v/v1.0.0.info
echo module $at | tee $at/@v/v1.0.0.mod > source/$at@v1.0.0/go.mod
echo 'package answer; const Is = 42' > source/$at@v1.0.0/answer.go
cd source; git init -q; git add .
python3 -c 'import sys, zipfile
with zipfile.ZipFile(sys.argv[1], "w") as archive: [archive.write(name) for name in sys.argv[2:]]' ../$at/@v/v1.0.0.zip $(git ls-files)"#;

const GO: &str = r#"export GOPROXY=http://127.0.0.1:4020 GONOSUMDB=example.com
go mod init shop; go get example.com/answer@v1.0.0
echo 'package main; import "example.com/answer"; func main() { println(answer.Is) }' > main.go
echo 'package main; import "testing"; func TestShop(*testing.T) { main() }' > main_test.go
printf 'test: shop\n\tgo test -v\nshop: main.go\n\tgo build\n' > Makefile; make"#;

cases! { installs:
    cargo(CRATE, CARGO, "1 passed");
    npm(TARBALL, &node("npm"), "answer 42");
    pnpm(TARBALL, &node("pnpm"), "answer 42");
    pip(WHEEL, PIP, "answer 42");
    uv(WHEEL, UV, "answer 42");
    go_and_make(MODULE, GO, "PASS: TestShop");
}

#[test]
fn uvx_runs_a_tool_beside_the_users_own() {
    let host = furnished().with_setup(&format!("cd ~/served\n{WHEEL}"));
    let _registry = serve_files(&host);
    let uvx = "uvx -i http://127.0.0.1:4020/simple --from answer python -c 'import answer; print(answer.IS)'";
    just_works(&host.with_setup(uvx), uvx, "42");
}

#[test]
fn ccache_hits_after_a_login() {
    let host = furnished().with_file("a.c", "int answer = 42;\n");
    let login = format!("install -d -o sam /run/user/{}", SAM.uid);
    host.command(&["sh", "-c", &login]).user(ROOT).start().succeeds();
    let script = "export XDG_RUNTIME_DIR=/run/user/$UID; ccache cc -c a.c; ccache cc -c a.c
                  ccache --print-stats | awk '/cache_hit/ { n += $2 } END { print \"hits\", n }'";
    just_works(&host, script, "hits 1");
}

#[test]
fn pnpm_goes_on_from_an_install_made_on_the_other_side() {
    let host = furnished().with_setup(&format!("cd ~/served\n{TARBALL}"));
    let _registry = serve_files(&host);
    let again = "pnpm remove answer; pnpm add answer; pnpm exec answer";
    just_works(&host, &node("pnpm"), "answer 42");
    let host = host.with_setup(again);
    just_works(&host, again, "answer 42");
    assert_eq!(host.bare("find ~/.local/share/pnpm -name '_tmp_*'").succeeds().stdout, "");
}

/// `fill` runs outside. Then `clean` must leave the session nothing of `cache`, and the host all.
fn cleans(publish: &str, fill: &str, clean: &str, cache: &str) {
    let host = furnished().with_setup(&format!("cd ~/served\n{publish}"));
    let _registry = serve_files(&host);
    let host = host.with_setup(fill);
    // uv leaves its lock and its tag.
    let count =
        format!("echo files: $(find {cache} -type f ! -name .lock ! -name CACHEDIR.TAG | wc -l).");
    let before = host.bare(&count).succeeds().stdout;
    assert_ne!(before, "files: 0.\n");
    just_works(&host, &format!("{clean}; {count}"), "files: 0.");
    assert_eq!(host.bare(&count).succeeds().stdout, before);
}

const GO_GET: &str = "go mod init shop; echo 'package shop' > shop.go; go build
GOPROXY=http://127.0.0.1:4020 GONOSUMDB=example.com go get example.com/answer@v1.0.0";

cases! { cleans:
    uv_cleans_its_cache(
        WHEEL, "uv pip install -t lib -i http://127.0.0.1:4020/simple answer", "uv cache clean", "~/.cache/uv");
    npm_cleans_its_cache(
        TARBALL, "npm add --registry http://127.0.0.1:4020 answer", "npm cache clean --force", "~/.npm/_cacache");
    go_cleans_its_caches(MODULE, GO_GET, "go clean -cache -modcache", "~/.cache/go-build/??/ ~/go/pkg/mod");
}

#[test]
fn pnpms_probe_is_no_place_to_keep_files() {
    let host = furnished().with_setup("mkdir -p ~/.local/share/pnpm");
    let probe = "~/.local/share/pnpm/_tmp_1_a";
    host.works(&format!("mkdir {probe} {probe}/_tmp_1_b"));
    for name in ["kept", "_tmp_1_b/kept"] {
        assert_eq!(host.denying(host.run(&format!("mkdir {probe}/{name}"))).1.len(), 1);
    }
}
