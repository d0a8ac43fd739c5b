//! Two servers of Alex's that take Sam's key: `shop.test` for logins, and the git host `forge.test`.

use std::net::{IpAddr, TcpStream};

use vaultsudo_tests::{ALEX, Host, Job, Resolver, wait_until};

pub const REMOTE: &str = "alex@forge.test:project/shop.git";

pub const SAM: &str = "
    mkdir -m 700 ~/.ssh; ssh-keygen -qN '' -t ed25519 -C sams-key -f ~/.ssh/id_ed25519
    cp ~/.ssh/id_ed25519.pub /tmp/authorized
    printf 'Host shop\n HostName shop.test\n User alex\nHost *\n Port 2200\n' > ~/.ssh/config
    git config --global user.name Sam; git config --global user.email sam@shop.test
    git config --global alias.add-commit 'commit -q --allow-empty -m'
    git init -qb main; git add-commit first";
/// Since OpenSSH 9.8 the server is several programs.
const SERVE: &str = r#"
    parts=/srv/servers/usr/lib/openssh; options=("${@:4}")
    test -e $parts/sshd-session && options+=(-o SshdSessionPath=$parts/sshd-session)
    test -e $parts/sshd-auth && options+=(-o SshdAuthPath=$parts/sshd-auth)
    exec /srv/servers/usr/sbin/sshd -De -f /dev/null -h ~/$1 -o ListenAddress=$2:2200 \
        -o ListenAddress=$3:2200 -o PidFile=none \
        -o StrictModes=no -o AuthorizedKeysFile=/tmp/authorized "${options[@]}""#;

pub struct Servers<'h> {
    pub host: &'h Host,
    pub resolver: Resolver<'h>,
    pub forge: IpAddr,
    _jobs: Vec<Job>,
}

/// Sam has a key file, no agent, and one commit.
pub fn host() -> Host {
    Host::new().with_setup(SAM)
}

impl<'h> Servers<'h> {
    pub fn start(host: &'h Host) -> Self {
        Self::with(host, "ed25519", &["-o", "AcceptEnv=GIT_PROTOCOL"])
    }

    /// `kind` is that of the host keys, as `ssh-keygen -t` takes it.
    pub fn with(host: &'h Host, kind: &str, options: &[&str]) -> Self {
        let resolver = Resolver::start(host);
        let [shop, forge] = ["shop.test", "forge.test"].map(|name| resolver.publish(name));
        let alex = |script: &str, words: &[&str]| {
            host.command(&[&["bash", "-c", script, "-"], words].concat()).user(ALEX).start()
        };
        let make = format!(
            "for name in shop forge; do ssh-keygen -qN '' -t {kind} -f ~/$name; done
             git init -q --bare -b main shop.git"
        );
        alex(&make, &[]).succeeds();
        let serve = |(name, address, local): (&str, IpAddr, &str)| {
            let job = alex(SERVE, &[&[name, &address.to_string(), local], options].concat());
            wait_until("sshd", || TcpStream::connect((address, 2200)).is_ok());
            job
        };
        let jobs = [("shop", shop, "127.0.0.1"), ("forge", forge, "127.0.0.2")].map(serve).into();
        let meet = format!(
            "set -e; for name in shop forge; do
                 echo \"[$name.test]:2200 $(cat ~alex/$name.pub)\"
             done > ~/.ssh/known_hosts
             ssh-keygen -H; rm ~/.ssh/known_hosts.old
             git remote add origin {REMOTE}; git push -qu origin main"
        );
        host.bare(&meet).succeeds();
        Self { host, resolver, forge, _jobs: jobs }
    }

    /// The subject of the commit that the branch is at, or nothing.
    pub fn tip(&self, branch: &str) -> String {
        let log = ["git", "-C", "shop.git", "log", "-1", "--format=%s", branch, "--"];
        self.host.command(&log).user(ALEX).start().finish().stdout.trim().into()
    }
}
