//! Each TOML example goes through the parser of its file. It is the administrator's policy, unless
//! its first line is a comment with a path.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use vaultsudo_audit::anchor;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::{courier, web};
use vaultsudo_editor::{Desk, drafting};
use vaultsudo_tests::manual::pages;
use vaultsudo_tests::{Host, Job};

#[test]
fn every_toml_example_is_accepted() {
    let wrong = [
        "```toml\n[[rule]]\nverdict = \"perhaps\"\nwrite = [\"/srv\"]\n```",
        "```toml\n# /etc/vaultsudo/tpm.toml\npcrs = [99]\n```",
        "```toml\n# /etc/vaultsudo/undo.toml\nquota = \"much\"\n```",
        "```toml\n# /etc/vaultsudo/web.toml\nversion = 1\nport = 1\n```",
        "```toml\n# /etc/vaultsudo/private/courier.toml\nversion = 1\nsender = 1\n```",
        "```toml\n# /etc/vaultsudo/policy.d/granted/a.toml\nversion = 1\n```",
        "```toml\n# ~/.config/vaultsudo/draft.toml\napi = \"other\"\n```",
        "```toml\n# /etc/vaultsudo/unknown.toml\n```",
    ];
    // The scratch machine may hide the checkout.
    let pages = pages();
    let host = Host::new();
    crate::check(&pages, &wrong, |page| {
        let blocks = page.blocks.iter().filter(|block| block.language == "toml");
        let faults =
            blocks.filter_map(|block| Some((block.line, accept(&host, &block.text).err()?)));
        faults.map(|(line, fault)| format!("{}: {fault}", page.place(line))).collect()
    });
}

fn accept(host: &Host, text: &str) -> Result<(), String> {
    let first = text.lines().next().and_then(|line| line.strip_prefix("# "));
    let named = first.and_then(|comment| comment.split([' ', ':', ',']).next());
    let path = named.filter(|path| path.ends_with(".toml")).unwrap_or("example.toml");
    match path.strip_prefix("/etc/vaultsudo/") {
        // Not given to the daemon, which would call the receivers.
        Some("private/courier.toml") => reason(courier::Settings::parse(text)),
        Some(name) if Path::new(name).parent() != Some("policy.d".as_ref()) => {
            let file = host.root().join(name);
            fs::create_dir_all(file.with_file_name("")).unwrap();
            fs::write(&file, text).unwrap();
            let result = read_settings(host, &file);
            fs::remove_file(file).unwrap();
            result
        }
        None if path == "~/.config/vaultsudo/draft.toml" => {
            host.write(path, text);
            fs::set_permissions(host.path(path), Permissions::from_mode(0o600)).unwrap();
            let desk = Desk::at(host.path("~/"), Layout::under(&host.root())).unwrap();
            reason(drafting::Settings::load(&desk))
        }
        // Its name and folder say which layer it is.
        _ => {
            let file = host.path(path.trim_start_matches('/'));
            let file = file.to_str().unwrap();
            host.write(file, text);
            outcome(host.command(&["vaultsudo", "policy", "check", file]).start())
        }
    }
}

fn read_settings(host: &Host, file: &Path) -> Result<(), String> {
    let layout = Layout::under(&host.root());
    match file {
        _ if file == layout.tpm_settings() => reason(anchor::Settings::load(&layout)),
        _ if file == layout.web_settings() => reason(web::Settings::load(&layout)),
        // The daemon reads it for each launch.
        _ if file == layout.undo_settings() => outcome(host.run("true")),
        _ if file.starts_with(layout.granted()) => {
            let grants = host.cli(&["grants", "--json"]).succeeds().list();
            if grants.len() == 1 { Ok(()) } else { Err("it grants nothing".into()) }
        }
        _ => Err("this test does not know that file's parser. Add it.".into()),
    }
}

fn reason<T>(result: Result<T, impl ToString>) -> Result<(), String> {
    result.map(drop).map_err(|error| error.to_string())
}

fn outcome(job: Job) -> Result<(), String> {
    let output = job.finish();
    if output.status.success() { Ok(()) } else { Err(output.text()) }
}
