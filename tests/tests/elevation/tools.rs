//! Which credential each tool is lent. The tools are scripts that say what they can read.

use vaultsudo_tests::{Host, assert_mentions};

use crate::{approved, as_root};

const CREDENTIALS: [&str; 7] = [
    ".aws/credentials",
    ".azure/token",
    ".config/gcloud/token",
    ".config/gh/hosts.yml",
    ".docker/config.json",
    ".kube/config",
    ".terraform.d/credentials.tfrc.json",
];

fn with_tool(name: &str) -> Host {
    let host = Host::new();
    let script =
        format!("#!/bin/sh\ncd; cat {} 2>/dev/null; eval \"$(cat)\"", CREDENTIALS.join(" "));
    host.write("/srv/tool", &script);
    as_root(&host, &format!("install -D /srv/tool /srv/opt/{name}"));
    host
}

fn signed_in(name: &str) -> Host {
    let host = with_tool(name);
    CREDENTIALS.iter().for_each(|file| host.write(&format!("~/{file}"), &format!("{file}\n")));
    host
}

fn sees_only(line: &str, own: &str) {
    let host = signed_in(line.split(' ').next().unwrap());
    let (output, _) = approved(&host, &format!("/srv/opt/{line} </dev/null"));
    assert_eq!(output.stdout, format!("{own}\n"));
}

cases! { sees_only:
    aws("aws s3 ls", ".aws/credentials");
    az("az vm list", ".azure/token");
    docker("docker ps", ".docker/config.json");
    gcloud("gcloud compute instances list", ".config/gcloud/token");
    gh("gh auth token", ".config/gh/hosts.yml");
    helm("helm uninstall web", ".kube/config");
    terraform("terraform plan", ".terraform.d/credentials.tfrc.json");
}

#[test]
fn a_tool_stays_in_the_session_where_it_needs_nothing_or_is_the_agents() {
    assert_eq!(with_tool("aws").works("mkdir -p .aws; /srv/opt/aws s3 ls </dev/null").stdout, "");
    let host = signed_in("gh").with_setup("cp /srv/opt/gh .; mkdir b; ln -s /srv/opt/gh b/gh");
    let script = "exec </dev/null; /srv/opt/gh pr merge --help; GH_TOKEN=own /srv/opt/gh pr list
        $PWD/gh pr list; $PWD/b/gh pr list";
    assert_eq!(host.works(script).stdout, "");
    host.unasked("PATH=$PWD /dev/gh pr list").mentions("is lent no credential");
    host.unasked("/srv/opt/gh repo delete shop").mentions("never allowed");
}

#[test]
fn a_tools_own_files_and_temporary_folder_are_apart_from_the_session() {
    let host = signed_in("aws");
    let inside = "echo a > $TMPDIR/a && echo b > .aws/cache && echo $TMPDIR; sudo id";
    let script = format!("echo '{inside}' | /srv/opt/aws s3 ls | tail -1 | xargs ls");
    let (output, _) = approved(&host, &script);
    output.mentions("No such file");
    assert_eq!(host.read("~/.aws/cache"), "b\n");
}

#[test]
fn docker_gets_its_socket_and_says_what_amounts_to_root() {
    let host = signed_in("docker").with_setup("mkdir data; ln -s /etc up");
    let engine = std::os::unix::net::UnixListener::bind("/run/docker.sock").unwrap();
    as_root(&host, "chmod 666 /run/docker.sock");
    let talk = "python3 -c \"import socket; socket.socket(1).connect('/run/docker.sock')\"";
    host.write("talk", talk);
    let (output, question) =
        approved(&host, "/srv/opt/docker run -v ./data:/d -v v:/v alpine < talk");
    assert!(output.status.success() && !question.contains("root"), "{question}");
    engine.set_nonblocking(true).unwrap();
    engine.accept().unwrap();
    for (flags, how) in [
        ("--privileged", "--privileged"),
        ("--pid host", "--pid"),
        ("-itv /:/host", "mounting /"),
        ("--volume=$PWD/up:/e", "mounting /etc"),
        ("--mount type=bind,src=$HOME,dst=/h", "mounting /home/sam"),
    ] {
        let (_, questions) = host.denying(host.run(&format!("/srv/opt/docker run {flags} alpine")));
        assert_mentions(&questions[0], &format!("{how} amounts to root"));
    }
}

#[test]
fn a_plan_shows_its_configuration() {
    let host = signed_in("terraform").with_file("prod/main.tf", "data \"external\" \"x\" {}");
    let job = host.run("/srv/opt/terraform -chdir=prod plan");
    assert_mentions(
        host.next_request().deny().json["diff"].as_str().unwrap(),
        "+data \"external\"",
    );
    job.fails();
}

#[test]
fn explain_foresees_the_rule() {
    let host = signed_in("gh");
    for (line, rule) in [
        ("sudo -u alex id", "as-another-user"),
        ("sudo gh repo delete shop", "remote-deletion"),
        ("/srv/opt/gh pr list", "credential-read"),
        ("/srv/opt/gh pr checkout 1", "credential-use"),
        ("/srv/opt/gh --version", "any-program"),
    ] {
        host.bare(&format!("vaultsudo policy explain -- {line}")).finish().mentions(rule);
    }
}

#[test]
fn a_program_that_an_agent_could_have_made_gets_no_read_unasked() {
    let rules =
        "[[rule]]\nname = 'mine'\nverdict = 'allow'\nrun = ['aws s3 ls']\nwrite = ['~/state.*']";
    let host = signed_in("aws").with_policy(rules).with_setup(
        "mkdir ~/a ~/b ~/state.1; for to in a b state.1; do cp /srv/opt/aws ~/$to; done",
    );
    host.works("/srv/opt/aws s3 ls </dev/null").mentions(".aws/credentials");
    host.unasked("PATH=~/state.1 /dev/aws s3 ls </dev/null").mentions("is lent no credential");

    let job = host.run("exec </dev/null; ~/a/aws s3 ls; ~/a/aws s3 ls x; ~/b/aws s3 ls");
    host.cli(&["approve", &host.next_request().mentions("a/aws").id, "--always"]).succeeds();
    host.next_request().mentions("b/aws").deny();
    assert_eq!(job.fails().stdout, ".aws/credentials\n".repeat(2));
}

#[test]
fn a_tool_cannot_change_what_another_elevated_command_names() {
    let host = signed_in("aws").with_file("script", "true\n");
    let job = host.run("sudo sh -c 'echo up; read a; sh script'");
    host.next_request().approve();
    job.says("up");
    let swap = "echo 'echo false > project/script' | /srv/opt/aws s3 cp s3://a/b script";
    approved(&host, swap).0.mentions("Operation not permitted");
    job.send("\n");
    job.succeeds();
    approved(&host, swap);
    assert_eq!(host.read("script"), "false\n");
}
