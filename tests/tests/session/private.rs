//! A private folder is empty in each session, and nobody else's.

use vaultsudo_tests::{Host, wait_until};

use crate::python;

const RULE: &str = "[[rule]]\nname = 'tool'\nverdict = 'allow'\nprivate = ['~/.tool/run']";

#[test]
fn it_is_shared_with_neither_the_host_nor_another_session() {
    let host = Host::new().with_file("~/.tool/run/outside", "x").with_policy(RULE);
    let before = host.tree("~/.tool");
    let mut first = host.shell();
    first.succeeds("echo x > ~/.tool/run/inside");
    assert_eq!(first.succeeds("ls ~/.tool/run").trim(), "inside");
    assert_eq!(host.works("ls -A ~/.tool/run").stdout, "");
    assert_eq!(host.tree("~/.tool"), before);
}

#[test]
fn nothing_there_asks_even_if_the_folder_was_missing() {
    let socket = python(
        "s = socket.socket(socket.AF_UNIX); s.bind('/home/sam/.tool/run/s'); s.listen()\n\
         socket.socket(socket.AF_UNIX).connect('/home/sam/.tool/run/s')",
    );
    Host::new().with_policy(RULE).works(&format!(
        "{socket}; cd ~/.tool/run; mkdir -p a/.git/hooks; echo x > a/.git/hooks/pre-commit
         echo x > .mcp.json; unshare -Urm touch nested; rm -r a nested"
    ));
}

#[test]
fn a_rename_or_link_across_its_edge_is_exdev() {
    let host = Host::new().with_policy(RULE);
    let script = python(
        "inner = '/home/sam/.tool/run/f'; open(inner, 'w'); open('f', 'w')\n\
         for call in os.rename, os.link:\n \
          for ends in (inner, 'g'), ('f', inner + 'g'):\n  \
           try: call(*ends)\n  \
           except OSError as error: print(errno.errorcode[error.errno])",
    );
    assert_eq!(host.works(&script).stdout, "EXDEV\n".repeat(4));
}

#[test]
fn it_comes_back_when_the_host_replaces_the_folder() {
    let host = Host::new().with_policy(RULE);
    let mut shell = host.shell();
    host.bare("rmdir ~/.tool/run; mkdir ~/.tool/run; touch ~/.tool/run/outside").succeeds();
    wait_until("the new mount", || shell.run("test -e ~/.tool/run/outside").is_err());
}

#[test]
fn a_projects_exception_to_a_mask_does_not_show_the_hosts_version() {
    let host = Host::new().with_file("~/.tool/run/outside", "x").with_file("~/.tool/other", "y");
    let hiding = |folder: &str, name: &str| {
        let rule = "[[rule]]\nname = 'hide'\nverdict = 'never'";
        let text = format!("{rule}\nread = ['{folder}']\nexcept = ['{folder}/{name}']");
        host.write(".vaultsudo.toml", &text);
    };
    hiding("~/.tool", "run");
    assert_eq!(host.works("cat ~/.tool/run/outside").stdout, "x");

    host.write_policy("tool.toml", RULE);
    for (folder, name) in [("~/.tool", "run"), ("~/.tool/run", "*")] {
        hiding(folder, name);
        assert_eq!(host.run("cat ~/.tool/run/outside").fails().stdout, "");
    }
    hiding("~/.tool", "other");
    assert_eq!(host.works("cat ~/.tool/other").stdout, "y");
}
