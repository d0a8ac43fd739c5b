//! The policy engine: what a start pays to load it, and what a verdict costs.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use vaultsudo_common::action::Target;
use vaultsudo_common::disk::{Disk, Local};
use vaultsudo_common::layout::Layout;
use vaultsudo_common::{Action, Bytes};
use vaultsudo_policy::{Lower, Policy, Profile, Shelf, Source, arrange, load, stack};

use super::contender::{bare, vaultsudo};
use super::report::{heading, median};
use super::stage::{Medium, Stage, typical_time};

const RULES: usize = 1000;
const PER_ROUND: u32 = 5;

/// A title, and the rules beside the built-in ones.
type Case = (String, String);

pub fn measure(stage: &Stage, rounds: u32) -> Result<()> {
    let rules = stage.scaled(RULES);
    let cases = [
        ("built-in".into(), String::new()),
        (format!("{rules} more"), (0..rules).map(rule).collect()),
        (format!("{rules} more on git"), (0..rules).map(rule_on_git).collect()),
    ];
    engine(&cases)?;
    commands(stage, rounds, &cases)
}

fn commands(stage: &Stage, rounds: u32, cases: &[Case]) -> Result<()> {
    heading(&["a session's start ms", "`policy explain` ms", "`policy check` ms"]);
    for (name, text) in cases {
        stage.set_rules(text)?;
        let _daemon = stage.daemon()?;
        let time = |contender, line: &str| {
            let mut command = stage.under(contender, Medium::Tmpfs)?;
            typical_time(rounds * PER_ROUND, command.args(line.split(' ')))
        };
        let start = time(vaultsudo(), "/bin/true")?;
        let explain = time(bare(), "vaultsudo policy explain -- git commit -m message")?;
        let check = time(bare(), "vaultsudo policy check")?;
        println!("| {name} | {start:.1} | {explain:.1} | {check:.1} |");
    }
    Ok(())
}

fn engine(cases: &[Case]) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (home, workspace) = (scratch.path(), scratch.path().join("shop"));
    std::fs::create_dir(&workspace)?;
    let file = workspace.join("target/debug/deps/shop.o");
    let actions = [
        Action::Truncate { file: target(&file), length: vaultsudo_common::action::Number(0) },
        run("/usr/bin/git", "git -C src commit -m message"),
        run("/usr/bin/git", "git push origin topic-9999/x"),
        run("/usr/bin/kubectl", "kubectl -n shop delete pod web"),
        Action::ConnectHost { host: "api.example.com".into(), port: 443 },
        Action::Connect { to: ([192, 0, 2, 1], 443).into() },
    ];
    println!(
        "\n| Rules | parse ms | for a session ms | first git ms | path µs | git commit µs | git push µs | kubectl µs | host µs | address µs |\n{}|",
        "|---".repeat(10)
    );
    for (name, text) in cases {
        let sources = [Source { name: "speed.toml".into(), bytes: text.clone().into() }];
        let base = load(&sources)?;
        // What the daemon does at a launch. The supervisor and the gateway each compile too.
        let for_session = || -> Result<Policy> {
            let (home, workspace) = (home.into(), Some(workspace.clone()));
            let places = arrange(&Local, home, workspace, &Layout::system(), "/usr/bin".as_ref())?;
            let mut lower = Lower::default();
            lower.update(&Shelf::read(&Local, &places));
            let rules = stack(&base, Profile::named("claude")?.as_ref(), &lower);
            Ok(Policy::new(&rules, &places, |path| Local.resolve(path).ok())?)
        };
        let policy = for_session()?;
        // The first verdict on a program indexes its entries.
        let first = |_| for_session().map(|fresh| once(|| fresh.judge(&actions[1]).verdict));
        let first = median((0..21).map(first).collect::<Result<_>>()?);
        let loading = [seconds(1, || load(&sources)), seconds(1, for_session), first];
        let loading = loading.map(|s| s * 1e3);
        let verdicts = actions.iter().map(|it| seconds(2000, || policy.judge(black_box(it))) * 1e6);
        let cells: Vec<_> =
            loading.into_iter().chain(verdicts).map(|n| format!("{n:.2}")).collect();
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

fn rule(n: usize) -> String {
    let (high, low) = (n / 256, n % 256);
    format!(
        "[[rule]]\nname='r{n}'\nverdict='ask'\nwrite=['~/d{n}','**/f{n}']\n\
         run=['tool{n} go']\nconnect=['h{n}.example.com:443','10.0.{high}.{low}:22']\n"
    )
}

fn rule_on_git(n: usize) -> String {
    let words = match n % 3 {
        0 => format!("push origin topic-{n}/*"),
        1 => format!("commit --author=user{n}"),
        _ => format!("verb{n}"),
    };
    format!("[[rule]]\nname='r{n}'\nverdict='ask'\nrun=['git {words}']\n")
}

fn target(path: &Path) -> Target {
    Target { path: path.into(), folder: None, object: None }
}

fn run(program: &str, line: &str) -> Action {
    let argv: Vec<Bytes> = line.split(' ').map(Bytes::from).collect();
    let names = vec![program.into(), argv[0].clone()];
    Action::Run { program: target(program.as_ref()), names, argv, cwd: "/".into(), rider: None }
}

/// The median of 21 batches.
fn seconds<T>(rounds: u32, work: impl Fn() -> T) -> f64 {
    let batch = |_| once(|| (0..rounds).for_each(|_| drop(black_box(work())))) / f64::from(rounds);
    median((0..21).map(batch).collect())
}

fn once<T>(work: impl FnOnce() -> T) -> f64 {
    let start = Instant::now();
    black_box(work());
    start.elapsed().as_secs_f64()
}
