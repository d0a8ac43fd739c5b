//! The automaton against a matcher that follows the manual word for word.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use vaultsudo_common::Verdict::{self, Allow, Ask, Never};
use vaultsudo_common::rule::{Guard, Layer};

use super::*;

type Names = Vec<&'static str>;

fn path(most: usize) -> impl Strategy<Value = Names> {
    prop::collection::vec(select(&["a", "b", "A", "ab"][..]), 0..=most)
}

fn patterns(parts: &'static [&str], most: usize) -> impl Strategy<Value = Vec<String>> {
    let pattern = prop::collection::vec(select(parts), 1..4);
    prop::collection::vec(pattern.prop_map(|parts| format!("/{}", parts.join("/"))), 0..=most)
}

const ENTRY: &str = "push delete -f --force -n --namespace=a* --x=a/b --x* a/b a/* *b a {a,b} p*";
const LINE: &str =
    "push delete -f -uf --force -n -na/b --namespace=ab --x=a/b --x a/b a b -c alias.a=push";

fn words(from: &'static str, count: std::ops::Range<usize>) -> impl Strategy<Value = String> {
    let word = select(from.split(' ').collect::<Vec<_>>());
    prop::collection::vec(word, count).prop_map(|words| words.join(" "))
}

fn any_rules() -> impl Strategy<Value = Vec<Rule>> {
    const ANY: &[&str] = &["a", "b", "A", "ab", "a*", "*", "?", "**"];
    let kind = select(
        &[
            (Allow, None),
            (Allow, None),
            (Ask, None),
            (Ask, Some(Guard::Name)),
            (Ask, Some(Guard::GitConfig)),
            (Never, None),
        ][..],
    );
    let lists = (patterns(ANY, 2), patterns(ANY, 1), patterns(ANY, 1), patterns(&ANY[..4], 1));
    let rule = (kind, lists).prop_map(|((verdict, guard), (write, except, remove, read))| Rule {
        name: "r".into(),
        origin: None,
        sentinel: None,
        demand: None,
        verdict,
        reason: String::new(),
        read: if verdict == Never { read } else { Vec::new() },
        write,
        remove: if verdict == Allow { Vec::new() } else { remove },
        run: Vec::new(),
        connect: Vec::new(),
        http: Vec::new(),
        sql: Vec::new(),
        tools: Default::default(),
        model: Vec::new(),
        mcp: Vec::new(),
        cache: Vec::new(),
        private: Vec::new(),
        except,
        guard,
        keys: Vec::new(),
        quiet: false,
    });
    prop::collection::vec(rule.prop_filter("needs a target", |rule| !rule.write.is_empty()), 0..6)
}

fn compile(rules: &[Rule]) -> Policy {
    let places = Places { hidden: Vec::new(), protected: Vec::new(), ..places() };
    Policy::new(rules, &places, |_| None).unwrap()
}

fn text(path: &[&str]) -> String {
    format!("/{}", path.join("/"))
}

fn split(pattern: &str) -> Vec<&str> {
    let mut parts: Vec<_> = pattern[1..].split('/').collect();
    parts.dedup_by(|a, b| *a == "**" && *b == "**");
    parts.pop_if(|part| *part == "**");
    parts
}

fn names(parts: &[&str], path: &[&str], fold: bool) -> bool {
    let Some((&part, rest)) = parts.split_first() else { return path.is_empty() };
    if part == "**" {
        return (0..=path.len()).any(|skip| names(rest, &path[skip..], fold));
    }
    let Some((&name, tail)) = path.split_first() else { return false };
    let case = |text: &str| if fold { text.to_lowercase() } else { text.into() };
    let fits = match part {
        "*" => true,
        "?" => name.len() == 1,
        "a*" => case(name).starts_with('a'),
        _ => case(part) == case(name),
    };
    fits && names(rest, tail, fold)
}

fn covers(patterns: &[String], path: &[&str], fold: bool) -> bool {
    patterns.iter().any(|it| (0..=path.len()).any(|end| names(&split(it), &path[..end], fold)))
}

fn leads_to(patterns: &[String], path: &[&str]) -> bool {
    patterns.iter().map(|pattern| split(pattern)).any(|parts| {
        let first = if parts.first() == Some(&"**") { 2 } else { 0 };
        (first..parts.len()).any(|end| names(&parts[..end], path, true))
    })
}

fn removes(pattern: &String, path: &[&str]) -> bool {
    let parts = split(pattern);
    let anchored = parts.first() != Some(&"**");
    names(&parts, path, true) || anchored && leads_to(std::slice::from_ref(pattern), path)
}

type Summary = (Verdict, Option<Guard>);

fn strictest<'a>(rules: impl Iterator<Item = &'a Rule>) -> Option<Summary> {
    let key = |&(verdict, guard): &Summary| (verdict, guard.is_none(), guard == Some(Guard::Name));
    rules.map(|rule| (rule.verdict, rule.guard)).max_by_key(key)
}

#[derive(Debug, PartialEq)]
struct Rulings {
    write: Summary,
    remove: Option<Verdict>,
    beneath: Option<Summary>,
    hidden: bool,
}

fn naive(rules: &[Rule], path: &[&str], ours: bool) -> Rulings {
    let excepted = |rule: &Rule| covers(&rule.except, path, rule.verdict == Allow);
    let hides = |rule: &Rule| covers(&rule.read, path, true);
    let writes = |rule: &&Rule| {
        hides(rule) || covers(&rule.write, path, rule.verdict != Allow) && !excepted(rule)
    };
    let leads =
        |rule: &&Rule| leads_to(&rule.read, path) || leads_to(&rule.write, path) && !excepted(rule);
    let allowed = ours || rules.iter().filter(writes).any(|rule| rule.verdict == Allow);
    let removers = rules.iter().filter(|rule| rule.remove.iter().any(|it| removes(it, path)));
    Rulings {
        write: match strictest(rules.iter().filter(writes)) {
            Some((verdict, guard)) => (verdict, guard.filter(|_| allowed)),
            None => (if ours { Allow } else { Ask }, None),
        },
        remove: removers.map(|rule| rule.verdict).max(),
        beneath: strictest(rules.iter().filter(|rule| rule.verdict != Allow).filter(leads)),
        hidden: rules.iter().any(hides),
    }
}

fn actual(cursor: &Cursor, ours: bool) -> Rulings {
    let summary = |ruling: Ruling| (ruling.verdict, ruling.guard);
    Rulings {
        write: summary(cursor.write(ours)),
        remove: cursor.remove().map(|ruling| ruling.verdict),
        beneath: cursor.beneath().map(summary),
        hidden: cursor.is_hidden(),
    }
}

/// Either an error that names a line, or rules that compile.
fn loads_or_explains(bytes: &[u8]) {
    match load(&[source(bytes)]) {
        Ok(rules) => drop(compile(&rules)),
        Err(error) => {
            let error = error.to_string();
            assert!(error.starts_with("site.toml:") && !error.contains(char::is_control));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_automaton_agrees_with_the_manual(
        rules in any_rules(),
        paths in prop::collection::vec((path(5), any::<bool>()), 30),
    ) {
        let policy = compile(&rules);
        for (path, ours) in paths {
            let actual = actual(&at(&policy, &text(&path)), ours);
            prop_assert_eq!(actual, naive(&rules, &path, ours), "{:?}", path);
        }
    }

    #[test]
    fn many_entries_for_a_program_decide_as_each_does_alone(
        program in select(&["git", "kubectl", "zap"][..]),
        entries in prop::collection::vec((select(&[Allow, Ask, Never][..]), words(ENTRY, 1..4)), 9..16),
        lines in prop::collection::vec(words(LINE, 0..7), 8),
    ) {
        let rule = |(n, (verdict, words)): (usize, &(Verdict, String))| {
            let table = format!("name = 'r{n}', verdict = '{verdict:?}', run = ['{program} {words}']");
            vaultsudo_policy::read_lower(Layer::User, &[source(format!("rule = [{{ {table} }}]"))]).unwrap()
        };
        let rules: Vec<Rule> = entries.iter().enumerate().flat_map(rule).collect();
        let (all, each) = (compile(&rules), rules.chunks(1).map(compile).collect::<Vec<_>>());
        for line in lines {
            let action = run(program, format!("{program} {line}").trim_end());
            let alone = each.iter().map(|one| one.judge(&action)).filter(|it| !it.is_default());
            let together = Some(all.judge(&action)).filter(|it| !it.is_default());
            prop_assert_eq!(together.map(brief), alone.max_by_key(|it| it.verdict).map(brief), "{}", line);
        }
    }

    #[test]
    fn equal_cursors_agree_on_all_beneath(
        rules in any_rules(),
        cases in prop::collection::vec((path(3), path(3), path(3)), 30),
    ) {
        let policy = compile(&rules);
        for (left, right, tail) in cases {
            if at(&policy, &text(&left)) == at(&policy, &text(&right)) {
                let beneath = |path: Names| naive(&rules, &[path, tail.clone()].concat(), false);
                prop_assert_eq!(beneath(left), beneath(right));
            }
        }
    }

    #[test]
    fn never_beats_everything_in_any_order(
        mut rules in any_rules(),
        (folder, tail) in (path(3), path(3)),
        (place, ours) in any::<(Index, bool)>(),
    ) {
        let table = format!("name = 'n', verdict = 'never', write = ['{}']", text(&folder));
        rules.insert(place.index(rules.len() + 1), super::rules(&[&table]).pop().unwrap());
        let policy = compile(&rules);
        let ruling = at(&policy, &text(&[folder, tail].concat())).write(ours);
        prop_assert_eq!((ruling.verdict, ruling.guard), (Never, None));
    }

    #[test]
    fn any_bytes_load_or_explain(
        junk in prop::collection::vec(any::<u8>(), 0..200),
        edits in prop::collection::vec((any::<Index>(), 0..128u8), 1..4),
    ) {
        loads_or_explains(&junk);
        let mut damaged = loading::GOOD.as_bytes().to_vec();
        edits.into_iter().for_each(|(index, byte)| *index.get_mut(&mut damaged) = byte);
        loads_or_explains(&damaged);
    }

    #[test]
    fn any_entry_loads_or_explains(
        key in select(&["read", "write", "remove", "run", "connect"][..]),
        entry in r"(/|~|\*\*/|unix:@|\[)?[a1./*?:{},\[\]\\! é-]{0,8}",
    ) {
        let text = format!("[[rule]]\nname = 'a'\nverdict = 'never'\n{key} = ['{entry}']");
        loads_or_explains(text.as_bytes());
    }
}
