//! `git http-backend` behind the site, with the workspace as a clone of its one repository.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use tiny_http::{Header, Request, Response, Server};
use vaultsudo_tests::{Host, Job, Output, SAM, wait_until};

use crate::site::{AUTHORITY, Site};

pub const URL: &str = "https://git.shop.test/git/shop.git";
/// The same repository. It lists its refs to anyone, and wants a password for a POST.
pub const LOCKED: &str = "https://git.shop.test/git/locked/shop.git";
/// Under `/keyed`, every request must log in with this as its name.
pub const KEY: &str = "R3alR3alR3alR3al";
/// The same again. It never answers a fetch, and keeps each in [`UNANSWERED`].
pub const STALLED: &str = "https://git.shop.test/git/stalled/shop.git";
pub static UNANSWERED: Mutex<Vec<Request>> = Mutex::new(Vec::new());
const POLICY: &str = r#"rule = [
    { name = "shop", verdict = "allow", connect = ["*.shop.test:*"], http = ["GET http://git.shop.test"] },
]"#;

pub struct Forge<'h> {
    host: &'h Host,
    site: Site<'h>,
}

/// `main` has two commits and a tag on the first, and `topic` has two more.
pub fn host(format: &str) -> Host {
    Host::new().with_policy(POLICY).with_setup(&format!(
        "git config --global user.name Sam; git config --global user.email sam@example.com
         git config --global http.sslCAInfo {AUTHORITY}
         git config --global alias.add-commit 'commit -q --allow-empty -m'
         git init -qb main --object-format={format}
         git add-commit one; git tag v1; git add-commit two; git switch -qc topic
         git add-commit three; git add-commit four; git switch -q main
         git clone -q --bare . ~/served/shop.git; git -C ~/served/shop.git config http.receivepack true
         git remote add origin {URL}; git fetch -q ~/served/shop.git 'refs/heads/*:refs/remotes/origin/*'"
    ))
}

impl<'h> Forge<'h> {
    pub fn start(host: &'h Host) -> Self {
        let server = Server::http("127.0.0.1:0").unwrap();
        let config = format!(
            "listen 8443 ssl; location /git/ {{ proxy_pass http://{0}; }}
            location /keyed/ {{ add_header WWW-Authenticate Basic always;
                if ($remote_user != {KEY}) {{ return 401; }} proxy_pass http://{0}/git/; }}",
            server.server_addr()
        );
        std::thread::spawn(move || server.incoming_requests().for_each(answer));
        Self { host, site: Site::start(host, &["git.shop.test", "other.shop.test"], &config) }
    }

    /// Only git's configuration names the site's authority.
    pub fn run(&self, script: &str) -> Job {
        self.host.run(&format!("set -e\n{script}"))
    }

    #[track_caller]
    pub fn unasked(&self, script: &str) -> Output {
        let (output, questions) = self.host.denying(self.run(script));
        assert_eq!(questions, [""; 0]);
        output
    }

    pub fn bare(&self, script: &str) -> Job {
        self.site.bare(&format!("export CURL_CA_BUNDLE={AUTHORITY}; set -e\n{script}"))
    }

    pub fn refs(&self) -> String {
        self.host.bare("git ls-remote ~/served/shop.git").succeeds().stdout
    }

    /// Serves `git://git.shop.test/shop.git`.
    pub fn daemon(&self) -> Job {
        let daemon = "git daemon --export-all --enable=receive-pack --base-path=$HOME/served";
        let job = self.host.bare(daemon);
        wait_until("git daemon", || TcpStream::connect("127.0.0.1:9418").is_ok());
        job
    }
}

fn answer(mut request: Request) {
    let mut body = Vec::new();
    _ = request.as_reader().read_to_end(&mut body);
    if request.url().ends_with("/stalled/shop.git/git-upload-pack") {
        return UNANSWERED.lock().unwrap().push(request);
    }
    let url = request.url().replace("/stalled", "");
    let (path, query) = url.split_once('?').unwrap_or((&url, ""));
    let has_password = request.headers().iter().any(|it| it.field.equiv("Authorization"));
    let output = match path.contains("/locked/") && !body.is_empty() && !has_password {
        true => b"Status: 401\r\nWWW-Authenticate: Basic realm=\"git\"\r\n\r\n".into(),
        false => backend(&request, &path["/git".len()..].replace("/locked", ""), query, &body),
    };
    let end = output.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    let mut response = Response::from_data(&output[end + 4..]);
    for line in str::from_utf8(&output[..end]).unwrap().lines() {
        response = match line.strip_prefix("Status: ") {
            Some(status) => response.with_status_code(status[..3].parse::<u16>().unwrap()),
            None => response.with_header(line.parse::<Header>().unwrap()),
        };
    }
    _ = request.respond(response);
}

fn backend(request: &Request, path: &str, query: &str, body: &[u8]) -> Vec<u8> {
    let mut git = Command::new("git");
    git.arg("http-backend").uid(SAM.uid).gid(SAM.uid).current_dir("/").env_clear();
    for Header { field, value } in request.headers() {
        let name = field.to_string().to_uppercase().replace('-', "_");
        git.env(format!("HTTP_{name}"), value.as_str());
        if name == "CONTENT_TYPE" {
            git.env(name, value.as_str());
        }
    }
    git.env("GIT_PROJECT_ROOT", format!("{}/served", SAM.home)).env("GIT_HTTP_EXPORT_ALL", "1");
    git.env("REQUEST_METHOD", request.method().as_str()).env("PATH", "/usr/bin");
    git.env("PATH_INFO", path.replace("%2d", "-")).env("QUERY_STRING", query);
    let piped = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut git = piped.spawn().unwrap();
    _ = git.stdin.take().unwrap().write_all(body);
    git.wait_with_output().unwrap().stdout
}
