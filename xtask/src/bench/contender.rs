//! The sandboxes that are compared. Each may write in its workspace, and read the job's inputs.

pub const BARE: &str = "bare";
pub const VAULTSUDO: &str = "vaultsudo";
pub const TRAP_ONLY: &str = "trap-only";
pub const BUBBLEWRAP: &str = "bubblewrap";
pub const NONO: &str = "nono";

pub struct Contender {
    pub name: &'static str,
    /// The words before the command. `{work}`, `{data}` and `{home}` stand for those folders.
    words: &'static [&'static str],
}

const NONO_RUN: &str = "nono run --silent --allow {work} --read {data} --read /usr";
const SANDLOCK_RUN: &str = "sandlock run -r /usr -r /lib -r /lib64 -r /bin -r /etc -r {data} \
                            -w /dev/null -w {work} --cwd {work}";

pub const CONTENDERS: &[Contender] = &[
    Contender { name: BARE, words: &["env"] },
    Contender { name: VAULTSUDO, words: &["vaultsudo-run --"] },
    Contender { name: TRAP_ONLY, words: &[TRAP_ONLY] },
    Contender {
        name: BUBBLEWRAP,
        words: &["bwrap --ro-bind / / --bind {work} {work} --dev /dev --unshare-pid --proc /proc"],
    },
    Contender { name: "srt", words: &["srt -s {home}/srt.json --"] },
    Contender { name: "codex", words: &["codex sandbox -c sandbox_mode=\"workspace-write\" --"] },
    Contender { name: NONO, words: &[NONO_RUN, "--"] },
    Contender { name: "nono-asking", words: &[NONO_RUN, "--capability-elevation --"] },
    Contender { name: "sandlock", words: &[SANDLOCK_RUN, "--"] },
    Contender { name: "sandlock-carve-out", words: &[SANDLOCK_RUN, "--fs-deny {work}/guarded --"] },
];

/// Those that have a proxy, with the benchmark's host allowed. Bare and VaultSudo come first.
pub const ONLINE: &[Contender] = &[
    Contender { name: BARE, words: &["env"] },
    Contender { name: VAULTSUDO, words: &["vaultsudo-run --"] },
    Contender { name: "srt", words: &["srt -s {home}/srt-online.json --"] },
    Contender { name: NONO, words: &[NONO_RUN, "--allow-domain passed.test --"] },
];

pub const ROLLING_BACK: Contender = Contender {
    name: NONO,
    words: &[NONO_RUN, "--rollback --rollback-all --no-rollback-prompt --"],
};

pub fn bare() -> &'static Contender {
    named(BARE)
}

pub fn vaultsudo() -> &'static Contender {
    named(VAULTSUDO)
}

pub fn named(name: &str) -> &'static Contender {
    CONTENDERS.iter().find(|it| it.name == name).expect("it is listed")
}

impl Contender {
    pub fn is_peer(&self) -> bool {
        ![BARE, VAULTSUDO, TRAP_ONLY].contains(&self.name)
    }

    pub fn words(&self) -> impl Iterator<Item = &'static str> {
        self.words.iter().flat_map(|part| part.split_whitespace())
    }

    pub fn program(&self) -> &'static str {
        self.words().next().expect("a contender has a program")
    }
}
