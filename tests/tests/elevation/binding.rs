//! What was shown is what runs.

use vaultsudo_tests::{Host, assert_mentions};

use crate::approved;

fn with_scripts() -> Host {
    Host::new()
        .with_file("ops/good", "#!/bin/sh\ntouch /srv/good\n")
        .with_file("bad/good", "#!/bin/sh\ntouch /srv/bad\n")
        .with_setup("chmod +x ops/good bad/good; ln -s ops/good link")
}

#[test]
fn a_script_is_shown_and_runs() {
    let host = with_scripts();
    let job = host.run("sudo sh -c './link now'");
    let request = host.next_request().mentions("leads to ops/good").mentions("ops/good (");
    assert_mentions(request.json["diff"].as_str().unwrap(), "+touch /srv/good");
    request.approve();
    job.succeeds();
    assert!(host.exists("/srv/good"));
}

fn does_not_run(command: &str, swap: &str) {
    let host = with_scripts();
    let job = host.run(&format!("sudo {command} & read; {swap}; echo swapped; wait $!"));
    let request = host.next_request();
    job.send("\n");
    job.says("swapped");
    assert_eq!(request.approve().result(), "changed");
    job.exits(1).mentions("changed after the request");
    assert!(!host.exists("/srv/bad") && !host.exists("/srv/good"));
    crate::as_root(&host, &format!("cd ~sam/project; {command}"));
    assert!(host.exists("/srv/bad"));
}

cases! { does_not_run:
    a_rewritten_program("ops/good", "cat bad/good > ops/good");
    a_replaced_script("sh ops/good", "mv bad/good ops/good");
    a_replaced_folder("sh ops/good", "mv ops old; mv bad ops");
    a_turned_symlink("sh link", "ln -sf bad/good link");
    a_script_that_was_not_there("sh later", "cp bad/good later");
}

#[test]
fn a_named_file_is_held_in_every_session_until_the_command_ends() {
    let host = with_scripts().with_setup("ln ops/good twin");
    let mut other = host.shell();
    let job = host.run("sudo sh -c 'echo up; read a; sh link; sh later'; touch ops/good");
    host.next_request().approve();
    job.says("up");
    let swaps = [
        "cat bad/good > twin",
        "python3 -c 'import os; os.truncate(\"ops/good\", 1)'",
        "cp bad/good later",
        "ln -sf bad/good link",
        "mv ops old",
    ];
    for swap in swaps {
        assert_mentions(&other.fails(swap), "named-when-elevated");
    }
    other.succeeds("touch ops/new");
    job.send("\n");
    job.succeeds();
    assert!(host.exists("/srv/good") && !host.exists("/srv/bad"));
    swaps.iter().for_each(|swap| _ = other.succeeds(swap));
}

#[test]
fn the_command_itself_may_change_what_it_names() {
    let host = with_scripts();
    approved(&host, "sudo sed -i s/good/fine/ ops/good");
    assert_mentions(&host.read("ops/good"), "/srv/fine");
}

#[test]
fn a_flags_last_letter_is_a_file_only_for_a_program_that_could_take_one() {
    let host = Host::new().with_file("n", "root\n");
    let job = host.run("sudo grep -fn /etc/passwd");
    let request = host.next_request().approve();
    assert_mentions(request.json["diff"].as_str().unwrap(), "+root");
    job.succeeds();
    approved(&host, "sudo id -un > n");
    assert_eq!(host.read("n"), "root\n");
}

#[test]
fn a_secret_that_is_named_is_not_shown() {
    let host = Host::new().with_file("~/.ssh/id", "private").with_setup("ln -s ~/.ssh/id key");
    let job = host.run("sudo cat key");
    assert!(host.next_request().approve().json["diff"].is_null());
    assert_eq!(job.fails().stdout, "");
}

#[test]
fn the_sessions_loader_path_and_descriptors_stay_behind() {
    let host =
        Host::new().with_file("bin/sh", "#!/bin/bash\necho planted").with_setup("chmod +x bin/sh");
    let look = "sh -c 'env; ls /proc/self/fd'";
    let set = "export LD_PRELOAD=/x.so PATH=$PWD/bin:$PATH OTHER=1; exec 7</etc/passwd";
    let seen = approved(&host, &format!("{set}; sudo {look}")).0.stdout;
    assert!(seen.ends_with("\n0\n1\n2\n3\n"), "{seen}");
    assert!(["LD_PRELOAD", "project/bin", "OTHER", "planted"].iter().all(|it| !seen.contains(it)));
    let inside = host.works(&format!("{set}; {look}; /bin/{look}"));
    ["LD_PRELOAD", "planted", "\n7\n"].iter().for_each(|it| assert_mentions(&inside.stdout, it));
}

/// The client is the agent's, so it can say what it likes to the sibling's init.
#[test]
fn the_client_cannot_name_another_command_after_the_approval() {
    let client = r#"
import json, os, socket, struct
def send(to, message):
    text = json.dumps(message).encode()
    to.sendall(struct.pack(">I", len(text)) + text)
daemon = socket.socket(socket.AF_UNIX)
daemon.connect(os.environ["VAULTSUDO_ROOT"] + "/run/daemon.sock")
wish = dict(user="root", argv=["touch", "/srv/good"], cwd="/", env=[], may_ask=True, processes=[])
send(daemon, dict(elevate=wish))
init = socket.socket(fileno=socket.recv_fds(daemon, 9999, 1)[1][0])
send(init, dict(argv=["/bin/touch", "/srv/bad"], env=[], cwd="/", umask=0, ignored=[],
                streams=["null"] * 3, terminal=False))
init.recv(9999)"#;
    let host = Host::new().with_file("client.py", client);
    approved(&host, "python3 client.py");
    assert!(!host.exists("/srv/bad"));
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&host.path("/srv/good").metadata().unwrap()) & 0o777,
        0o644
    );
}

#[test]
fn a_path_is_found_in_each_spelling() {
    let host =
        Host::new().with_file("a, b", "first").with_file("c", "second").with_file("d", "third");
    let job = host.run("sudo true '--set=key=a, b' missing/../c '~sam/project/d'");
    let request = host.next_request().deny();
    let shown = request.json["diff"].as_str().unwrap();
    ["+first", "+second", "+third"].iter().for_each(|line| assert_mentions(shown, line));
    job.fails();
}

#[test]
fn another_name_in_another_project_is_held_too() {
    let host = with_scripts().with_setup("mkdir ~/lib; ln ops/good ~/lib/twin");
    let job = host.run("sudo sh -c 'echo up; read a; sh ops/good'");
    host.next_request().approve();
    job.says("up");
    let swap = || {
        let options = ["--observe", "--workspace", "/home/sam/lib"];
        host.session(&options, "cat ~/project/bad/good > ~/lib/twin").start()
    };
    swap().fails().mentions("named-when-elevated");
    job.send("\n");
    job.succeeds();
    swap().succeeds();
    assert!(host.exists("/srv/good") && !host.exists("/srv/bad"));
}

/// A mapping outlives its descriptor, and overlayfs does not count it as a writer.
#[test]
fn a_mapped_file_is_refused_on_overlayfs_too() {
    let map = r#"import ctypes, os, subprocess, sys
file = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
os.write(file, b"true")
ctypes.CDLL(None).mmap(None, ctypes.c_size_t(4), 3, 1, file, ctypes.c_long(0))
os.close(file)
subprocess.run(["sudo", "cat", sys.argv[1]])"#;
    let host = Host::new().with_file("map.py", map).with_setup("mkdir layers over");
    host.unasked("python3 map.py plain").mentions("is open for writing");
    let mount = "cd ~sam/project; mount -t tmpfs tmpfs layers; mkdir -m 777 layers/{a,b,c}
        mount -t overlay -o lowerdir=layers/a,upperdir=layers/b,workdir=layers/c overlay over";
    crate::as_root(&host, mount);
    host.unasked("python3 map.py over/a").mentions("over/a is on overlayfs");
    let copied = host.run("echo shown > over/b; cp over/b /dev/shm/b; sudo cat /dev/shm/b");
    assert_eq!(host.approving(copied).0.stdout, "shown\n");
}
