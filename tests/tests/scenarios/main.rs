//! A day's work with the real tools, which asks nothing.

#[macro_use]
extern crate vaultsudo_tests;

mod credentials;
mod git;
mod packages;
mod profiles;
mod programs;
mod questions;

use vaultsudo_tests::{Host, Job, wait_until};

/// Sam has a repository, and may reach one server of the test's.
fn furnished() -> Host {
    Host::with_tools()
        .with_policy("[[rule]]\nname = 'server'\nverdict = 'allow'\nconnect = ['localhost:4020']")
        .with_file("~/.gitconfig", "[user]\nname = Sam\nemail = sam@example.com\n")
        .with_setup("git init -qb main; git commit -qm Start --allow-empty; mkdir ~/served")
}

/// Starts that server outside any session. `script` runs in `~/served`.
fn serve(host: &Host, script: &str) -> Job {
    let server = host.bare(&format!("cd ~/served; {script}"));
    wait_until("the server", || std::net::TcpStream::connect("127.0.0.1:4020").is_ok());
    server
}

fn serve_files(host: &Host) -> Job {
    serve(host, "python3 -m http.server --bind 127.0.0.1 4020")
}

/// The script must succeed and print `expected`, with no question and no refusal.
#[track_caller]
fn just_works(host: &Host, script: &str, expected: &str) {
    let output = host.works(script);
    assert_eq!(host.events("never"), [""; 0]);
    vaultsudo_tests::assert_mentions(&output.stdout, expected);
}
