//! Which uses of a credential tool are reads, and what a sibling's rules are.

use vaultsudo_common::elevation::{Rights, TOOLS};
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::Policy;
use vaultsudo_policy::elevation::{sibling_rules, tool};

use crate::{expect, places, rules, target, tcp, write};

/// Leading `NAME=VALUE` words are the environment.
fn class(line: &str) -> &'static str {
    let words: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
    let (env, argv) = words.split_at(words.iter().position(|it| !it.0.contains(&b'=')).unwrap());
    let used = tool(&argv[0]).unwrap().1.read(argv);
    match (used.needs_credential(), used.exposure(env), used.only_reads()) {
        (false, ..) => "local",
        (_, Some(_), _) => "exposes",
        (_, None, true) => "read",
        (_, None, false) => "change",
    }
}

#[test]
fn each_use_has_its_class() {
    let local = "kubectl; kubectl get --help; kubectl version --client; terraform fmt; \
        aws s3 ls help; helm template .; gh --version; docker --help; az version; gcloud help";
    let read = "kubectl get pods -A -ojson; kubectl -n web logs -f a; helm list --kube-context a; \
        AWS_PROFILE=dev aws ec2 describe-instances; gh pr list; az vm list; docker ps; \
        gcloud compute instances list";
    let change = "kubectl delete pod a; kubectl delete pod a --dry-run; kubectl my-plugin; \
        gh auth token; gh auth status -t; gh api user; aws sts get-session-token; helm install a b";
    let exposes = "kubectl get Secrets; kubectl get pods -shttps://a; kubectl get pods -v 9; \
        kubectl get pods --cache_dir=a; kubectl get pods --template -- --server=a; \
        kubectl get pods -o go-template-file=a; KUBECONFIG=a helm list; helm get values a; \
        helm list --kube-apiserver a; helm list --kube-ca-file a; aws s3 ls --endp a; \
        AWS_ENDPOINT_URL=a aws s3 ls; AWS_REGION=a.example/ aws s3 ls; aws s3 ls --debug; \
        aws configure export-credentials; gcloud auth print-access-token; GH_HOST=a gh pr list; \
        gh pr checkout 1; gh config get oauth_token; az account get-access-token; docker -H a ps; \
        gh pr list -R a.example/b/c; az keyvault key show --id https://a; \
        docker compose ps; docker build .; terraform output; kubectl get pods -otemplatefile=a; \
        aws ec2 describe-instances --instance-ids file://$HOME/.aws/credentials; \
        az vm show -n @~sam/.azure/a; az vm show --name=@a";
    for (expected, lines) in
        [("local", local), ("read", read), ("change", change), ("exposes", exposes)]
    {
        let wrong: Vec<_> = lines.split("; ").filter(|line| class(line) != expected).collect();
        assert_eq!(wrong, [""; 0], "{expected}");
    }
}

#[test]
fn a_use_that_needs_no_credential_is_no_read_with_one() {
    let lines = "kubectl kustomize /tmp/a --enable-exec; helm template /tmp/a; helm repo add a b; \
        az bicep build; kubectl --a get kustomize /tmp/a; \
        kubectl get secrets --help --template -- --help=false";
    for line in lines.split("; ") {
        let argv: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
        assert!(!tool(&argv[0]).unwrap().1.read(&argv).only_reads(), "{line}");
    }
}

#[test]
fn only_a_built_in_rule_yields_a_credential() {
    let read = |path| Action::Read { file: target(path) };
    let own = ["name = 'mine', verdict = 'never', read = ['~/.kube/prod']"];
    for name in TOOLS {
        let rights = Rights::Credential { tool: name.into() };
        let policy =
            Policy::new(&sibling_rules(rules(&own), &rights, &[]), &places(), |_| None).unwrap();
        let has_kube = ["kubectl", "helm"].contains(&name);
        expect(
            &policy,
            &[
                (
                    read("~/.kube/config"),
                    if has_kube { "Allow any-read" } else { "Never cloud-credentials" },
                ),
                (read("~/.kube/prod"), "Never mine"),
                (read("~/.ssh/id"), "Never private-keys"),
                (write("~/.bashrc"), "Ask shell-start-up"),
                (tcp("[2001:db8::1]:443"), "Allow elevated-network"),
                (tcp("169.254.169.254:80"), "Never cloud-metadata"),
            ],
        );
    }
}

#[test]
fn root_changes_the_system_but_not_vaultsudo() {
    let rights = Rights::User { name: "root".into(), uid: 0, system_secrets: false };
    let policy =
        Policy::new(&sibling_rules(rules(&[]), &rights, &[]), &places(), |_| None).unwrap();
    expect(
        &policy,
        &[
            (write("/etc/systemd/system/web.service"), "Allow elevated-system"),
            (write("/etc/systemd/system/vaultsudo.service.d/a"), "Never vaultsudo-installation"),
            (
                write("/usr/share/polkit-1/actions/org.vaultsudo.policy"),
                "Never vaultsudo-installation",
            ),
            (write("/var/lib/vaultsudo/state/key"), "Never vaultsudo-itself"),
            (write("/sys/kernel/tracing/uprobe_events"), "Never vaultsudo-installation"),
            (write("/usr/local/libexec/vaultsudo"), "Never vaultsudo-installation"),
            (write("/usr/libexec/vaultsudo"), "Never vaultsudo-installation"),
            (write("/usr/sbin/vaultsudod"), "Never vaultsudo-installation"),
            (write("/etc/shadow"), "Never system-secrets"),
        ],
    );
    let bars_a_symlink = |path: &str| policy.cursor(path.as_ref()).beneath().is_some();
    for path in [
        "/usr/lib/x86_64-linux-gnu/libjq.so.1",
        "/usr/share/dbus-1/system.conf",
        "/etc/alternatives/editor",
        "/etc/systemd/system/sshd.service",
        "/etc/systemd/system/multi-user.target.wants/web.service",
        "/run/shm",
    ] {
        assert!(!bars_a_symlink(path), "{path}");
    }
    for path in
        ["/etc/systemd/system", "/run/systemd/system.control", "/usr/local/share/polkit-1/actions"]
    {
        assert!(bars_a_symlink(path), "{path}");
    }
}
