//! Proofs from packs that git made and packs that it never would, with git as the server.

use std::io::Write;
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use vaultsudo_common::disk::Local;
use vaultsudo_common::push::Change;
use vaultsudo_git::{Answer, Config, Graph, Order, Proof, is_fetch, prove};

/// A repository in which the server's refs are the branches, so any other commit is the client's.
struct Repository(tempfile::TempDir);

impl Repository {
    fn new(format: &str) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.text(&format!("git init -q --object-format={format}"));
        repository
    }

    fn run(&self, script: &str, input: &[u8]) -> Vec<u8> {
        let mut sh = Command::new("sh");
        sh.args(["-c", script]).current_dir(&self.0).env("HOME", self.0.path());
        let mut sh = sh.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        sh.stdin.take().unwrap().write_all(input).unwrap();
        sh.wait_with_output().unwrap().stdout
    }

    fn text(&self, script: &str) -> String {
        String::from_utf8(self.run(script, b"")).unwrap().trim().into()
    }

    /// The messages are long and alike, so that git writes commits as deltas.
    fn commit(&self, subject: &str, parents: &[&str]) -> String {
        let parents: String = parents.iter().flat_map(|id| [" -p ", id]).collect();
        let git = "git -c user.name=Sam -c user.email=sam@example.com";
        self.text(&format!(
            "{git} commit-tree $(git mktree </dev/null) {parents} -m '{subject}' -m \"$(seq 300)\""
        ))
    }

    fn pack(&self, ids: &[&str], options: &str) -> Vec<u8> {
        self.run(&format!("git pack-objects -q --stdout {options}"), ids.join("\n").as_bytes())
    }

    fn change(&self, lines: &[String], pack: &[u8]) -> Change {
        self.proof(lines, pack).changes[0]
    }

    fn proof(&self, lines: &[String], pack: &[u8]) -> Proof {
        let order = order(lines).unwrap();
        let server = |request: Vec<u8>| {
            assert!(is_fetch(&request[..]));
            Some(self.run("git upload-pack --stateless-rpc . 2>/dev/null", &request))
        };
        prove(&order, Graph::new(&order, pack), server)
    }
}

fn framed(lines: &[String]) -> String {
    let frame = |line: &String| match line.as_str() {
        "" => "0000".into(),
        line => format!("{:04x}{line}", line.len() + 4),
    };
    lines.iter().map(frame).collect::<String>() + "0000"
}

fn order(lines: &[String]) -> std::io::Result<Order> {
    Order::read(&mut framed(lines).as_bytes())
}

fn main_from(old: &str, new: &str) -> [String; 1] {
    [format!("{old} {new} refs/heads/main")]
}

/// Each entry is its type, what names its base, and its data.
fn pack(entries: &[(u8, &[u8], &[u8])]) -> Vec<u8> {
    let mut pack = [&b"PACK\0\0\0\x02"[..], &(entries.len() as u32).to_be_bytes()].concat();
    for (kind, base, data) in entries {
        pack.push(0x80 | (kind << 4) | (data.len() & 0xf) as u8);
        pack.extend([number(data.len() >> 4), base.to_vec()].concat());
        let mut packed = ZlibEncoder::new(&mut pack, Compression::fast());
        packed.write_all(data).and_then(|()| packed.try_finish()).unwrap();
    }
    pack
}

fn number(value: usize) -> Vec<u8> {
    match value >> 7 {
        0 => vec![value as u8],
        rest => [vec![value as u8 | 0x80], number(rest)].concat(),
    }
}

#[test]
fn ancestry_is_proven_from_the_pack_and_the_server_in_either_hash() {
    for (format, filters) in [("sha1", false), ("sha256", true)] {
        let git = Repository::new(format);
        let one = git.commit("one", &[]);
        let two = git.commit("two", &[&one]);
        let three = git.commit("three", &[&two]);
        let four = git.commit("four", &[&three]);
        git.text(&format!("git branch topic {four}; git config uploadpack.allowFilter {filters}"));
        let five = git.commit("five", &[&four]);
        let six = git.commit("six", &[&five]);
        let other = git.commit("other", &[&one]);
        let merge = git.commit("merge", &[&other, &six]);
        let liar = git.commit(&format!("parent {two}"), &[&one]);
        for options in ["", "--delta-base-offset"] {
            let pack = git.pack(&[&merge, &six, &five, &other, &liar, ""], options);
            for (old, new, expected) in [
                (&four, &six, Change::FastForward),
                (&two, &four, Change::FastForward),
                (&two, &merge, Change::FastForward),
                (&four, &two, Change::Force),
                (&two, &other, Change::Force),
                (&two, &liar, Change::Force),
            ] {
                assert_eq!(git.change(&main_from(old, new), &pack), expected, "{old} {new}");
            }
        }
        assert_eq!(git.change(&main_from(&four, &six), &pack(&[])), Change::Unproven);
        assert_eq!(git.change(&[format!("{one} {two} refs/tags/v1")], &pack(&[])), Change::Force);
    }
}

#[test]
fn a_commit_may_be_a_delta_on_one_that_only_the_server_has() {
    let git = Repository::new("sha1");
    let old = git.commit("old", &[]);
    git.text(&format!("git branch main {old}"));
    let new = git.commit("new", &[&old]);
    let [base, wanted] = [&old, &new].map(|id| git.run(&format!("git cat-file commit {id}"), b""));
    let inserts = wanted.chunks(127).flat_map(|part| [&[part.len() as u8], part].concat());
    let delta = [number(base.len()), number(wanted.len()), inserts.collect()].concat();
    let thin = pack(&[(7, &hex::decode(&old).unwrap(), &delta)]);
    assert_eq!(git.change(&main_from(&old, &new), &thin), Change::FastForward);
}

#[test]
fn a_shallow_commit_links_nothing_unless_the_server_has_it() {
    let git = Repository::new("sha1");
    let old = git.commit("old", &[]);
    let new = git.commit("new", &[&old]);
    git.text(&format!("git branch main {old}"));
    let [command] = main_from(&old, &new);
    let (lines, pack) = ([format!("shallow {new}"), command], git.pack(&[&new, ""], ""));
    assert_eq!(git.change(&lines, &pack), Change::Unproven);
    git.text(&format!("git branch topic {new}"));
    assert_eq!(git.change(&lines, &pack), Change::FastForward);
}

#[test]
fn a_bomb_or_a_broken_pack_is_not_taken_for_whole() {
    let git = Repository::new("sha1");
    let order = order(&main_from(&"1".repeat(40), &"2".repeat(40))).unwrap();
    let base = vec![b'a'; 1 << 16];
    let id = String::from_utf8(git.run("git hash-object -t commit --literally --stdin", &base));
    let id = hex::decode(id.unwrap().trim()).unwrap();
    // Each of these asks for a commit of 1 MiB.
    let delta = [number(base.len()), number(1 << 20)].concat();
    let mut entries = vec![(1, &b""[..], &base[..])];
    entries.extend([(7, &id[..], &delta[..]); 100]);
    assert!(Graph::new(&order, &pack(&entries[..10])[..]).is_whole);
    assert!(!Graph::new(&order, &pack(&entries)[..]).is_whole);

    let sound = pack(&[(3, b"", b"abc")]);
    let (mut understated, mut huge) = (sound.clone(), sound.clone());
    understated[12] -= 1;
    huge.splice(13..14, number(1 << 40));
    for broken in [&understated[..], &huge, &sound[..sound.len() - 1], &pack(&[(6, b"\x7f", b"")])]
    {
        assert!(!Graph::new(&order, broken).is_whole);
    }
}

#[test]
fn no_command_can_hide() {
    let [ours] = main_from(&"1".repeat(40), &"2".repeat(40));
    let hidden = ours.replace("main", "other");
    let read = |lines: &[&str]| order(&lines.iter().map(|&it| it.into()).collect::<Vec<_>>());
    let (line, hidden_line) = (format!("{ours}\n"), format!("{hidden}\n"));
    let (start, signature, end) =
        ("push-cert\0", "-----BEGIN PGP SIGNATURE-----\n", "push-cert-end\n");
    let signed = read(&[start, "pusher a\n", "\n", &line, signature, "\n", "b\n", end]).unwrap();
    assert_eq!(signed.commands, read(&[&ours]).unwrap().commands);
    assert_eq!(read(&[&format!("{ours}\0push-options"), "", "a"]).unwrap().options, ["a"]);
    let valued = read(&[&format!("{ours}\0push-options=1"), "", "a"]);
    assert_eq!(valued.unwrap().options, ["a"]);
    for lines in [
        &[&ours[..], &ours][..],
        &[&ours, "", &hidden],
        &[&format!("{ours}\n{hidden}")],
        &[&ours, &format!("{hidden}\0push-options")],
        &[&ours.replace("main", "a/../main")],
        &[&ours.replace("refs/heads/main", "HEAD")],
        &[start, "\n", &line, "-----BEGIN X\n", "\n", &hidden_line, end],
        &[start, "pusher a\n", "\n", &line, signature, &hidden_line, signature, end],
        &[start, "pusher a\n", "\n", &line, signature, end, &hidden_line],
    ] {
        assert!(read(lines).is_err(), "{lines:?}");
    }
    assert!(Order::is_empty(&b"0000"[..]));
    assert!(!Order::is_empty(framed(&[String::new(), hidden]).as_bytes()));
    assert!(!is_fetch(framed(&[ours]).as_bytes()) && !is_fetch(&b"0000{}"[..]));
}

#[test]
fn a_push_is_expected_where_git_sends_it() {
    let git = Repository::new("sha1");
    git.text(
        "git checkout -qb main; git remote add origin gh:shop; git remote add fork https://b.test/f
         git remote add both https://c.test/c; git config remote.both.pushurl gh:pushed
         git config branch.main.pushRemote fork; git config --global include.path more
         git config -f more url.https://a.test/.insteadOf gh:
         git config -f more url.ssh://b.test/.pushInsteadOf https://b.test/; mkdir src",
    );
    let config = Config::read(&Local, git.0.path(), &git.0.path().join("src"));
    for remote in ["origin", "fork", "both"] {
        let expected = git.text(&format!("git remote get-url --push {remote}"));
        assert!(config.urls().contains(&expected));
        assert_eq!(config.push_urls(Some(remote)).unwrap(), [expected]);
    }
    assert_eq!(config.push_urls(None).unwrap(), ["ssh://b.test/f"]);
}

#[test]
fn a_destination_is_in_doubt_unless_all_that_git_reads_was_read() {
    let elsewhere = r#"printf '[remote "origin"]\npushurl = ssh://b.test/b\n'"#;
    for script in [
        // Git ignores this file while the extension is off.
        "git config -f .git/config.worktree remote.origin.pushurl https://c.test/c".into(),
        "git config extensions.refStorage reftable".into(),
        "git symbolic-ref refs/heads/main refs/heads/other".into(),
        "mkdir src/.git; cp .git/HEAD .git/config src/.git".into(),
        "git config http.proxy no".into(),
        "git config http.curloptResolve a.test:443:127.0.0.1".into(),
        "git config include.path '~sam/more'".into(),
        format!("{{ yes '#' | head -n 600000; {elsewhere}; }} >> .git/config"),
        format!("{{ {elsewhere}; echo '['; }} > .gitconfig"),
        "for n in $(seq 33); do git config --add include.path $n; done".into(),
        "printf '[remote.ORIGIN]\npushurl = ssh://b.test/b\n' >> .git/config".into(),
        r#"{ echo '[remote "b"]'; yes url=b | head -n 9000; } >> .git/config"#.into(),
        r#"{ printf '[remote "%0500000d"]\n' 0; yes url=b | head -n 80000; } >> .git/config"#
            .into(),
    ] {
        let git = Repository::new("sha1");
        git.text("git checkout -qb main; git remote add origin https://a.test/a; mkdir src");
        let urls = || Config::read(&Local, git.0.path(), &git.0.path().join("src")).push_urls(None);
        assert_eq!(urls().unwrap(), ["https://a.test/a"]);
        git.text(&script);
        assert_eq!(urls(), None, "{script}");
    }
}

#[test]
fn a_merge_shows_what_it_brings_in_or_says_that_it_cannot() {
    let git = Repository::new("sha1");
    let root = git.commit("root", &[]);
    let old = git.commit("old", &[&root]);
    let first = git.commit("first", &[&root]);
    let second = git.commit("second", &[&first]);
    git.text(&format!("git branch main {old}; git branch topic {second}"));
    let merge = git.commit("merge", &[&old, &second]);
    let (lines, pack) = (main_from(&old, &merge), git.pack(&[&merge, ""], ""));
    let proof = git.proof(&lines, &pack);
    assert_eq!((proof.count, proof.is_partial), (3, false));
    assert!(proof.log.ends_with(" first\n"), "{}", proof.log);

    let order = order(&lines).unwrap();
    let proof = prove(&order, Graph::new(&order, &pack[..]), |_| None);
    assert_eq!((proof.changes[0], proof.count, proof.is_partial), (Change::FastForward, 1, true));
    let created = git.proof(&main_from(&"0".repeat(40), &merge), &pack);
    assert!([proof, created].iter().all(|it| it.log.ends_with("may not be shown]\n")));
}

#[test]
fn an_answer_is_searched_only_so_often() {
    let order = order(&main_from(&"0".repeat(40), &"1".repeat(40))).unwrap();
    let report = framed(&["unpack ok".into(), "ok refs/heads/main".into()]) + &"0000".repeat(1000);
    let mut answer = Answer::default();
    let found: Vec<_> = report.bytes().flat_map(|byte| answer.add(&order, &[byte])).collect();
    assert_eq!(found, ["refs/heads/main"; 16]);
}
