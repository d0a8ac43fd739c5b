//! What is found, what is left alone, and what a marker proves.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vaultsudo_common::layout::Layout;
use vaultsudo_common::{Action, Bytes, Digest};
use vaultsudo_redact::{Key, MARK, Redactor, conceal};

fn redacted(key: &Key, words: &[&str]) -> Vec<Bytes> {
    let mut argv = words.iter().copied().map(Bytes::from).collect();
    Redactor::new(key, "s1").command(&mut argv);
    argv
}

/// Commands, with each secret in «». A `·` is a space within an argument. Tokens are split by `¦`, so
/// that no scanner takes this file for a leak.
const COMMANDS: &str = r#"
gh auth «ghp_¦0123456789abcdefghijklmnopqrstuvwxyz»
echo «sk-¦ant-api03-0123456789abcdefghij» «AKIA¦IOSFODNN7EXAMPLE» «xoxb-¦1234567890-abc»
echo «eyJ¦hbGciOiJIUzI1NiJ9.e30.c2ln»
tool --password «hunter2» --user sam
tool --token --password «hunter2»
tool --db-password=«hunter2» -v
tool --client-secret «hunter2» --api-key «abc»
env PGPASSWORD=«hunter2» STRIPE_KEY=«x» SECRET_KEY_BASE=«y» psql
terraform apply -var db_password=«hunter2»
aws configure set aws_secret_access_key «hunter2»
npm config set //registry.example/:_authToken «hunter2»
git clone https://sam:«p@ss»@example.com/a.git
psql postgres://sam:«hunter2»@db.example.com/shop
psql postgres://sam:«hun/ter+2=»@db.example.com/shop redis://:«/a/b»@cache amqp://u:«12a/b@c»@mq
pip install git+https://sam:«hunter2»@example.com/a.git@v1
curl http://localhost:4873/@types/node http://[::1]:80/@a http://a:80/?db=pg://u:«a/b»@db
echo 'password:·«hunter·2»' 'api_key:·«it's»' 'db_secret·:·«x»' TOKEN_FILE:·/a
echo token:·"«hunter·2»" {password:'«hunter2»'} 'secret'·=>·'«x»' token·:=·"«y»"
echo password: «hunter2»
curl https://example.com/?a=1&access_token=«hunter2»&b=2
curl -su sam:«hunter2» https://example.com
curl -H 'Authorization:·«Basic·c2FtOng=»' -H 'X-Api-Key:·«abc»'
curl -d {"password":·"«hunter·2»","user":"sam"}
mysql -u root -p«hunter2» shop
docker login -u sam -p «hunter2» registry.example
redis-cli -a «hunter2» ping
openssl rsa -passin pass:«hunter2»
psql -c ALTER·USER·sam·PASSWORD·'«hunter·2»'
git commit --author Sam·<«sam@example.com»>
pay «4111111111111111» «4111-1111-1111-1111» 4111111111111112 «078-05-1120»
git push git@github.com:sam/shop.git --no-password main
npm install left-pad@1.3.0 @types/node icon@2x.png a@1.0.tgz
ls /home/sam@corp.example.com/src
tool --password-stdin registry --max-tokens 100 --token-file a --author sam --token --verbose
env PWD=/home TOKEN_FILE=/a mkdir -p a 1700000000000 task-0123456789abcdefghijklmn
"#;

#[test]
fn secrets_go_and_the_rest_stays_as_arguments_and_within_a_script() {
    let key = Key::random();
    let commitment = |secret: &str| Redactor::new(&key, "s1").commitment(secret.as_bytes());
    for line in COMMANDS.replace('¦', "").trim().lines() {
        let words = Vec::from_iter(line.split(' ').map(|word| word.replace('·', " ")));
        for words in [words.clone(), vec!["sh".into(), "-c".into(), words.join(" ")]] {
            let plain = Vec::from_iter(words.iter().map(|word| word.replace(['«', '»'], "")));
            let found = redacted(&key, &Vec::from_iter(plain.iter().map(String::as_str)));
            let mut restored = Vec::from_iter(found.iter().map(Bytes::to_string)).join(" ");
            for secret in words.join(" ").split(['«', '»']).skip(1).step_by(2) {
                let end = format!(":{}]", commitment(secret));
                let at = restored.find(&end).unwrap_or_else(|| panic!("{secret} in {restored}"));
                let start = restored[..at].rfind(MARK).unwrap();
                restored.replace_range(start..at + end.len(), &format!("«{secret}»"));
            }
            assert_eq!(restored, words.join(" "));
        }
    }
}

#[test]
fn a_secret_with_spaces_goes_whole() {
    let pem = "-----BEGIN EC PRIVATE KEY-----\nhorse\n-----END EC PRIVATE KEY-----";
    for words in [
        &["x", "--password", "correct horse"][..],
        &["env", "TOKEN=correct horse"],
        &["sh", "-c", "TOKEN='correct horse' x --password \"a \\\" horse\""],
        &["x", pem],
        &["sh", "-c", "cat > a.yml <<E\r\ndb:\r\n  password: correct horse\r\nE"],
        &["sh", "-c", "cat > a.yml <<E\nclient_secret: |-\n  correct\n\n  horse\nE"],
    ] {
        assert!(!format!("{:?}", redacted(&Key::random(), words)).contains("horse"), "{words:?}");
    }
}

#[test]
fn a_commitment_opens_with_its_salt_and_links_nothing_else() {
    let (key, other) = (Key::random(), Key::random());
    let own = Redactor::new(&key, "s1");
    assert_eq!(own.commitment(b"a"), Digest::of(&[&own.salt(b"a").0[..], b"a"].concat()));
    assert_ne!(own.salt(b"a"), own.salt(b"b"));
    assert_ne!(own.commitment(b"a"), Redactor::new(&key, "s2").commitment(b"a"));
    assert_ne!(own.commitment(b"a"), Redactor::new(&other, "s1").commitment(b"a"));
}

#[test]
fn a_copied_marker_does_not_pass_for_its_secret() {
    let key = Key::random();
    let first = redacted(&key, &["sam@example.com"]);
    assert_ne!(redacted(&key, &[&first[0].to_string()]), first);
}

#[test]
fn a_flood_of_findings_stays_small() {
    let found = redacted(&Key::random(), &["a@b.cc"; 2000]);
    assert!(found.len() == 256 && !format!("{found:?}").contains("a@b"));
    let found = redacted(&Key::random(), &[&"a".repeat(1 << 20), "a@b.cc"]);
    assert!(found.len() == 1 && found[0].0.len() < 65 << 10);
}

#[test]
fn a_page_keeps_its_host_however_long_the_markers_make_it() {
    let key = Key::random();
    for count in [1, 200] {
        let url = format!("https://example.com/?{}", "token=hunter2&".repeat(count));
        let mut action = Action::Browse { page: url.try_into().unwrap() };
        Redactor::new(&key, "s1").action(&mut action);
        let json = serde_json::to_string(&action).unwrap();
        assert!(json.contains("https://example.com/") && json.contains(MARK));
        assert!(!json.contains("hunter2"));
        assert_eq!(serde_json::from_str::<Action>(&json).unwrap(), action);
    }
}

#[test]
fn prose_loses_its_secrets_and_its_commitments() {
    let marker = Redactor::new(&Key::random(), "s1").marker("token", b"a");
    let text = conceal(&format!("run x --token '{marker}' 'PASSWORD={marker}' for a@example.com"));
    assert_eq!(
        text,
        "run x --token '[redacted:token]' 'PASSWORD=[redacted:token]' for [redacted:email]"
    );
    assert_eq!(conceal(&text), text);
}

#[test]
fn the_key_is_private_lasts_and_is_never_replaced_unasked() {
    let folder = tempfile::tempdir().unwrap();
    let layout = Layout::under(folder.path());
    fs::create_dir(layout.state()).unwrap();
    let salt = || Key::open(&layout).map(|key| Redactor::new(&key, "s1").salt(b"a"));
    assert_eq!(salt().unwrap(), salt().unwrap());
    assert_eq!(fs::metadata(Key::path(&layout)).unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(Key::path(&layout), "damaged").unwrap();
    assert!(salt().is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn arguments_keep_their_bounds_and_a_flags_password_never_shows(
        before in prop::collection::vec(r#"(token|=|'|"|://|@|a\.bc|:|curl|-u| |é|\[redacted:|…){0,6}"#, 0..4),
    ) {
        let mut words = Vec::from_iter(before.iter().map(String::as_str));
        words.extend(["x", "--password", "hunter2"]);
        let found = redacted(&Key::random(), &words);
        prop_assert_eq!(found.len(), words.len());
        prop_assert!(found.last().unwrap().to_string().starts_with(MARK));
    }
}

#[test]
fn the_hash_of_a_statement_or_a_body_is_no_way_to_guess_it() {
    let (key, hash) = (Key::random(), Digest::of(b"alter role sam password 'horse'").to_string());
    let database =
        serde_json::json!({ "dialect": "postgres", "host": "a", "port": 1, "name": "b" });
    let actions = serde_json::json!([
        { "op": "sql", "statement": {
            "database": database, "user": "sam", "effect": "other", "outline": "", "content": hash,
        } },
        { "op": "http", "request": {
            "method": "POST", "overrides": [], "transport": "tls", "host": "a", "port": 1,
            "target": "/", "operations": [], "size": "31", "content": hash,
        } },
    ]);
    let redactor = Redactor::new(&key, "s1");
    for mut action in serde_json::from_value::<Vec<Action>>(actions).unwrap() {
        redactor.action(&mut action);
        let recorded = serde_json::to_string(&action).unwrap();
        assert!(!recorded.contains(&hash), "{recorded}");
        assert!(recorded.contains(&redactor.commitment(hash.as_bytes()).to_string()));
    }
}
