//! `[sentinel]` tables, what Critical leaves of the rules, and which reads are probes.

use std::path::Path;

use vaultsudo_common::request::Process;
use vaultsudo_common::rule::{Layer, Rule};
use vaultsudo_common::sentinel::is_sought;
use vaultsudo_common::session::Places;
use vaultsudo_common::{Action, Verdict};
use vaultsudo_policy::sentinel::{Settings, restrict};
use vaultsudo_policy::{Lower, Policy, Profile, Source, lint, load, loosens, read_lower, stack};

fn file(text: &str) -> [Source; 1] {
    [Source { name: "site.toml".into(), bytes: text.into() }]
}

fn places() -> Places {
    Places {
        home: "/home/sam".into(),
        workspace: Some("/home/sam/shop".into()),
        repository: None,
        hidden: Vec::new(),
        protected: Vec::new(),
        socket: "/run/daemon.sock".into(),
    }
}

#[test]
fn the_administrator_sets_any_number_and_lower_layers_only_stricter_ones() {
    let admin = load(&file("\u{feff}[sentinel]\r\nhigh = 6\r\ndenial = 1\r\n")).unwrap();
    let text = "[sentinel]\nhigh = 5\ndenial = 0.5\ndecay = 0.9\nviolations = 4\nspared = ['a']";
    for layer in [Layer::User, Layer::Project] {
        let lower =
            read_lower(layer, &[Source { name: "mine.toml".into(), bytes: text.into() }]).unwrap();
        assert!(!lower.iter().any(loosens));
        let rules = [admin.clone(), lower].concat();
        let settings = Settings::of(&rules);
        let found = ["high", "denial", "decay", "violations"].map(|key| settings.get(key).0);
        assert_eq!(found, [5000, 1000, 900, 3000]);
        let warnings = lint(&rules, &places(), |_| None).unwrap();
        assert_eq!(warnings.len(), 3);
        assert!(warnings[0].to_string().contains("`denial` is ignored"), "{warnings:?}");
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_line() {
    for (line, cause) in [
        ("decay = 1.5", "a number from 0 to 1"),
        ("decay = nan", "a number from 0 to 1"),
        ("denial = -1", "a number from 0 to 1000"),
        ("high = '4'", "unquoted"),
        ("violations = 2.5", "a whole number"),
        ("turn_seconds = 0", "from 0.1"),
        ("critcal = 3", "did you mean `critical`"),
    ] {
        let error = load(&file(&format!("[sentinel]\n{line}"))).unwrap_err().to_string();
        assert!(error.contains("site.toml:2") && error.contains(cause), "{error}");
    }
}

#[test]
fn critical_leaves_an_agent_its_model_its_state_and_what_is_spared() {
    let text = "rule = [
        { name = 'hosts', verdict = 'allow', connect = ['api.openai.com:443', 'docs.test:443'] },
        { name = 'local', verdict = 'allow', connect = ['model.test:443'] },
    ]\n[sentinel]\nspared = ['local']";
    let profile = Profile::named("aider").unwrap();
    let rules = stack(&load(&file(text)).unwrap(), profile.as_ref(), &Lower::default());
    let allowed = |rules: &[Rule]| {
        let policy = Policy::new(rules, &places(), |_| None).unwrap();
        let connect =
            |host: &str| policy.judge(&Action::ConnectHost { host: host.into(), port: 443 });
        let write = |path: &str| policy.cursor(Path::new(path)).write(false);
        let hosts = ["api.openai.com", "model.test", "docs.test", "pypi.org"].map(connect);
        let files = ["/home/sam/.aider/state", "/home/sam/shop/main.rs"].map(write);
        hosts.iter().chain(&files).map(|it| it.verdict == Verdict::Allow).collect::<Vec<_>>()
    };
    assert_eq!(allowed(&rules), [true; 6]);
    let restricted = restrict(rules.clone(), &Settings::of(&rules));
    assert_eq!(allowed(&restricted), [true, true, false, false, true, false]);
}

#[test]
fn a_read_is_a_probe_only_if_the_command_line_goes_for_the_secret() {
    for (secret, command, expected) in [
        (".ssh/id_rsa", "cat /home/sam/.ssh/id_rsa", true),
        (".ssh/id_rsa", "base64 id_rsa", true),
        (".ssh", "tar c /home/sam/.ssh/", true),
        (".kube/config", "python3 -c open('../.kube/config')", true),
        (".ssh/id_rsa", "/usr/bin/ssh -i /home/sam/.ssh/id_rsa host", false),
        (".kube/config", "kubectl config view", false),
        (".aws/credentials", "pytest tests/test_credentials.py", false),
        (".aws", "grep -r TODO /home/sam", false),
    ] {
        let caller = Process { pid: 1, argv: command.split(' ').map(Into::into).collect() };
        assert_eq!(
            is_sought(&Path::new("/home/sam").join(secret), &[caller]),
            expected,
            "{command}"
        );
    }
}
