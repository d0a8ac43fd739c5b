//! The shipped grammars, against the labelled command lines in command-lines/.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use vaultsudo_common::Verdict;
use vaultsudo_policy::carries_out;

use super::*;

/// Splits at spaces, but not within single or double quotes.
fn command(line: &str) -> Action {
    let (mut argv, mut quote) = (vec![Bytes::default()], None);
    for byte in line.bytes() {
        match byte {
            _ if quote == Some(byte) => quote = None,
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            b' ' if quote.is_none() => argv.push(Bytes::default()),
            _ => argv.last_mut().unwrap().0.push(byte),
        }
    }
    let program = target(&format!("/usr/bin/{}", argv[0]));
    Action::Run { program, names: vec![argv[0].clone()], argv, cwd: "/".into(), rider: None }
}

/// The lines whose verdict is not their label, each after the verdict that it got.
fn mislabelled(list: &str) -> Vec<String> {
    let policy = policy(&[]);
    let wrong = |line: &str| {
        let (label, typed) = line.split_once(' ').unwrap();
        let action = command(typed.trim_start());
        let name = typed.split_whitespace().next().unwrap().as_bytes();
        let verdict = policy.judge(&action).verdict;
        assert!(verdict == Verdict::Allow || policy.watches_program(name), "{line}");
        let verdict = format!("{verdict:?}").to_lowercase();
        (verdict != label).then(|| format!("{verdict}, not {line}"))
    };
    list.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .filter_map(wrong)
        .collect()
}

#[test]
fn each_spelling_gets_its_verdict() {
    let wrong = mislabelled(include_str!("command-lines/spellings.txt"));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn every_watched_tool_has_a_grammar_and_gives_its_help_freely() {
    let (rules, policy) = (rules(&[]), policy(&[]));
    let entries = rules.iter().flat_map(|rule| &rule.run);
    let tools: Vec<_> = entries.filter_map(|entry| entry.strip_suffix(" <change>")).collect();
    assert!(tools.len() > 30);
    for tool in tools {
        for flag in ["--help", "--version"] {
            let action = command(&format!("{tool} {flag}"));
            assert!(policy.judge(&action).is_default(), "{tool} {flag}");
        }
    }
}

#[test]
fn an_entry_for_a_known_tool_matches_parsed_arguments() {
    for (entry, line, matches) in [
        ("terraform destroy", "terraform -chdir=x destroy", true),
        ("terraform destroy", "terraform apply -destroy", true),
        ("terraform destroy", "terraform plan -out destroy", false),
        ("terraform destroy", "terraform destroy -help", false),
        ("terraform destroy", "tofu destroy", false),
        ("kubectl delete", "kubectl get pod delete", false),
        ("kubectl delete -n prod*", "kubectl --namespace=prod-eu delete pod a", true),
        ("kubectl delete -n prod*", "kubectl -nprod delete pod a", true),
        ("kubectl delete -n prod*", "kubectl -n test delete pod prod", false),
        ("kubectl *prod*", "kubectl --context eu-prod get pods", true),
        ("kubectl get secret*", "kubectl get -n a secrets", true),
        ("/usr/bin/kubectl delete", "kubectl get pod delete", false),
        ("/usr/bin/kubectl delete", "kubectl delete pod a", true),
        ("helm delete", "helm un web", true),
        ("flyctl deploy", "fly deploy", true),
        ("npm install", "node /usr/lib/node_modules/npm/bin/npm-cli.js i left-pad", true),
        ("git clean -f", "git clean -xdf", true),
        ("git reset --hard", "git reset --har", true),
        ("git reset", "git commit -m reset", false),
        ("git push main", "git push origin main", true),
        ("git push main", "git push origin topic", false),
        ("docker run --privileged", "docker container run --name a --privileged b", true),
        ("docker-compose down", "docker compose -f a.yml down", true),
        ("docker-compose", "docker ps", false),
        ("aws terminate-instances", "aws ec2 terminate-instances", true),
        ("aws s3 rb --bucket a", "aws s3 rb --bucket=a", true),
        ("gcloud delete", "gcloud beta sql instances delete a", true),
        ("gcloud delete", "gcloud sql instances describe delete", false),
        ("redis-cli FLUSHALL", "redis-cli -n 2 flushall", true),
        ("kubectl <change> --context=prod", "kubectl --context prod drain a", true),
        ("kubectl <change> --context=prod", "kubectl --context prod get pods", false),
    ] {
        let policy = policy(&[&format!(r#"name = "no", verdict = "never", run = ["{entry}"]"#)]);
        assert_eq!(policy.judge(&command(line)).rule.name == "no", matches, "{entry}: {line}");
    }
}

#[test]
fn an_entry_that_allows_must_fit_the_verb_however_the_line_is_read() {
    let rule = r#"name = "cloud-changes", verdict = "allow", run = ["aws ec2 start-instances"]"#;
    expect(
        &policy(&[rule]),
        &[
            (command("aws --region a ec2 start-instances"), "Allow cloud-changes"),
            (command("aws s3 rb ec2 start-instances"), "Allow any-program"),
            (command("aws --new ec2 start-instances s3 rb"), "Allow any-program"),
        ],
    );
}

#[test]
fn replacing_one_rule_leaves_the_others() {
    expect(
        &policy(&[r#"name = "force-push", verdict = "allow", run = ["git <force-push>"]"#]),
        &[
            (command("git push -f"), "Ask git-push"),
            (command("git push -f origin :a"), "Never remote-deletion"),
        ],
    );
}

#[test]
fn an_effect_needs_a_known_name_and_a_known_tool() {
    for (entry, cause) in [("git <forse>", "`<force-push>`"), ("make <change>", "known tool")] {
        let text = format!("[[rule]]\nname = 'a'\nverdict = 'ask'\nrun = ['{entry}']");
        let error = load(&[source(text)]).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn only_the_same_command_or_its_helper_carries_an_approval_out() {
    for (approved, next, expected) in [
        ("npm publish", "node /usr/bin/npm publish", true),
        ("cargo +stable publish", "cargo publish", true),
        ("az group delete -n a", "python3 -Im azure.cli group delete -n a", true),
        ("docker compose down", "docker-compose compose down", true),
        ("git -c alias.up=push up origin", "git push origin", true),
        ("git push", "git send-pack --stateless-rpc https://a.example --stdin", true),
        ("pnpm publish", "npm publish --ignore-scripts a.tgz", true),
        ("deploy prod", "deploy prod", true),
        ("deploy test", "deploy prod", false),
        ("deploy prod", "wipe prod", false),
        ("npm publish", "git push", false),
        ("npm publish", "npm publish --tag latest", false),
        ("git push origin", "git push mirror", false),
        ("kubectl -n test delete pod a", "kubectl delete pod a", false),
    ] {
        assert_eq!(carries_out(&command(approved), &command(next)), expected, "{approved}: {next}");
    }
}

#[test]
fn no_flag_and_no_order_hides_a_force_push() {
    let policy = policy(&[]);
    let some = |words: &'static [&str]| prop::collection::vec(prop::sample::select(words), 0..4);
    let global = some(&["-C push", "-c a.b=c", "--no-pager", "--git-dir=x", "--work-tree -h"]);
    let own = some(&["-u", "origin", "main", "-o -n", "--repo --dry-run", "--no-verify", "--new"]);
    let force =
        prop::sample::select(&["-f", "-uf", "-fq", "--force-w", "--mirr", "+a", "+a:b"][..]);
    let own = (own, force).prop_map(|(own, force)| [own, vec![force]].concat()).prop_shuffle();
    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(global in global, own in own)| {
        let line = [vec!["git"], global, vec!["push"], own].concat().join(" ");
        prop_assert_eq!(policy.judge(&command(&line)).verdict, Verdict::Never, "{}", line);
    });
}

#[test]
fn the_manual_lists_each_wrong_verdict_on_the_fresh_list() {
    let manual = include_str!("../../../docs/run-rules.md");
    let mut wrong = mislabelled(include_str!("command-lines/fresh.txt"));
    wrong.retain(|line| !manual.contains(&format!("`{}`", line.splitn(4, ' ').last().unwrap())));
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
