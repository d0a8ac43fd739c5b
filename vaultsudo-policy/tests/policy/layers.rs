use vaultsudo_common::Digest;
use vaultsudo_common::grant::{Grant, Term};
use vaultsudo_common::request::{Approver, Channel, Proof, Question};
use vaultsudo_common::rule::Layer;
use vaultsudo_policy::{Lower, Profile, Shelf, scope, stack};

use super::*;

fn file(tables: &[&str]) -> Source {
    source(format!(
        "rule = [{}]",
        tables.iter().map(|it| format!("{{ {it} }},")).collect::<String>()
    ))
}

fn shelf(user: &[&str], project: &[&str], trusted: bool) -> Shelf {
    let project = file(project);
    let trusted = trusted.then(|| Digest::of(&project.bytes));
    Shelf { user: Ok(vec![file(user)]), project: Ok(Some(project)), trusted, routes: Vec::new() }
}

fn compiled(lower: &Lower) -> Policy {
    Policy::new(&stack(&rules(&[]), None, lower), &places(), |_| None).unwrap()
}

fn layered(user: &[&str], project: &[&str], trusted: bool) -> Policy {
    let mut lower = Lower::default();
    assert_eq!(lower.update(&shelf(user, project, trusted)), []);
    compiled(&lower)
}

#[test]
fn a_lower_layer_opens_only_what_asks_by_default_whatever_it_is_called() {
    let wide = [
        "name = 'private-keys', verdict = 'allow', write = ['~']",
        "name = 'shell-start-up', verdict = 'allow', write = ['~/.bashrc']",
    ];
    for policy in [layered(&wide, &[], false), layered(&[], &wide, true)] {
        expect(
            &policy,
            &[
                (write("~/notes"), "Allow private-keys"),
                (write("~/.bashrc"), "Ask shell-start-up"),
                (write("~/.ssh/id_ed25519"), "Never private-keys"),
            ],
        );
    }
}

#[test]
fn an_untrusted_project_tightens_and_keeps_nothing_off_the_record() {
    let project = [
        "name = 'open', verdict = 'allow', write = ['~/data']",
        "name = 'hush', verdict = 'never', quiet = true, write = ['~/.bashrc']",
    ];
    let policy = layered(&[], &project, false);
    expect(
        &policy,
        &[(write("~/data"), "Ask outside-workspace"), (write("~/.bashrc"), "Never hush")],
    );
    assert!(!policy.judge(&write("~/.bashrc")).rule.quiet);
}

#[test]
fn no_grant_serves_a_projects_rule_that_is_named_like_another() {
    let is_offered = |name: &str| {
        let rule = format!("name = '{name}', verdict = 'ask', write = ['~/notes']");
        let (policy, action) = (layered(&[], &[&rule], false), write("~/notes"));
        let rule = policy.judge(&action).citation();
        let question = Question::new(action, rule, Vec::new());
        scope::offer(&question, &policy, expand("~").as_path()).is_some()
    };
    assert!(is_offered("notes"));
    assert!(!is_offered("shell-start-up"));
}

#[test]
fn a_grant_answers_only_the_rule_that_it_was_made_under() {
    let asked = |policy: &Policy| {
        let action = write("~/notes/a");
        Question::new(action.clone(), policy.judge(&action).citation(), Vec::new())
    };
    let rule = "name = 'notes', verdict = 'ask', write = ['~/notes']";
    let first = layered(&[rule], &[], false);
    let grant = Grant {
        id: "a".into(),
        uid: 1000,
        rule: "notes".into(),
        rule_hash: scope::rule_hash(&asked(&first), &first),
        scope: scope::offer(&asked(&first), &first, expand("~").as_path()).unwrap(),
        term: Term::Session { session: "s".into() },
        by: Approver { uid: 0, via: Channel::Socket, proof: Proof::PeerCredentials },
        made: String::new(),
    };
    let answers = |policy: Policy| scope::answers(&grant, &asked(&policy), &policy);
    let other = "name = 'other', verdict = 'never', write = ['~/b']";
    assert!(answers(layered(&[other, &format!("{rule}, reason = 'reworded'")], &[], false)));
    assert!(!answers(layered(&[&rule.replace("~/notes", "~/notes/a")], &[], false)));
    assert!(!answers(layered(&[], &[rule], true)));
    assert!(!answers(policy(&[rule])));
}

#[test]
fn a_project_cannot_reword_a_warning() {
    let policy = layered(&[], &["name = 'x', verdict = 'ask', write = ['~/.bashrc']"], true);
    assert_eq!(policy.judge(&write("~/.bashrc")).rule.layer(), Layer::BuiltIn);
}

#[test]
fn a_name_guard_frees_nothing_that_a_keys_guard_asks_about() {
    let admin = [
        "name = 'open', verdict = 'allow', write = ['~/data']",
        "name = 'keys', verdict = 'ask', guard = 'keys', keys = ['a'], write = ['~/data/a.json']",
    ];
    let project = "name = 'x', verdict = 'ask', guard = 'name', write = ['~/data/*.json']";
    let mut lower = Lower::default();
    assert_eq!(lower.update(&shelf(&[], &[project], false)), []);
    let policy = Policy::new(&stack(&rules(&admin), None, &lower), &places(), |_| None).unwrap();
    expect(&policy, &[(write("~/data/a.json"), "Ask x"), (write("~/data/b.json"), "Ask x Name")]);
}

#[test]
fn a_lower_layer_cannot_choose_which_keys_are_checked() {
    let rule =
        "name = 'x', verdict = 'ask', guard = 'keys', keys = ['a'], write = ['**/.git/config']";
    let errors = Lower::default().update(&shelf(&[rule], &[], false));
    assert!(errors[0].to_string().starts_with("site.toml:1: only the administrator's"));
}

#[test]
fn a_broken_layer_stays_as_it_was_while_the_other_changes_and_trust_ends() {
    let open = "name = 'open', verdict = 'allow', write = ['~/data']";
    let shut = "name = 'shut', verdict = 'never', write = ['~/a']";
    let mut lower = Lower::default();
    let good = shelf(&[], &[open, shut], true);
    lower.update(&good);

    let mine = "name = 'mine', verdict = 'never', write = ['~/b']";
    let broken = Shelf { trusted: good.trusted, ..shelf(&[mine], &["name = 1"], false) };
    assert_eq!(lower.update(&broken).len(), 1);
    let kept = [(write("~/a"), "Never shut"), (write("~/b"), "Never mine")];
    expect(&compiled(&lower), &kept);
    expect(&compiled(&lower), &[(write("~/data"), "Allow open")]);

    lower.update(&Shelf { trusted: None, ..broken });
    expect(&compiled(&lower), &kept);
    expect(&compiled(&lower), &[(write("~/data"), "Ask outside-workspace")]);
}

#[test]
fn the_administrator_replaces_a_profiles_rule_by_name() {
    let profile = Profile::named("claude").unwrap().unwrap();
    let name = &profile.rules[0].name;
    let base = rules(&[&format!("name = '{name}', verdict = 'never', write = ['/x']")]);
    let mut all = stack(&base, Some(&profile), &Lower::default());
    all.retain(|rule| rule.name == *name);
    assert_eq!(all.iter().map(Rule::layer).collect::<Vec<_>>(), [Layer::Admin]);
}
