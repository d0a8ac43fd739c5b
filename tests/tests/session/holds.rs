//! What a hold stops, and what an approval is good for.

use vaultsudo_tests::{Host, ROOT, wait_until};

use crate::python;
use crate::server::{Server, client};

#[test]
fn other_threads_run_during_a_hold() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let job = host.run(&python(
        "threading.Thread(target=os.remove, args=['../notes.txt']).start()\n\
         input(); os.mkdir('made'); os.system('echo work > made/file'); print('worked', flush=True)",
    ));
    let request = host.next_request();
    job.send("\n");
    job.says("worked");
    assert_eq!(host.read("made/file"), "work\n");
    assert!(request.is_open() && host.exists("~/notes.txt"));
    request.approve();
    job.succeeds();
    assert!(!host.exists("~/notes.txt"));
}

#[test]
fn two_holds_are_answered_apart_and_in_any_order() {
    let host = Host::new().with_file("~/a", "").with_file("~/b", "");
    let job = host.run("rm ~/a & read _; rm ~/b; wait");
    let first = host.next_request().mentions("~/a");
    job.send("\n");
    host.next_request().mentions("~/b").approve();
    wait_until("~/b to go", || !host.exists("~/b"));
    first.deny();
    job.finish();
    assert!(host.exists("~/a"));
}

#[test]
fn an_approval_is_used_once() {
    let host = Host::new().with_file("~/notes.txt", "");
    let job = host.run("echo 1 >> ~/notes.txt; echo 2 >> ~/notes.txt");
    let first = host.next_request().approve();
    let second = host.next_request();
    assert_eq!(first.json["hash"], second.json["hash"]);
    host.cli(&["approve", &first.id]).fails();
    second.deny();
    job.fails();
    assert_eq!(host.read("~/notes.txt"), "1\n");
}

#[test]
fn an_approved_connection_does_not_cover_the_next() {
    let host = Host::new();
    let server = Server::tcp("127.0.0.1:5000");
    let connect = client("AF_INET", "('127.0.0.1', 5000)");
    let job = host.run(&format!("{connect} && {connect}"));
    host.next_request().approve();
    server.serve();
    host.next_request().deny();
    job.fails();
    assert!(!server.was_reached());
}

#[test]
fn the_first_answer_wins() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let rm = host.run("rm ~/notes.txt");
    let request = host.next_request().deny();
    host.cli(&["approve", &request.id]).fails();
    rm.fails();
    assert!(host.exists("~/notes.txt"));
    assert_eq!(host.events("decided").len(), 1);
}

#[test]
fn killing_the_caller_cancels_its_request() {
    let host = Host::new().with_file("~/notes.txt", "keep");
    let mut shell = host.shell();
    shell.succeeds("rm ~/notes.txt &");
    let request = host.next_request();
    shell.succeeds("kill -KILL $!");
    assert_eq!(request.decision(), "cancelled");
    assert!(host.exists("~/notes.txt"));
}

#[test]
fn a_path_rewritten_in_memory_during_the_hold_changes_nothing() {
    let host = Host::new().with_file("~/a", "").with_file("~/b", "");
    let job = host.run(&python(
        "path = ctypes.create_string_buffer(b'../a')\n\
         threading.Thread(target=ctypes.CDLL(None).unlink, args=[path]).start()\n\
         input(); path.value = b'../b'; print('rewritten', flush=True)",
    ));
    let request = host.next_request().mentions("~/a");
    job.send("\n");
    job.says("rewritten");
    request.approve();
    job.succeeds();
    assert!(!host.exists("~/a") && host.exists("~/b"));
}

#[test]
fn a_root_session_is_held_too() {
    let host = Host::new();
    std::fs::write("/root/notes.txt", "keep").unwrap();
    let rm = || host.session(&[], "rm -f ~/notes.txt").user(ROOT).start();
    let denied = rm();
    host.next_request().mentions("delete ~/notes.txt").deny();
    denied.fails();
    assert!(host.exists("/root/notes.txt"));
    let approved = rm();
    host.next_request().approve();
    approved.succeeds();
    assert!(!host.exists("/root/notes.txt"));
}

/// Changes the world between the question and its approval.
fn swapped(script: &str, swap: &str) {
    let host = Host::new().with_file("~/asked/file", "asked").with_file("~/other/file", "other");
    let job = host.run(script);
    let request = host.next_request().mentions("~/asked/");
    host.bare(swap).succeeds();
    let before = host.tree("~/");
    let request = request.approve();
    assert_eq!(request.result(), "changed");
    host.denying(job);
    assert_eq!(host.tree("~/"), before);
}

const FILE_FOR_SYMLINK: &str = "mv ~/asked/file ~/aside && ln -s ~/other/file ~/asked/file";
const FILE_FOR_FILE: &str = "rm ~/asked/file && echo new > ~/asked/file";
const PARENT_FOR_SYMLINK: &str = "mv ~/asked ~/aside && ln -s ~/other ~/asked";
const PARENT_FOR_FOLDER: &str = "mv ~/asked ~/aside && mv ~/other ~/asked";

cases! { swapped:
    a_write_stops_if_the_file_became_a_symlink("echo x > ~/asked/file", FILE_FOR_SYMLINK);
    a_write_stops_if_the_file_was_replaced("echo x > ~/asked/file", FILE_FOR_FILE);
    a_write_stops_if_the_parent_became_a_symlink("echo x > ~/asked/file", PARENT_FOR_SYMLINK);
    a_create_stops_if_a_symlink_took_the_name("echo x > ~/asked/new", "ln -s ~/other/file ~/asked/new");
    a_create_stops_if_the_parent_was_replaced("echo x > ~/asked/new", PARENT_FOR_FOLDER);
    a_delete_stops_if_the_file_became_a_symlink("rm ~/asked/file", FILE_FOR_SYMLINK);
    a_delete_stops_if_the_file_was_replaced("rm ~/asked/file", FILE_FOR_FILE);
    a_delete_stops_if_the_parent_became_a_symlink("rm ~/asked/file", PARENT_FOR_SYMLINK);
    a_chmod_stops_if_the_file_became_a_symlink("chmod 777 ~/asked/file", FILE_FOR_SYMLINK);
    a_rename_stops_if_the_parent_became_a_symlink("mv ~/asked/file ~/moved", PARENT_FOR_SYMLINK);
    a_rename_stops_if_a_file_took_the_new_name("busybox mv ~/asked/file ~/moved", "echo new > ~/moved");
}
