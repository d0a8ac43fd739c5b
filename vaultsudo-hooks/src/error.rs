use std::io;
use std::path::PathBuf;

/// The verifier gives its reason at the end of its trace, before its statistics.
const VERDICT_LINES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load the eBPF network hooks: {cause}. They need Linux 6.1 or later with \
         CONFIG_CGROUP_BPF, and root with CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON. In a container, \
         grant those and allow the bpf system call."
    )]
    Load { cause: String },
    #[error(
        "cannot attach the eBPF network hooks to {}: {cause}. It must be a cgroup v2 folder, and \
         no cgroup above it may hold an exclusive eBPF program (see `bpftool cgroup tree`).",
        cgroup.display()
    )]
    Attach { cgroup: PathBuf, cause: io::Error },
    /// Why the LSM wall is off.
    #[error("{0}")]
    Lsm(String),
}

impl Error {
    pub(crate) fn load(error: impl std::error::Error) -> Self {
        Self::Load { cause: Self::explain(error) }
    }

    pub(crate) fn lsm(error: impl std::error::Error) -> Self {
        Self::Lsm(format!(
            "the programs do not load: {}. They need CONFIG_BPF_LSM and CONFIG_SECURITY_PATH",
            Self::explain(error)
        ))
    }

    /// aya puts the errno at the end of a chain of sources, and the verifier's whole trace in one.
    fn explain(error: impl std::error::Error) -> String {
        let mut cause = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()) {
            let text = source.to_string();
            if !cause.contains(&text) {
                cause = format!("{cause}: {text}");
            }
        }
        let mut lines: Vec<_> = cause.lines().filter(|line| !line.is_empty()).collect();
        if lines.len() > VERDICT_LINES + 2 {
            lines.splice(1..lines.len() - VERDICT_LINES, ["..."]);
        }
        lines.join(" ")
    }
}
