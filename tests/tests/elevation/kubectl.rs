//! The real kubectl, and a mock of its API on loopback that wants a token.

use std::net::TcpStream;

use vaultsudo_tests::{Host, Job, ROOT, assert_mentions, wait_until};

use crate::{approved, as_root};

const KUBECONFIG: &str = "\
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:6443', insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: cluster-token}}]";

const API: &str = r#"daemon off; master_process off; pid /srv/api/pid; events {}
http { access_log /srv/api/log; default_type application/json;
  client_body_temp_path /srv/api/a; proxy_temp_path /srv/api/b; fastcgi_temp_path /srv/api/c;
  uwsgi_temp_path /srv/api/d; scgi_temp_path /srv/api/e;
  server { listen 127.0.0.1:6443 ssl; ssl_certificate /srv/api/cert; ssl_certificate_key /srv/api/key;
    if ($http_authorization != "Bearer cluster-token") { return 401; }
    location / { return 404; }
    location = /api { return 200 '{"kind":"APIVersions","versions":["v1"]}'; }
    location = /apis { return 200 '{"kind":"APIGroupList","apiVersion":"v1","groups":[]}'; }
    location = /api/v1 { return 200 '{"kind":"APIResourceList","groupVersion":"v1","resources":
      [{"name":"pods","singularName":"pod","namespaced":true,"kind":"Pod","verbs":["list","delete"]}]}'; }
    location = /api/v1/namespaces/default/pods { return 200 '{"kind":"PodList","apiVersion":"v1",
      "items":[{"metadata":{"name":"web-1"}}]}'; }
    location /api/v1/namespaces/default/pods/ { return 200 '{"kind":"Status","apiVersion":"v1",
      "status":"Success"}'; }
} }"#;

fn cluster(host: Host) -> (Host, Job) {
    let host = host.with_file("~/.kube/config", KUBECONFIG);
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api";
    as_root(&host, &format!("mkdir /srv/api; cd /srv/api; {new} -keyout key -out cert"));
    host.write("/srv/api/conf", API);
    let nginx = ["/srv/servers/usr/sbin/nginx", "-e", "stderr", "-c", "/srv/api/conf"];
    let nginx = host.command(&nginx).user(ROOT).start();
    wait_until("nginx", || TcpStream::connect("127.0.0.1:6443").is_ok());
    (host, nginx)
}

#[test]
fn a_change_is_one_question_which_the_owner_may_answer() {
    let (host, _api) = cluster(Host::new());
    let delete = "kubectl delete pod web-1 --wait=false";
    assert_eq!(host.denying(host.run(delete)).1.len(), 1);
    assert!(!host.read("/srv/api/log").contains("DELETE"));

    let job = host.run(&format!("{delete} && ! cat ~/.kube/config"));
    let request = host.next_request().mentions("web-1 --wait=false with your kubectl credential");
    host.bare(&format!("vaultsudo approve {}", request.id)).succeeds();
    job.succeeds().mentions("deleted");
    wait_until("nginx to log the delete, which it does after its answer", || {
        host.read("/srv/api/log").contains("DELETE /api/v1/namespaces/default/pods/web-1")
    });
    assert_eq!(host.questions().len(), 2);
}

#[test]
fn a_rule_allows_reads_and_nothing_that_gives_the_token_away() {
    let rule =
        "[[rule]]\nname = 'reads'\nverdict = 'allow'\nrun = ['kubectl get', 'kubectl config']";
    let (host, _api) = cluster(Host::new().with_policy(rule).with_file("own.yaml", KUBECONFIG));
    host.works("kubectl get pods; $(which kubectl) get pods -ojson").mentions("web-1");
    host.works("kubectl --help; kubectl version --client");
    assert_eq!(host.events("exited").len(), 2);
    for line in [
        "kubectl config view --raw",
        "kubectl get pods --kubeconfig own.yaml",
        "KUBECONFIG=own.yaml kubectl get pods",
        "kubectl get pods --template -n --server=https://127.0.0.1:6443",
        "kubectl get pods ~/.kube/config",
    ] {
        let (output, questions) = host.denying(host.run(line));
        assert!(questions.len() == 1 && !output.status.success(), "{line}");
        assert_mentions(&questions[0], "can give away");
    }
    approved(&host, "kubectl config view --raw").0.mentions("cluster-token");
}

#[test]
fn one_grant_covers_every_read() {
    let (host, _api) = cluster(Host::new());
    let leak = "ln -s ~/.kube/config a,b; kubectl get pods --output=templatefile=$PWD/a,b";
    host.bare(leak).succeeds().mentions("cluster-token");
    let job = host.run(&format!(
        "kubectl get pods && kubectl api-versions; {leak}; /dev/kubectl kustomize .; kubectl delete pod a"
    ));
    host.cli(&["approve", &host.next_request().id, "--session"]).succeeds();
    host.next_request().mentions("a,b leads to").deny();
    host.next_request().mentions("kustomize").deny();
    host.next_request().mentions("delete pod a").deny();
    job.fails().mentions("web-1").mentions("v1");
}
