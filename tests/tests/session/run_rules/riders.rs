//! One question for a container command and its socket, and for a configuration's plans. The tools are
//! scripts, since what counts is how they are called and what they connect to.

use vaultsudo_tests::Host;

use crate::server::{Server, client};
use crate::{assert_one_question, python};

const ENGINE: &str = "/run/docker.sock";

/// Like the real one, this `docker` connects more than once, and has a plugin do so too.
fn with_docker() -> Host {
    let script = format!(
        "#!/usr/bin/python3\nimport os, socket\n\
         def talk(to): socket.socket(socket.AF_UNIX).connect(to)\n\
         talk('{ENGINE}'); talk('{ENGINE}')\n\
         if not os.fork(): talk(os.environ.get('PLUGIN', '{ENGINE}')); os._exit(0)\n\
         assert os.wait()[1] == 0"
    );
    Host::new().with_file("docker", &script).with_setup("chmod +x docker")
}

fn is_one_question(script: &str, wish: &str) {
    let host = with_docker();
    let engine = Server::unix(ENGINE);
    assert_one_question(&host.denying(host.run(script)).1, &[wish]);
    assert!(!engine.was_reached());
    let (output, questions) = host.approving(host.run(script));
    assert_one_question(&questions, &[wish]);
    assert!(output.status.success() && engine.was_reached());
}

cases! { is_one_question:
    a_container_change_names_the_socket("./docker rm a", "full use of the container engine's socket");
    a_container_read_asks_for_the_socket("./docker ps", "connect to the socket /run/docker.sock");
}

#[test]
fn a_container_command_covers_no_other_socket_or_process() {
    let host = with_docker();
    let _servers = [ENGINE, "/srv/other.sock"].map(Server::unix);
    let after = client("AF_UNIX", &format!("'{ENGINE}'"));
    let job = host.run(&format!("PLUGIN=/srv/other.sock ./docker rm a; {after}"));
    host.next_request().mentions("rm a").approve();
    host.next_request().mentions("/srv/other.sock").deny();
    host.next_request().mentions(ENGINE).deny();
    job.fails();

    let rule = "[[rule]]\nname = 'mine'\nverdict = 'ask'\nconnect = ['unix:/run/docker.sock']";
    host.write_policy("test.toml", rule);
    let job = host.run(&python("os.execv('docker', ['docker', 'rm', 'a'])"));
    host.next_request().mentions("rm a").approve();
    assert_eq!(host.next_request().deny().json["rule"]["name"], "mine");
    job.fails();
}

#[test]
fn a_plan_asks_once_for_each_configuration() {
    let host = Host::new()
        .with_file("terraform", "#!/bin/sh\n")
        .with_file("prod/main.tf", "module \"net\" { source = \"../net\" }")
        .with_file("prod/.terraform/modules/modules.json", r#"{"Modules":[{"Dir":"../net"}]}"#)
        .with_file("net/main.tf", "")
        .with_setup("chmod +x terraform");
    let mut shell = host.shell();
    shell.succeeds("PATH=$PWD:$PATH; cd prod; terraform validate; terraform plan -help");
    let mut plans = |command: &str, asks: bool| {
        shell.begin(command);
        if asks {
            host.next_request().mentions("on the configuration").approve();
        }
        shell.end().unwrap();
    };
    plans("terraform plan", true);
    plans("touch README.md; terraform plan -out x; (cd ..; terraform -chdir=prod plan)", false);
    for change in ["main.tf", "../net/main.tf", "a.auto.tfvars", ".terraform.lock.hcl"] {
        plans(&format!("echo '#' >> {change}; terraform plan && terraform plan"), true);
    }
    plans("terraform plan -var a=1 && terraform plan -var=a=1", true);
    plans("echo 1 > ../v; terraform plan -var-file ../v", true);
    plans("echo 2 > ../v; terraform plan -var-file ../v", true);
    assert_eq!(host.questions().len(), 8);

    shell.begin("terraform apply");
    host.next_request().mentions("apply").deny();
    shell.end().unwrap_err();

    let other = host.run("./terraform -chdir=prod plan");
    let request = host.next_request();
    host.write("net/late.tf", "");
    assert_eq!(request.approve().result(), "changed");
    other.fails();
}
