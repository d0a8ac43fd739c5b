//! Times the policy engine: `cargo run --release -p vaultsudo-policy --example speed`.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use vaultsudo_common::session::Places;
use vaultsudo_policy::{Error, Policy, Source, load};

fn main() -> Result<(), Error> {
    let places = Places {
        home: "/home/sam".into(),
        workspace: Some("/home/sam/shop".into()),
        hidden: Vec::new(),
        protected: Vec::new(),
        socket: "/run/vaultsudo/daemon.sock".into(),
    };
    let path = Path::new("/home/sam/shop/target/debug/deps/shop.o");
    let rule = |n| format!("[[rule]]\nname='r{n}'\nverdict='ask'\nwrite=['~/d{n}', '**/f{n}']\n");
    for (extra, rounds) in [(0, 50), (10_000, 1)] {
        println!("built-in rules and {extra} more");
        let text: String = (0..extra).map(rule).collect();
        let sources = [Source { name: "speed.toml".into(), bytes: text.into() }];
        let rules = load(&sources)?;
        let policy = Policy::new(&rules, &places, |_| None)?;
        time("load", rounds, || load(&sources));
        time("compile", rounds, || Policy::new(&rules, &places, |_| None));
        time("verdict", 20_000, || policy.cursor(black_box(path)).write(false));
    }
    Ok(())
}

fn time<T>(name: &str, rounds: u32, work: impl Fn() -> T) {
    let mut batches = [(); 21].map(|()| {
        let start = Instant::now();
        (0..rounds).for_each(|_| drop(black_box(work())));
        start.elapsed() / rounds
    });
    batches.sort();
    println!("  {name:8} {:.1?}", batches[batches.len() / 2]);
}
