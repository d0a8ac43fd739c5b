//! A real database server on an unusual port, with a certificate for `db.shop.test`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use vaultsudo_tests::{ALEX, Host, Job, Output, ROOT, Resolver, assert_mentions, wait_until};

pub const AUTHORITY: &str = "/srv/db/authority.pem";
/// The guardrail on command lines is replaced, so that only the wire is judged.
const POLICY: &str = r#"rule = [
    { name = "shop", verdict = "allow", connect = ["db.shop.test:*", "localhost:*", "unix:/srv/db"] },
    { name = "database-changes", verdict = "ask", run = ["dropuser"] },
]"#;
const FOLDER: &str = "/srv/db";
const CERTIFICATES: &str = "
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -subj /CN=Company -addext keyUsage=keyCertSign -keyout ca.key -out authority.pem
    $new -subj /CN=db -CA authority.pem -CAkey ca.key -keyout key.pem -out cert.pem \
        -addext subjectAltName=DNS:db.shop.test -addext basicConstraints=CA:FALSE";

pub struct Kind {
    /// A script that fills `data`. It runs for the first test, and the others get a copy.
    pub create: &'static str,
    pub files: OnceLock<Vec<File>>,
    pub serve: &'static str,
    /// Begins each script, and defines the shell function `sql`.
    pub prelude: &'static str,
}

/// With its mode, and its content unless it is a folder.
pub type File = (PathBuf, u32, Option<Vec<u8>>);

pub struct Database<'h> {
    pub host: &'h Host,
    kind: &'static Kind,
    _resolver: Resolver<'h>,
    _server: Job,
}

pub fn host() -> Host {
    Host::new().with_policy(POLICY)
}

/// With the shipped guardrail.
pub fn shipped_host() -> Host {
    Host::new().with_policy(&POLICY.replace("database-changes", "users"))
}

impl<'h> Database<'h> {
    pub fn start(host: &'h Host, kind: &'static Kind) -> Self {
        let resolver = Resolver::start(host);
        resolver.publish("db.shop.test");
        let as_owner = |script| host.command(&["sh", "-ec", script]).user(ALEX).cwd(FOLDER).start();
        let files = kind.files.get_or_init(|| {
            write(&(FOLDER.into(), 0o755, None));
            as_owner(CERTIFICATES).succeeds();
            as_owner(kind.create).succeeds();
            let files = read(FOLDER.as_ref());
            fs::remove_dir_all(FOLDER).unwrap();
            files
        });
        files.iter().for_each(write);
        let database = Self { host, kind, _resolver: resolver, _server: as_owner(kind.serve) };
        wait_until("the database", || database.bare("sql 'select 1'").finish().status.success());
        database
    }

    /// The caller's environment names the company's authority.
    pub fn run(&self, script: &str) -> Job {
        self.host.session(&[], &self.script(script)).env("SSL_CERT_FILE", AUTHORITY).start()
    }

    pub fn bare(&self, script: &str) -> Job {
        self.host.bare(&self.script(script))
    }

    pub fn script(&self, script: &str) -> String {
        format!("{}\n{script}", self.kind.prelude)
    }

    #[track_caller]
    pub fn unasked(&self, script: &str) -> Output {
        let (output, questions) = self.host.denying(self.run(script));
        assert_eq!(questions, [""; 0]);
        output
    }

    /// The ids in the table `orders`, which begins with `1 2`.
    #[track_caller]
    pub fn orders(&self) -> String {
        let ids = self.bare("sql 'select id from orders order by id'").succeeds().stdout;
        ids.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Approves the next request for the rest of its session.
    pub fn grant(&self) {
        let request = self.host.next_request();
        let approve = ["vaultsudo", "approve", &request.id, "--session"];
        self.host.command(&approve).user(ROOT).start().succeeds();
    }

    #[track_caller]
    pub fn recorded_as_malformed(&self, reason: &str) {
        wait_until("the record", || !self.host.events("never").is_empty());
        let record = self.host.events("never")[0].to_string();
        assert_mentions(&record, "malformed-traffic");
        assert_mentions(&record, reason);
    }
}

fn read(path: &Path) -> Vec<File> {
    let mode = path.metadata().unwrap().permissions().mode();
    let Ok(entries) = fs::read_dir(path) else {
        return vec![(path.into(), mode, Some(fs::read(path).unwrap()))];
    };
    let inside = entries.flat_map(|entry| read(&entry.unwrap().path()));
    [(path.into(), mode, None)].into_iter().chain(inside).collect()
}

fn write((path, mode, content): &File) {
    content.as_ref().map_or_else(|| fs::create_dir(path), |it| fs::write(path, it)).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(*mode)).unwrap();
    chown(path, Some(ALEX.uid), Some(ALEX.uid)).unwrap();
}
