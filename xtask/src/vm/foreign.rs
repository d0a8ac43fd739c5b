//! A guest with another processor than this machine's: a small Debian, and a build for it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::apt::Apt;
use super::arch::{Arch, Facts};
use super::store;
use crate::cargo::cargo;
use crate::setup;

/// What the programs link to, and what most tests of sessions run.
const PACKAGES: &[&str] = &[
    "base-files",
    "bash",
    "bubblewrap",
    "busybox-static",
    "coreutils",
    "curl",
    "dash",
    "diffutils",
    "findutils",
    "git",
    "grep",
    "iproute2",
    "kmod",
    "libc-bin",
    "libseccomp-dev",
    "libtss2-dev",
    "mount",
    "procps",
    "python3",
    "sed",
    "util-linux",
];

pub struct Foreign {
    facts: Facts,
    /// Holds `usr` and `etc`.
    pub system: PathBuf,
    target: PathBuf,
}

impl Foreign {
    pub fn fetch(arch: Arch) -> Result<Self> {
        let facts @ Facts { name, debian, .. } = arch.facts();
        let compiler = format!("gcc-{}-linux-gnu", name.replace('_', "-"));
        setup::packages(&[&compiler, &format!("libc6-dev-{debian}-cross")])?;
        let system = store::keep(&format!("debian-{debian}"), |scratch, tree| {
            for folder in ["bin", "sbin", "lib", "lib64"] {
                fs::create_dir_all(tree.join("usr").join(folder))?;
                symlink(Path::new("usr").join(folder), tree.join(folder))?;
            }
            Apt::new(scratch, debian)?.unpack_with_dependencies(PACKAGES, tree)?;
            // The packages' scripts would make these. The tests mount their own over them.
            for file in ["passwd", "group", "shadow", "hosts", "resolv.conf"] {
                fs::write(tree.join("etc").join(file), "")?;
            }
            Ok(())
        })?;
        Ok(Self { facts, system, target: store::folder()?.join(format!("target-{name}")) })
    }

    fn triple(&self) -> String {
        format!("{}-unknown-linux-gnu", self.facts.name)
    }

    pub fn programs(&self) -> PathBuf {
        self.target.join(self.triple()).join("debug")
    }

    /// `cargo build` of the programs. `std` comes from rust-src, which the eBPF build needs anyway.
    pub fn build(&self) -> Command {
        let gnu = format!("{}-linux-gnu", self.facts.name);
        let libraries = self.system.join("usr/lib").join(&gnu);
        let flags = [
            format!("-Clinker={gnu}-gcc"),
            // The cross compiler's libc first: the links to the guest's are absolute.
            format!("-Lnative=/usr/{gnu}/lib"),
            format!("-Lnative={}", libraries.display()),
            format!("-Clink-arg=-Wl,-rpath-link,{}", libraries.display()),
        ];
        let mut build = cargo();
        build.args(["build", "--bins", "-Zbuild-std", "--target", &self.triple()]);
        build.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", &self.target);
        build.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        build.env("TARGET_PKG_CONFIG_SYSROOT_DIR", &self.system);
        build.env("TARGET_PKG_CONFIG_LIBDIR", libraries.join("pkgconfig"));
        build
    }
}
