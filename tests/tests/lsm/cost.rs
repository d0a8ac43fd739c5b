//! What the LSM programs cost a process outside any session: `cargo xtask vm --suite lsm-cost`.
//! It prints a measurement and judges no time.

use std::fs;
use std::io::Write;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::{Duration, Instant};

use vaultsudo_tests::{Host, Signal, wait_until};

/// How often the wall goes up and down, and how long each load is repeated each time.
const ROUNDS: usize = 6;
const SPELL: Duration = Duration::from_secs(1);
const JOB: &str = "cp -r tree job; grep -rq include job; mv job done; rm -r done";

/// The kernel names the code that it has patched into a hook.
fn is_hooked() -> bool {
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
    symbols.lines().rev().any(|line| line.ends_with("[bpf]") && line.contains("bpf_trampoline_"))
}

/// An emulator is only ever slowed by its host, so the best time is the truest.
fn best(load: &dyn Fn()) -> Duration {
    let begun = Instant::now();
    let time = || {
        let start = Instant::now();
        load();
        start.elapsed()
    };
    let more = std::iter::repeat_with(time).take_while(|_| begun.elapsed() < SPELL);
    more.fold(time(), Duration::min)
}

#[test]
fn measure() {
    let host =
        Host::new().with_setup("mkdir tree; for n in {1..50}; do echo include >tree/$n; done");
    std::env::set_current_dir(host.path("")).unwrap();
    let server = UnixListener::bind("server").unwrap();
    let run =
        |argv: &[&str]| assert!(Command::new(argv[0]).args(&argv[1..]).status().unwrap().success());
    let loads: [(&str, &dyn Fn()); 4] = [
        ("create, rename and unlink", &|| {
            fs::write("a", "").and_then(|()| fs::rename("a", "b")).unwrap();
            fs::remove_file("b").unwrap();
        }),
        ("connect and accept", &|| drop((UnixStream::connect("server").unwrap(), server.accept()))),
        ("start a program", &|| run(&["/usr/bin/true"])),
        ("copy, search and delete a tree", &|| run(&["/bin/sh", "-ec", JOB])),
    ];

    let mut times = [[Duration::MAX; 4]; 2];
    let mut take = |hooked: bool| {
        wait_until("the hooks to change", || is_hooked() == hooked);
        for (time, (_, load)) in times[usize::from(hooked)].iter_mut().zip(loads) {
            *time = best(load).min(*time);
        }
    };
    for _ in 0..ROUNDS {
        let mut session = host.shell();
        take(true);
        session.job.close_input();
        session.job.status();
        host.stop_daemon(Signal::TERM);
        take(false);
        host.start_daemon();
    }

    let mut table = String::from("\n| Load | Without | With | Ratio |\n|---|---|---|---|\n");
    for (index, (name, _)) in loads.iter().enumerate() {
        let [without, with] = times.map(|times| times[index]);
        let ratio = with.div_duration_f64(without);
        table += &format!("| {name} | {without:.1?} | {with:.1?} | {ratio:.3} |\n");
    }
    // Past the test runner, which would keep it back.
    std::io::stdout().write_all(table.as_bytes()).unwrap();
}
