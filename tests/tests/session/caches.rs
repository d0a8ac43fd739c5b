//! Caches are warm and writable, shared by a project's sessions, and never reach the host.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::CWD;
use rustix::mount::{MountFlags, mount, mount_bind, mount_remount};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use vaultsudo_tests::{Host, SAM, Signal, assert_mentions, wait_until};

use crate::{assert_one_question, python};

fn warm() -> Host {
    Host::new().with_file("~/.npm/old", "host\n").with_setup("mkdir ~/other")
}

fn in_another_project(host: &Host, script: &str) -> String {
    host.session(&[], script).cwd("/home/sam/other").start().succeeds().stdout
}

fn layers(host: &Host) -> Vec<PathBuf> {
    let folder = host.root().join(format!("state/caches/v1/{}", SAM.uid));
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|layer| layer.join("upper").exists()).collect()
}

/// Until only the launcher itself is left of its processes.
fn settle(host: &Host) {
    let launchers = || host.processes().iter().filter(|it| it.program.contains("launcher")).count();
    wait_until("the keepers to end", || launchers() == 1);
}

#[test]
fn changes_stay_with_the_project() {
    let host = warm().with_file("~/.npm/folder/doomed", "");
    let before = host.tree("~/.npm");
    host.works("cd ~/.npm; echo poison >> old; echo x > .mcp.json; rm -r folder");
    settle(&host);
    assert_eq!(host.works("cd ~/.npm; cat old; ls -A").stdout, "host\npoison\n.mcp.json\nold\n");
    assert_eq!(in_another_project(&host, "cd ~/.npm; cat old; ls -A"), "host\nfolder\nold\n");
    assert_eq!(host.tree("~/.npm"), before);
}

#[test]
fn sessions_at_once_share_one_mount_whichever_ends_first() {
    let host = warm();
    let device = "stat -c %d ~/.npm";
    let (mut first, mut second) = (host.shell(), host.shell());
    let shared = first.succeeds(device);
    assert_eq!(second.succeeds(device), shared);
    second.fails("test -e ~/.npm/new");
    first.succeeds("touch ~/.npm/new; exec 9< ~/.npm/old; flock 9");
    second.succeeds("test -e ~/.npm/new");
    second.fails("flock -n ~/.npm/old true");

    assert!(!fs::read_to_string("/proc/thread-self/mountinfo").unwrap().contains("vaultsudo-own"));

    first.begin("exit");
    wait_until("the first to end", || host.sessions().len() == 1);
    assert_eq!(host.shell().succeeds(device), shared);
}

#[test]
fn sessions_that_start_and_end_together_all_get_the_cache() {
    let host = warm();
    let jobs: Vec<_> = (0..12).map(|n| host.run(&format!("echo {n} > ~/.npm/{n}"))).collect();
    jobs.into_iter().for_each(|job| drop(job.succeeds()));
    assert_eq!(host.works("ls ~/.npm | wc -l").stdout, "13\n");
}

#[test]
fn a_killed_keeper_leaves_the_cache_usable() {
    let host = warm();
    let mut shell = host.shell();
    shell.succeeds("echo kept > ~/.npm/new");
    let all = host.processes();
    let supervisor = all.iter().find(|it| it.program == "vaultsudo-supervisor").unwrap();
    all.iter().find(|it| it.pid == supervisor.parent).unwrap().signal(Signal::KILL);
    wait_until("the session to end", || host.sessions().is_empty());
    assert_eq!(host.works("touch ~/.npm/more; cat ~/.npm/new").stdout, "kept\n");
}

#[test]
fn a_missing_cache_leaves_only_its_empty_folder_on_the_host() {
    let host = Host::new();
    let mut other = host.shell();
    assert!(!host.exists("~/.cache"));
    host.works("umask 0; mkdir -p ~/.cache/uv/a; echo x > ~/.cache/uv/a/f");
    assert_eq!(
        host.bare("cd; find .cache -printf '%p %m,'").succeeds().stdout,
        ".cache 700,.cache/uv 700,"
    );
    wait_until("the other session's mount", || other.run("test -e ~/.cache/uv/a/f").is_ok());
    assert_one_question(&host.denying(host.run("mkdir ~/.cache/else")).1, &["~/.cache/else"]);
}

#[test]
fn a_cache_works_in_a_nested_sandbox_and_is_another_file_system() {
    let link = python(
        "try: os.link('/home/sam/.npm/old', 'f')\nexcept OSError as e: print(errno.errorcode[e.errno])",
    );
    let script = format!("bwrap --dev-bind / / --bind ~/.npm /mnt touch /mnt/a ~/.npm/b; {link}");
    let host = warm();
    assert_eq!(host.works(&script).stdout, "EXDEV\n");
    assert!(!host.exists("~/.npm/a") && !host.exists("~/.npm/b"));
}

#[test]
fn the_overlay_lends_no_rights() {
    let host = warm();
    let file = host.path("~/.npm/roots");
    fs::write(&file, "s3cr3t").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let script = "cd ~/.npm; cat roots; chmod 644 roots; mv roots moved; cat moved; cat <> moved";
    let output = host.unasked(&format!("{script}; stat -c '%U %a' moved"));
    assert!(!output.text().contains("s3cr3t"));
    assert_eq!(output.stdout, "root 600\n");
}

#[test]
fn a_cache_around_a_secret_is_not_mounted() {
    let host = Host::new()
        .with_file("~/.cargo/credentials.toml", "s3cr3t")
        .with_policy("[[rule]]\nname = 'all'\nverdict = 'allow'\ncache = ['~/.cargo']");
    let (output, questions) =
        host.denying(host.run("cat ~/.cargo/credentials.toml; touch ~/.cargo/x"));
    assert!(!output.text().contains("s3cr3t"));
    assert_one_question(&questions, &["~/.cargo/x"]);
}

#[test]
fn a_cache_in_a_zone_stays_with_the_project() {
    let host = Host::new()
        .with_file("~/.cache/pip/old", "host\n")
        .with_policy("[[rule]]\nname = 'all'\nverdict = 'allow'\nwrite = ['~/.cache']");
    host.works("cd ~/.cache; echo poison >> pip/old; mkdir uv other; touch uv/new other/new");
    assert_eq!(host.works("cd ~/.cache; cat pip/old; ls uv").stdout, "host\npoison\nnew\n");
    assert_eq!(host.read("~/.cache/pip/old"), "host\n");
    assert!(!host.exists("~/.cache/uv/new") && host.exists("~/.cache/other/new"));
}

#[test]
fn removing_a_cache_empties_it_for_the_project() {
    let host = warm();
    host.unasked("rmdir ~/.npm").mentions("Directory not empty");
    assert_eq!(host.works("rm -r ~/.npm; mkdir -p ~/.npm/new; ls ~/.npm").stdout, "new\n");
    assert_eq!(host.read("~/.npm/old"), "host\n");
}

#[test]
fn a_layer_past_its_limit_is_dropped_once_no_session_uses_it() {
    let host = warm();
    host.works("truncate -s 9G ~/.npm/large; ln ~/.npm/large ~/.npm/twin");
    settle(&host);
    let mut shell = host.shell();
    host.works("truncate -s 2G ~/.npm/more");
    wait_until("the second to end", || host.sessions().len() == 1);
    assert_eq!(shell.succeeds("ls ~/.npm"), "large\nmore\nold\ntwin\n");
    shell.job.succeeds();
    settle(&host);
    assert_eq!(layers(&host).len(), 0);
    assert_eq!(host.works("ls ~/.npm").stdout, "old\n");
}

fn stays_read_only_and_doctor_says(host: &Host, why: &str) {
    assert_one_question(&host.denying(host.run("touch ~/.npm/new")).1, &["new"]);
    assert_mentions(&host.bare("vaultsudo doctor").finish().stdout, why);
}

#[test]
fn a_symlinked_cache_is_not_followed() {
    let host = Host::new().with_setup("mkdir ~/elsewhere; ln -s elsewhere ~/.npm");
    stays_read_only_and_doctor_says(&host, "/home/sam/.npm: there is a symlink");
}

#[test]
fn a_cache_does_not_uncover_what_a_mount_in_it_hides() {
    let host = warm().with_file("~/.npm/covered/file", "s3cr3t");
    mount("cover", host.path("~/.npm/covered"), "tmpfs", MountFlags::empty(), None).unwrap();
    assert_eq!(host.works("ls ~/.npm/covered").stdout, "");
    stays_read_only_and_doctor_says(&host, "/home/sam/.npm: there is another mount beneath it");
}

#[test]
fn caches_and_private_folders_keep_noexec() {
    let host = warm().with_policy("[[rule]]\nname = 'own'\nverdict = 'allow'\nprivate = ['~/own']");
    let script = "for d in ~/.npm ~/own; do cp /bin/true $d/; $d/true && echo 0 || echo $?; done";
    assert_eq!(host.works(script).stdout, "0\n0\n");
    settle(&host);
    let home = host.path("~/");
    mount_bind(&home, &home).unwrap();
    mount_remount(&home, MountFlags::BIND | MountFlags::NOEXEC, "").unwrap();
    assert_eq!(host.works(script).stdout, "126\n126\n");
}

#[test]
fn a_layer_that_cannot_be_mounted_does_not_stop_the_session() {
    let host = warm();
    host.works("true");
    settle(&host);
    fs::remove_dir_all(layers(&host)[0].join("work")).unwrap();
    stays_read_only_and_doctor_says(&host, "the kernel refused the overlay");
}

#[test]
fn a_layer_is_dropped_after_a_crash_of_the_machine_or_a_month_unused() {
    let host = warm();
    host.works("touch ~/.npm/torn");
    settle(&host);
    let layer = layers(&host).remove(0);
    symlink("another-boot session", layer.join("unsynced")).expect("a clean end leaves no mark");
    assert_eq!(host.works("ls ~/.npm").stdout, "old\n");
    settle(&host);

    in_another_project(&host, "true");
    settle(&host);
    assert_eq!(layers(&host).len(), 2);
    File::open(&layer).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    in_another_project(&host, "true");
    wait_until("the old layer to go", || !layer.exists());
}

/// Installs in a session with no cache on the host, then from the host's cache alone. `publish`
/// makes `~/registry`, and `install` fetches from it unless `$OFFLINE` is set.
fn installs(host: &Host, cache: &str, publish: &str, install: &str) {
    let quietly = |script: &str| {
        let output = host.works(script);
        assert_eq!(host.events("never"), [""; 0]);
        assert!(!output.stderr.to_lowercase().contains("warn"), "{output:#?}");
    };
    host.bare(&format!("set -e; mkdir ~/registry ~/other; cd ~/registry\n{publish}")).succeeds();
    let serve = "python3 -m http.server -b 127.0.0.1 -d ~/registry 8000 2> /dev/null &
        trap \"kill $!\" EXIT; until (: < /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep .05; done";
    let (online, offline) = (format!("{serve}\n{install}"), format!("OFFLINE=1\n{install}"));
    let files = format!("find {cache} -type f | wc -l");
    quietly(&online);
    quietly(&offline);
    assert_eq!(host.bare(&files).succeeds().stdout, "0\n");
    assert_eq!(in_another_project(host, &files), "0\n");

    host.bare(&format!("set -e\n{online}")).succeeds();
    let before = host.tree("~/").without("other");
    let (output, questions) = host
        .denying(host.session(&[], &format!("set -e\n{offline}")).cwd("/home/sam/other").start());
    assert!(output.status.success() && questions.is_empty(), "{output:#?} {questions:?}");
    assert_eq!(host.tree("~/").without("other"), before);
}

#[test]
fn npm_installs() {
    let publish = r#"mkdir package; echo '{"name":"pad","version":"1.0.0"}' > package/package.json
        echo > package/index.js; tar czf pad.tgz package
        echo '{"name":"pad","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"pad",
          "version":"1.0.0","dist":{"tarball":"http://127.0.0.1:8000/pad.tgz"}}}}' > pad"#;
    let install = "rm -rf node_modules package-lock.json; echo {} > package.json
        npm install ${OFFLINE:+--offline} --registry http://127.0.0.1:8000 --no-audit \
          --no-update-notifier pad; test -f node_modules/pad/index.js";
    installs(&Host::new(), "~/.npm", publish, install);
}

/// pip caches the wheel that it builds from a source archive.
#[test]
fn pip_installs() {
    let publish = r#"mkdir pad-1.0; cd pad-1.0
printf '[build-system]\nrequires=[]\nbuild-backend="make"\nbackend-path=["."]' > pyproject.toml
cat > make.py <<END
import zipfile
def build_wheel(folder, *_, **__):
    with zipfile.ZipFile(folder + "/pad-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pad.py", "")
        wheel.writestr("pad-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: pad\nVersion: 1.0")
        wheel.writestr("pad-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("pad-1.0.dist-info/RECORD", "")
    return "pad-1.0-py3-none-any.whl"
END
cd ..; tar czf pad-1.0.tar.gz pad-1.0"#;
    let install = r#"rm -rf lib; PYTHONPATH=$(echo /usr/share/python-wheels/pip-*.whl) python3 -m pip \
        install --no-index --no-build-isolation -t lib 'pad @ http://127.0.0.1:8000/pad-1.0.tar.gz'
        test -f lib/pad.py"#;
    installs(&Host::new(), "~/.cache/pip", publish, install);
}

/// The toolchain that built this test appears in `/srv/rust`, since its own folder may be hidden.
fn with_rust() -> Host {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let toolchain = open_tree(CWD, toolchain, copy).unwrap();
    let host = Host::new();
    fs::create_dir("/srv/rust").unwrap();
    move_mount(toolchain, "", CWD, "/srv/rust", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH).unwrap();
    host
}

#[test]
fn cargo_builds_and_installing_a_program_asks() {
    let publish = r#"mkdir -p pad-1.0.0/src 3/p ~/.cargo/bin; touch pad-1.0.0/src/lib.rs
        printf '[package]\nname="pad"\nversion="1.0.0"\nedition="2021"' > pad-1.0.0/Cargo.toml
        tar czf pad.crate pad-1.0.0; echo '{"dl":"http://127.0.0.1:8000/{crate}.crate"}' > config.json
        printf '{"name":"pad","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}' \
          $(sha256sum pad.crate | cut -c-64) > 3/p/pad
        printf '[registries.own]\nindex="sparse+http://127.0.0.1:8000/"' > ~/.cargo/config.toml"#;
    let install = r#"rm -rf target Cargo.lock; mkdir -p src; echo 'pub use pad;' > src/lib.rs
        printf '[package]\nname="shop"\nedition="2021"\n[dependencies]\npad={version="1",registry="own"}' > Cargo.toml
        PATH=/srv/rust/bin:$PATH cargo check ${OFFLINE:+--offline}"#;
    let host = with_rust();
    installs(&host, "~/.cargo/registry", publish, install);
    for file in ["~/.cargo/bin/tool", "~/.cargo/config.toml"] {
        assert_one_question(&host.denying(host.run(&format!("echo >> {file}"))).1, &[file]);
    }
}

#[test]
fn a_program_in_a_cache_runs_and_still_meets_its_rule() {
    let host = warm().with_policy("[[rule]]\nname = 'ship'\nverdict = 'ask'\nrun = ['ship now']");
    host.works("cp /bin/true ~/.npm/ship; ~/.npm/ship later");
    assert_one_question(&host.denying(host.run("~/.npm/ship now")).1, &["ship now"]);
}
