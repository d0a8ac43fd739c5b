//! git against `git http-backend` and sshd, and commits signed by an SSH agent.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read, Seek};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use rustix::mount::mount_bind;

use super::contender::bare;
use super::network::Site;
use super::report::beside_bare;
use super::stage::{Medium, NOBODY, Stage, numbers};
use crate::command::{Run, wait_for};
use crate::daemon::Daemon;

const COMMITS: usize = 1000;
const SIGNATURES: usize = 10;
const BACKEND: &str = "127.0.0.1:4020";
const POLICY: &str = "rule = [{ name = 'forge', verdict = 'allow', connect = ['git.test:443'] }]";

/// Makes the keys, and `../source.git`. Its `main` has `$2` commits of 2 KB with a tag on every tenth,
/// and its `ahead` two more than twice as many.
const FURNISH: &str = r#"cd ..; mkdir -m 700 ~/.ssh
for key in ~/.ssh/id_ed25519 host-key; do ssh-keygen -qN '' -t ed25519 -f $key; done
cp ~/.ssh/id_ed25519.pub authorized; echo "[git.test]:2200 $(cat host-key.pub)" >~/.ssh/known_hosts
for setting in user.name=bench user.email=bench@localhost gc.auto=0 maintenance.auto=false \
    "http.sslCAInfo=$1" gpg.format=ssh "user.signingKey=$HOME/.ssh/id_ed25519.pub"
do git config --global "${setting%%=*}" "${setting#*=}"; done
git init -q --bare -b main source.git
head -c $(((2 * $2 + 2) * 1500)) /dev/urandom | base64 -w 2000 | awk -v n=$2 '{
    print "commit refs/heads/" (NR > n ? "ahead" : "main") "\nmark :" NR
    print "committer bench <bench@localhost> " 1700000000 + NR " +0000\ndata 6\nchange"
    if (NR > 1) print "from :" NR - 1
    print "M 644 inline " NR % 10 "/" NR % 101 "\ndata 2000\n" $0
    if (NR <= n && NR % 10 == 0) print "reset refs/tags/v" NR "\nfrom :" NR
}' | git -C source.git fast-import --quiet
git -C source.git repack -adq"#;

/// Since OpenSSH 9.8 the server is several programs.
const SSHD: &str = "cd ..; parts=$PWD/servers/usr/lib/openssh
test -e $parts/sshd-session && more+=(-o SshdSessionPath=$parts/sshd-session)
test -e $parts/sshd-auth && more+=(-o SshdAuthPath=$parts/sshd-auth)
exec $PWD/servers/usr/sbin/sshd -De -f /dev/null -h $PWD/host-key -p 2200 -o PidFile=none -o StrictModes=no \
    -o AcceptEnv=GIT_PROTOCOL -o AuthorizedKeysFile=$PWD/authorized ${more[@]}";

/// The server gets `main`, and the workspace all of the history and the remote `$1`.
const RESET: &str = "rm -rf ../served.git
git clone -q --bare --no-local --single-branch ../source.git ../served.git
git clone -q --no-checkout ../source.git .; git remote set-url origin $1";

/// The first push asks. With no checkout, the time is the transfer's.
const TRANSFERS: &str = r#"url=$1 tip=$(git rev-parse origin/ahead)
timed 1 'git clone -q --no-checkout $url copy'
timed 3 'git -C copy fetch -q'
git push -q origin $tip~$(($2 + 1)):refs/heads/main
timed 1 "git push -q origin $tip~$2:refs/heads/main"
timed 1 "git push -q origin $tip:refs/heads/main"
timed 1 'git -C copy fetch -q'
test $(git -C copy rev-parse origin/main) = $tip"#;

/// The first signature asks.
const SIGN: &str = r#"git init -qb main; commit='git commit -q --allow-empty -m change'; $commit -S
timed $1 "$commit"; timed $1 "$commit -S""#;

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let (data, commits) = (Medium::Tmpfs.data(), stage.scaled(COMMITS).to_string());
    let backend = TcpListener::bind(BACKEND)?;
    std::thread::spawn(move || backend.incoming().flatten().for_each(|it| drop(answer(it))));
    let directives = format!(
        "location / {{ scgi_pass {BACKEND}; scgi_buffering off; scgi_param PATH_INFO $uri;
            scgi_param REQUEST_METHOD $request_method; scgi_param QUERY_STRING $query_string;
            scgi_param CONTENT_TYPE $content_type; }}"
    );
    let site = Site::serve(stage, &directives)?;
    let_user_log_in(stage)?;
    stage.copy_servers()?;
    stage.script(bare(), FURNISH)?.arg(&site.authority).arg(&commits).read()?;
    let _sshd = stage.serve(SSHD, 2200)?;
    let socket = Medium::Tmpfs.home().join("agent");
    let _agent = Daemon(stage.script(bare(), "exec ssh-agent -Da ~/agent >/dev/null")?.spawn()?);
    wait_for("the SSH agent", || Ok(socket.exists().then_some(())))?;
    stage.script(bare(), "ssh-add -q")?.env("SSH_AUTH_SOCK", &socket).read()?;
    stage.set_rules(POLICY)?;
    let _daemon = stage.daemon()?;

    let ssh = format!("ssh://bench@git.test:2200{}/served.git", data.display());
    for (way, url) in [("HTTPS", "https://git.test/served.git"), ("SSH", &ssh)] {
        let tasks = [
            &format!("clone of {commits} commits"),
            "fetch of none",
            "push of one",
            &format!("push of {commits}"),
            &format!("fetch of {commits}"),
        ];
        beside_bare(tasks.map(|task| format!("{way}, {task}")), rounds, |contender| {
            let mut transfers = stage.script(contender, TRANSFERS)?;
            stage.script(bare(), RESET)?.arg(url).read()?;
            numbers(&stage.granting(transfers.args([url, &commits]).env("SSH_AUTH_SOCK", &socket))?)
        })?;
    }
    beside_bare(["a commit", "a signed commit"], rounds, |contender| {
        let mut sign = stage.script(contender, SIGN)?;
        sign.arg(stage.scaled(SIGNATURES).to_string()).env("SSH_AUTH_SOCK", &socket);
        numbers(&stage.granting(&mut sign)?)
    })
    .map(drop)
}

/// ssh and sshd take the home and the shell from `/etc/passwd`. Only this mount namespace sees the change.
fn let_user_log_in(stage: &Stage) -> Result<()> {
    let (file, home) = (stage.scratch("users")?.join("passwd"), Medium::Tmpfs.home());
    let own = format!("bench:*:{NOBODY}:{NOBODY}::{}:/bin/sh\n", home.display());
    fs::write(&file, own + &fs::read_to_string("/etc/passwd")?)?;
    Ok(mount_bind(file, "/etc/passwd")?)
}

/// SCGI: a netstring of CGI's variables, and then the body. The program answers on the connection.
fn answer(mut nginx: TcpStream) -> Result<()> {
    let (mut length, mut byte) = (String::new(), [0]);
    while nginx.read_exact(&mut byte).map(|()| byte != *b":")? {
        length.push(byte[0].into());
    }
    let mut variables = vec![0; length.parse::<usize>()? + ",".len()];
    nginx.read_exact(&mut variables)?;
    let words: Vec<_> = variables.split(|byte| *byte == 0).map(OsStr::from_bytes).collect();
    // nginx sends no more of a body once an answer begins. The first variable is its length.
    let (mut body, length) = (tempfile::tempfile()?, words[1].to_string_lossy().parse()?);
    io::copy(&mut (&nginx).take(length), &mut body)?;
    body.rewind()?;
    let mut git = Command::new("git");
    git.arg("http-backend").uid(NOBODY).gid(NOBODY).current_dir("/");
    git.envs(words.chunks_exact(2).map(|pair| (pair[0], pair[1])));
    git.env("HOME", Medium::Tmpfs.home()).env("GIT_PROJECT_ROOT", Medium::Tmpfs.data());
    git.env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "bench");
    git.stdin(body).stdout(OwnedFd::from(nginx)).run()
}
