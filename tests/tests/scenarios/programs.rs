//! Test runners, debuggers, browsers and servers.

use vaultsudo_tests::{Process, wait_until};

use crate::{furnished, just_works, serve_files};

fn prints(script: &str, expected: &str) {
    just_works(&furnished(), script, expected);
}

const PYTEST: &str = r#"cat > test_shop.py <<EOF
import subprocess
def test_repository(tmp_path):
    subprocess.run(["git", "init", tmp_path], check=True)
EOF
for round in 1 2 3 4; do pytest -q; done"#;

const GDB: &str =
    "echo 'int twice(int n) { return 2 * n; } int main() { return twice(21); }' > main.c
cc -g main.c; gdb -batch -ex 'break twice' -ex run -ex finish ./a.out";

const DEV_SERVER: &str = r#"echo '<body><script>document.write("answer ", 6 * 7)</script>' > index.html
python3 -m http.server --bind 127.0.0.1 3000 > /dev/null 2>&1 &
until curl -so /dev/null localhost:3000; do sleep 0.1; done"#;

cases! { prints:
    pytest_with_temporary_folders_that_it_clears(PYTEST, "1 passed");
    gdb_stops_at_a_breakpoint(GDB, "Value returned is $1 = 42");
}

#[test]
fn python_imports_from_outside_and_leaves_no_bytecode() {
    let host = furnished()
        .with_setup("mkdir -p ~/lib/{a,b/__pycache__}; echo 'IS = 21' | tee ~/lib/{a,b}/half.py");
    let script = "PYTHONPATH=~/lib python3 -c 'import a.half, b.half; print(a.half.IS + b.half.IS)'
                  echo compiled $(find ~/lib -name '*.pyc*' | wc -l)";
    just_works(&host, script, "42\ncompiled 0");
    host.bare(script).succeeds().mentions("compiled 2");
}

#[test]
fn python_imports_from_outside_past_stale_bytecode() {
    let import = "PYTHONPATH=~/lib python3 -c 'import stale; print(stale.IS)'";
    let host = furnished().with_setup(&format!(
        "mkdir -p ~/lib; echo 'IS = 1' > ~/lib/stale.py; {import}
         test -d ~/lib/__pycache__; echo 'IS = 42' > ~/lib/stale.py"
    ));
    just_works(&host, import, "42");
}

#[test]
fn git_reads_another_repository_and_asks_to_change_it() {
    let host = furnished().with_setup(
        "git init -q ~/lib; cd ~/lib; echo a > a; git add a; git commit -qm a; touch -d @5 a b",
    );
    let reads = "git -C ~/lib diff; git -C ~/lib describe --always --dirty; git -C ~/lib status -s";
    just_works(&host, reads, "?? b");
    assert!(host.denying(host.run("git -C ~/lib add b")).1[0].contains("index.lock"));
}

#[test]
fn java_runs_after_it_has_run_outside() {
    let host = furnished().with_setup("java -version; test -d /tmp/hsperfdata_sam");
    just_works(&host, "java -version 2>&1", "Runtime Environment");
}

fn browses(setup: &str, options: &str) {
    let chromium = format!("chromium --headless {options} --dump-dom http://localhost:3000");
    just_works(&furnished().with_setup(setup), &format!("{DEV_SERVER}\n{chromium}"), "answer 42");
}

cases! { browses:
    headless_chromium_loads_a_dev_server("", "");
    headless_chromium_with_a_folder_of_its_own("", "--user-data-dir=$(mktemp -d)");
    headless_chromium_beside_the_users_profile("mkdir -p ~/.config/chromium/'Crash Reports'", "");
}

#[test]
fn a_dev_server_serves_both_sides_and_restarts_on_an_edit() {
    let host = furnished().with_file(
        "server.js",
        "require('http').createServer((_, out) => out.end('first')).listen(3000)",
    );
    let mut shell = host.shell();
    shell.succeeds("node --watch server.js > log 2>&1 &");
    let get = |page| format!("until curl -s localhost:3000 | grep {page}; do sleep 0.1; done");
    host.bare(&get("first")).succeeds();
    shell.succeeds(&get("first"));
    // The watcher hears of the file from the server, which does not wait for it.
    wait_until("node to watch the file", || host.processes().iter().any(is_a_watching_node));
    shell.succeeds("sed -i s/first/second/ server.js");
    host.bare(&get("second")).succeeds();
    assert_eq!(host.questions(), [""; 0]);
}

fn is_a_watching_node(process: &Process) -> bool {
    let folder = std::fs::read_dir(format!("/proc/{}/fdinfo", process.pid));
    let files = folder.into_iter().flatten().flatten();
    let mut texts = files.filter_map(|file| std::fs::read_to_string(file.path()).ok());
    process.program.starts_with("node") && texts.any(|text| text.contains("inotify wd:"))
}

#[test]
fn nodes_fetch_reaches_an_allowed_host() {
    let host = furnished().with_file("~/served/page", "welcome");
    let _server = serve_files(&host);
    let fetch =
        "node -e \"fetch('http://127.0.0.1:4020/page').then(r => r.text()).then(console.log)\"";
    just_works(&host, fetch, "welcome");
}
