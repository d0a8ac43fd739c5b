//! Installs what is missing. With nothing missing it changes nothing and needs no network.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use crate::cargo::{cargo, target};
use crate::command::{Run, as_root, on_path};

const BUILDING: &[&str] = &["gcc", "libc6-dev", "libseccomp-dev", "libtss2-dev", "pkg-config"];
pub const TESTING: &[&str] = &[
    "bubblewrap",
    "busybox-static",
    "ccache",
    "chromium",
    "curl",
    "default-jre-headless",
    "dpkg-dev",
    "e2fsprogs",
    "gdb",
    "gh",
    "git",
    "gnupg",
    "golang-go",
    "iproute2",
    "make",
    "mariadb-client-core",
    "mariadb-server-core",
    "minisign",
    "mmdebstrap",
    "mount",
    "nodejs",
    "npm",
    "openssh-client",
    "openssl",
    "poppler-utils",
    "python3",
    "python3-cryptography",
    "python3-psycopg",
    "python3-setuptools",
    "python3-venv",
    "python3-wheel",
    "qpdf",
    "ripgrep",
    "rsync",
    "strace",
    "swtpm",
    "systemd-container",
    "tmux",
    "tpm2-tools",
    "tzdata",
];
pub const BENCHMARKING: &[&str] = &[
    "bubblewrap",
    "chromium",
    "curl",
    "git",
    "iproute2",
    "mariadb-client-core",
    "mariadb-server-core",
    "nodejs",
    "npm",
    "openssh-client",
    "openssl",
    "python3",
    "socat",
];

const BPF_LINKER: &str = "0.13.0";

pub fn for_building() -> Result<()> {
    packages(BUILDING)?;
    let rust = Toolchain::current()?;
    rust.add_source()?;
    rust.add_bpf_linker()
}

pub fn packages(wanted: &[&str]) -> Result<()> {
    if on_path("dpkg-query").is_none() {
        eprintln!("xtask: no apt here, so this assumes the equivalents of: {}", wanted.join(" "));
        return Ok(());
    }
    let format = "--showformat=${db:Status-Status},${Package},${Provides}\n";
    let known = Command::new("dpkg-query").args(["--show", format]).read()?;
    let missing = missing(wanted, &known);
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("xtask: installing {}", missing.join(" "));
    update();
    apt(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())
}

/// One unreachable source fails the update, though the packages may well come from another.
pub fn update() {
    if let Err(error) = apt(&["update"]) {
        eprintln!("xtask: {error:#}");
    }
}

/// Each line of `known` is a state, then the names that one package goes by.
fn missing<'a>(wanted: &[&'a str], known: &str) -> Vec<&'a str> {
    let installed = known.lines().filter_map(|line| line.strip_prefix("installed,"));
    let names = installed.flat_map(|names| names.split(','));
    let present: Vec<_> = names.filter_map(|name| name.split_whitespace().next()).collect();
    wanted.iter().copied().filter(|name| !present.contains(name)).collect()
}

fn apt(arguments: &[&str]) -> Result<()> {
    as_root()?
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-q", "-o", "DPkg::Lock::Timeout=300"])
        .args(arguments)
        // Standard input and output belong to the command of `cargo xtask run`.
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .run()
}

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).read()?.into())
}

struct Toolchain {
    sysroot: PathBuf,
    release: String,
    /// The major version. bpf-linker must use the same, since it reads the compiler's bitcode.
    llvm: String,
}

impl Toolchain {
    fn current() -> Result<Self> {
        let about = Command::new("rustc").arg("-vV").read()?;
        let field = |name: &str| {
            let value = about.lines().find_map(|line| line.strip_prefix(name));
            value.with_context(|| format!("`rustc -vV` has no line `{name}`"))
        };
        let llvm = field("LLVM version: ")?.chars().take_while(char::is_ascii_digit).collect();
        Ok(Self { sysroot: sysroot()?, release: field("release: ")?.into(), llvm })
    }

    /// The eBPF target has no prebuilt `core`, so it is compiled from source.
    fn add_source(&self) -> Result<()> {
        const SOURCE: &str = "lib/rustlib/src/rust";
        let source = self.sysroot.join(SOURCE);
        if source.join("library/core").exists() {
            return Ok(());
        }
        eprintln!("xtask: installing rust-src");
        let Err(error) = Command::new("rustup").args(["component", "add", "rust-src"]).read()
        else {
            return Ok(());
        };
        if on_path("micromamba").is_none() {
            bail!(
                "cannot install rust-src: {error:#}\nPut the source of Rust {} at {}.",
                self.release,
                source.display()
            );
        }
        // Staged in the sysroot, so that one rename puts all of it in place.
        let staging = tempfile::tempdir_in(&self.sysroot)
            .with_context(|| format!("cannot add rust-src to {}", self.sysroot.display()))?;
        let prefix = staging.path().join("conda");
        Command::new("micromamba")
            .args(["create", "--yes", "--no-deps", "--always-copy", "--override-channels"])
            .args(["--channel", "conda-forge", &format!("rust-src={}", self.release), "--prefix"])
            .arg(&prefix)
            .read()?;
        fs::create_dir_all(self.sysroot.join("lib/rustlib/src"))?;
        fs::rename(prefix.join(SOURCE), &source)
            .with_context(|| format!("cannot put rust-src at {}", source.display()))
    }

    fn add_bpf_linker(&self) -> Result<()> {
        // Running it also finds one whose LLVM went away with an older toolchain.
        if Command::new("bpf-linker").arg("--version").read().is_ok() {
            return Ok(());
        }
        eprintln!("xtask: building bpf-linker, which takes a minute or two");
        self.build_bpf_linker().with_context(|| {
            format!(
                "cannot build bpf-linker with LLVM {0}. Put a release from \
                 https://github.com/aya-rs/bpf-linker/releases on PATH, or use Rust from rustup, \
                 or add https://apt.llvm.org to apt's sources for llvm-{0}-dev. The cause",
                self.llvm
            )
        })
    }

    fn build_bpf_linker(&self) -> Result<()> {
        let llvm = format!("llvm-{}", self.llvm);
        let mut install = cargo();
        install.args(["install", "bpf-linker", "--version", BPF_LINKER, "--locked", "--force"]);
        install.args(["--no-default-features", "--features", &llvm]);

        // rustup's toolchains bring the right LLVM, which many distributions do not have.
        let libraries = self.sysroot.join("lib");
        // The prefix ends up in the linker's library path, so it must not be in /tmp.
        let prefix = tempfile::tempdir_in(target()?)?;
        if let Some(library) = shared_llvm(&libraries) {
            fs::create_dir(prefix.path().join("lib"))?;
            symlink(library, prefix.path().join("lib/libLLVM.so"))?;
            install.env("LLVM_PREFIX", prefix.path());
            let rpath = format!("-Clink-arg=-Wl,-rpath,{}", libraries.display());
            install.env("CARGO_ENCODED_RUSTFLAGS", rpath);
        } else {
            packages(&[&format!("{llvm}-dev")])?;
            install.env("LLVM_PREFIX", format!("/usr/lib/{llvm}"));
        }
        install.run()
    }
}

fn shared_llvm(folder: &Path) -> Option<PathBuf> {
    let mut files = fs::read_dir(folder).ok()?.flatten();
    Some(files.find(|file| file.file_name().to_string_lossy().starts_with("libLLVM.so."))?.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_present_if_installed_or_provided() {
        let known = "installed,git,\nconfig-files,tmux,\ninstalled,pkgconf,a, pkg-config (= 1.8)";
        assert_eq!(missing(&["git", "tmux", "pkg-config", "gcc"], known), ["tmux", "gcc"]);
    }
}
