//! Each thin client, installed from the checkout, plays the same scene against a real daemon.

use vaultsudo_tests::{Host, Signal, wait_until};

macro_rules! files {
    ($($path:literal),*) => { &[$(($path, include_str!(concat!("../../../clients/", $path)))),*] };
}

const SCENE: &str = "read: a
delete: never by tool-remote-deletion
failure: its own error
odd: deny by bad-input
no program: deny by unavailable
scope: never by out-of-scope
meanwhile: 40
sent to ann
no daemon: deny by unavailable
";

fn plays_the_scene(files: &[(&str, &str)], install: &str, run: &str) {
    let host =
        Host::with_tools_alone().with_policy("scope = [{ name = 'other', tools = ['mcp:a/*'] }]");
    files.iter().for_each(|(path, text)| host.write(&format!("~/clients/{path}"), text));
    let host = host.with_setup(install);

    let job = host.bare(run);
    let email = host.next_request().mentions("send_email");
    job.send("\n");
    job.says("meanwhile");
    host.cli(&["show", &email.id]).succeeds().mentions("ann");
    email.approve();
    let update = host.next_request().mentions("update_note");
    job.send("\n");
    assert_eq!(update.decision(), "cancelled");
    wait_until("the failure's record", || host.events("tool_result").len() == 1);
    host.stop_daemon(Signal::TERM);
    job.send("\n");
    assert_eq!(job.succeeds().stdout, SCENE);
}

vaultsudo_tests::cases! { plays_the_scene:
    python(
        files!(
            "python/pyproject.toml",
            "python/vaultsudo/__init__.py",
            "python/vaultsudo/_client.py",
            "python/vaultsudo/_stream.py",
            "python/vaultsudo/py.typed",
            "python/tests/drive.py"
        ),
        "uv pip install --offline --no-build-isolation --python /usr/bin/python3 --target site ~/clients/python
        test -e site/vaultsudo/py.typed",
        "PYTHONPATH=site python3 -u ~/clients/python/tests/drive.py",
    );
    javascript(
        files!("javascript/package.json", "javascript/index.js", "javascript/stream.js", "javascript/drive.js"),
        "echo {} > package.json; npm install --offline --install-links --no-audit ~/clients/javascript
        cp ~/clients/javascript/drive.js drive.mjs",
        "node drive.mjs",
    );
    go(
        files!("go/go.mod", "go/vaultsudo.go", "go/stream.go", "go/internal/drive/main.go"),
        "cp ~/clients/go/internal/drive/main.go .; go mod init drive
        go mod edit -require vaultsudo@v0.0.0 -replace vaultsudo=$HOME/clients/go
        GOPROXY=off go build -buildvcs=false",
        "./drive",
    );
}
