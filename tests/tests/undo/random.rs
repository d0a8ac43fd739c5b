//! Random system calls on an old tree, and then an undo.

use std::ops::Range;
use std::time::Duration;

use vaultsudo_tests::{Dice, Job, Signal, cases, wait_until};

use crate::calls::{PLAYER, Writer};
use crate::{Disks, Site};

const CALLS_PER_ROUND: usize = 250;
/// Deep enough that `..` stays in the round's folder.
const DEPTH: &str = "1/2/3/4/5/6/7/8/top";
const CHECKPOINT: &str = "open('/dev/vaultsudo-checkpoint/', 'r+').read()";
const PAUSE: &str =
    "any(os.path.exists('/home/sam/go') or __import__('time').sleep(0.01) for _ in iter(int, 1))";
const MARKS: &str = "[os.setxattr(it, 'user.a', b'old') for it in ('a', 'c', 'a/c')], \
    os.mkdir('b/b'), open('b/b/c', 'w').write('deep'), open('e', 'w').write('e'), os.chmod('e', 0o400)";
const LINKS: &str =
    "os.link('c', 'b/c'), os.link('c', 'b/a/d'), os.link('link', 'a/e', follow_symlinks=False)";

/// `VAULTSUDO_SEEDS=1000..1400` plays other rounds.
fn seeds(default: Range<u64>) -> Range<u64> {
    let Ok(seeds) = std::env::var("VAULTSUDO_SEEDS") else { return default };
    let (first, end) = seeds.split_once("..").expect("VAULTSUDO_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

/// Makes each round's old tree, and returns the calls to play on them.
fn prepare(site: &Site, seeds: Range<u64>) -> Vec<String> {
    let (mut setup, mut calls) = (Vec::new(), Vec::new());
    for seed in seeds {
        let top = format!("{}/{seed}/{DEPTH}", site.workspace);
        let hard_links = seed & 2 == 0;
        setup.extend([format!("begin('{top}')"), MARKS.into()]);
        setup.extend(hard_links.then(|| LINKS.into()));
        // What passes through a FIFO changes its time, and is no file's content.
        let mut writer = Writer { dice: &mut Dice::new(seed), top: &top, fifos: false, hard_links };
        calls.push(format!("enter('{top}')"));
        calls.extend((1..CALLS_PER_ROUND).map(|_| match writer.dice.one_in(80) {
            true => CHECKPOINT.into(),
            false => writer.call(),
        }));
    }
    site.write("~/player.py", PLAYER);
    site.write("~/calls", &setup.join("\n"));
    site.outside("python3 ~/player.py < ~/calls");
    calls
}

fn play(site: &Site, calls: &[String]) -> Job {
    site.write("~/calls", &calls.join("\n"));
    let session = site.session(&["--timeout", "1ms"], "python3 -u ~/player.py < ~/calls");
    session.cwd(&site.workspace).unlogged().start()
}

fn any_calls_are_undone(disks: Disks, default: Range<u64>) {
    let site = Site::on(disks, "");
    let mut calls = prepare(&site, seeds(default));
    // In the middle of a round, so that files are open across it.
    let middle = calls.len() / 2 + CALLS_PER_ROUND / 2;
    calls.splice(middle..middle, [format!("'paused', {CHECKPOINT}"), PAUSE.into()]);
    let start = site.snapshot();

    let player = play(&site, &calls);
    let printed = player.prints("}}')").printed();
    let paused = printed.rsplit("\"number\":").next().unwrap().split(',').next().unwrap();
    let midway = site.snapshot();
    site.write("~/go", "");
    player.succeeds();
    let end = site.snapshot();
    assert_eq!(site.questions(), [""; 0]);
    assert!(end.differences(&midway).len() > 50 && midway.differences(&start).len() > 50);

    let first_undo = site.undo(&format!("--to {paused}"));
    site.is_as(&midway);
    site.undo("");
    site.is_as(&start);
    assert_eq!(site.changes(""), [""; 0]);
    site.undo(&format!("--to {first_undo}"));
    site.is_as(&end);
    site.undo("");
    site.is_as(&start);
}

cases! { any_calls_are_undone:
    on_tmpfs(Disks::Tmpfs, 0..24);
    on_tmpfs_with_the_store_apart(Disks::TmpfsApart, 24..48);
    on_ext4(Disks::Ext4, 48..72);
    on_ext4_with_the_store_apart(Disks::Ext4Apart, 72..96);
}

fn kills_lose_nothing(disks: Disks, default: Range<u64>) {
    const ROUNDS: u64 = 8;
    let site = Site::on(disks, "");
    for seed in seeds(default).step_by(ROUNDS as usize) {
        let (calls, dice) = (prepare(&site, seed..seed + ROUNDS), &mut Dice::new(seed));
        let start = site.snapshot();
        let player = play(&site, &[calls.clone(), vec![PAUSE.into()]].concat());
        let lines = calls.len() / 4 + dice.below(calls.len() / 2);
        wait_until("the calls to be played", || player.printed().lines().count() >= lines);
        site.kill_supervisor();
        player.finish().mentions("vaultsudo undo");
        assert_ne!(site.snapshot(), start);

        // The later kills go by the clock, and on a busy machine they can all come too late.
        let kill = format!("inject=unlinkat:signal=KILL:when={}", 1 + dice.below(5));
        let traced = ["strace", "-fo/dev/null", "-e", &kill, "vaultsudo", "undo", "--yes"];
        assert_eq!(site.command(&traced).cwd(&site.workspace).start().status().code(), None);
        for _ in 0..3 {
            let begun = site.journals_size();
            let mut undo = site.vaultsudo("undo --yes");
            while site.journals_size() == begun && undo.is_running() {
                std::thread::sleep(Duration::from_micros(200));
            }
            std::thread::sleep(Duration::from_micros(dice.below(8000) as u64));
            if undo.is_running() {
                undo.signal(Signal::KILL);
            }
            undo.status();
        }
        site.undo("");
        site.is_as(&start);
    }
}

cases! { kills_lose_nothing:
    killed_on_tmpfs(Disks::Tmpfs, 100..132);
    killed_on_ext4(Disks::Ext4, 132..148);
    killed_with_the_store_apart(Disks::Ext4Apart, 148..172);
}

impl Site {
    /// It changes when an undo begins to write.
    fn journals_size(&self) -> u64 {
        let records = std::fs::read_dir(self.store()).unwrap();
        records.map(|it| it.unwrap().path().join("journal").metadata().unwrap().len()).sum()
    }
}
