//! nginx for any names, on ports 443 and 80, with a certificate from a company's authority. Behind
//! it is a server that notes each request.

use std::fs;
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use vaultsudo_tests::{Host, Job, ROOT, Resolver, Signal, wait_until};

/// The authority's certificate. The caller's environment names it, as a company's would.
pub const AUTHORITY: &str = "/srv/site/authority.pem";

pub struct Site<'h> {
    host: &'h Host,
    pub resolver: Resolver<'h>,
    seen: Arc<Mutex<Vec<Seen>>>,
    nginx: Job,
}

/// A request that arrived whole.
#[derive(Debug)]
pub struct Seen {
    /// "POST /path?query"
    pub line: String,
    /// "Name: value", a line each.
    pub headers: String,
    pub body: Vec<u8>,
}

impl<'h> Site<'h> {
    /// `config` goes into nginx's `server` block.
    pub fn start(host: &'h Host, names: &[&str], config: &str) -> Self {
        let resolver = Resolver::start(host);
        names.iter().for_each(|name| _ = resolver.publish(name));
        let names = names.iter().map(|name| format!("DNS:{name}")).collect::<Vec<_>>().join(",");
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let make = format!(
            "mkdir /srv/site; cd /srv/site
            {new} -subj /CN=Company -addext keyUsage=keyCertSign -keyout ca.key -out {AUTHORITY}
            {new} -subj /CN=site -CA {AUTHORITY} -CAkey ca.key -keyout key.pem -out cert.pem \
                -addext subjectAltName={names} -addext basicConstraints=CA:FALSE"
        );
        host.command(&["sh", "-ec", &make]).user(ROOT).start().succeeds();

        let (seen, behind) = note_requests();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path /srv/site/{kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid /srv/site/pid; events {{}}
            http {{ access_log off; client_max_body_size 0; {temporary} server {{
                listen 80; listen 443 ssl http2;
                ssl_certificate /srv/site/cert.pem; ssl_certificate_key /srv/site/key.pem;
                location / {{ proxy_pass http://{behind}; proxy_set_header Host $host; }}
                {config}
            }} }}"
        );
        fs::write("/srv/site/nginx.conf", config).unwrap();
        Self { host, resolver, seen, nginx: start_nginx(host) }
    }

    /// Ends every connection that the server has.
    pub fn restart(&mut self) {
        self.nginx.signal(Signal::KILL);
        self.nginx.status();
        self.nginx = start_nginx(self.host);
    }

    pub fn run(&self, script: &str) -> Job {
        self.host.session(&[], script).env("SSL_CERT_FILE", AUTHORITY).start()
    }

    pub fn bare(&self, script: &str) -> Job {
        let trust = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"];
        let trust = trust.map(|name| format!("{name}={AUTHORITY}")).join(" ");
        self.host.bare(&format!("export {trust}; {script}"))
    }

    /// The requests since the last call.
    pub fn seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().into_iter().map(|seen| seen.line).collect()
    }
}

fn start_nginx(host: &Host) -> Job {
    let nginx = ["/srv/servers/usr/sbin/nginx", "-e", "stderr", "-c", "/srv/site/nginx.conf"];
    let nginx = host.command(&nginx).user(ROOT).start();
    wait_until("nginx", || TcpStream::connect("127.0.0.1:443").is_ok());
    nginx
}

/// A line of a script, after which the session itself listens on this port.
pub fn listen(port: u16) -> String {
    format!(
        "read < <(python3 -c 'import socket, time
it = socket.create_server((\"127.0.0.1\", {port})); print(flush=True); time.sleep(99)')\n"
    )
}

/// Answers each with `welcome`. Returns the address too.
fn note_requests() -> (Arc<Mutex<Vec<Seen>>>, String) {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let (seen, address) = (Arc::<Mutex<Vec<Seen>>>::default(), server.server_addr().to_string());
    let noted = seen.clone();
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let mut body = Vec::new();
            if request.as_reader().read_to_end(&mut body).is_ok() {
                let line = format!("{} {}", request.method(), request.url());
                let headers = request.headers().iter().map(|it| format!("{it}\n")).collect();
                noted.lock().unwrap().push(Seen { line, headers, body });
                _ = request.respond(tiny_http::Response::from_string("welcome"));
            }
        }
    });
    (seen, address)
}
