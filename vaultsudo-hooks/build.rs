//! Builds vaultsudo-ebpf for the BPF target, to be embedded in this crate.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let shared = ["../vaultsudo-common/src/kernel.rs", "../vaultsudo-common/src/kernel/lsm.rs"];
    for input in ["src", "Cargo.toml", "Cargo.lock"].iter().chain(&shared) {
        println!("cargo::rerun-if-changed=../vaultsudo-ebpf/{input}");
    }
    match check_tools().and_then(|()| build()) {
        Ok(objects) => {
            println!("cargo::rustc-env=VAULTSUDO_EBPF={}", objects.display());
            ExitCode::SUCCESS
        }
        Err(cause) => {
            eprintln!("cannot build the eBPF programs: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn check_tools() -> Result<(), String> {
    let missing = |tool| format!("{tool} is missing. `cargo xtask build` installs it.");
    output(Command::new("bpf-linker").arg("--version")).ok_or_else(|| missing("bpf-linker"))?;
    output(Command::new(variable("RUSTC")).args(["--print", "sysroot"]))
        .filter(|sysroot| Path::new(sysroot.trim()).join("lib/rustlib/src/rust/library").is_dir())
        .map(drop)
        .ok_or_else(|| missing("rust-src"))
}

fn build() -> Result<PathBuf, String> {
    // `cargo xtask` names one folder for all profiles, since `core` is slow to build.
    let folder = PathBuf::from(env::var("VAULTSUDO_EBPF_TARGET").unwrap_or(variable("OUT_DIR")));
    let target = match variable("CARGO_CFG_TARGET_ENDIAN").as_str() {
        "big" => "bpfeb-unknown-none",
        _ => "bpfel-unknown-none",
    };
    let status = Command::new(variable("CARGO"))
        .current_dir("../vaultsudo-ebpf")
        .args(["build", "--release", "--locked", "-Zbuild-std=core", "--target", target])
        .arg("--target-dir")
        .arg(&folder)
        // Lets the stable toolchain build `core`, which is not shipped for this target.
        .env("RUSTC_BOOTSTRAP", "1")
        // The host's flags, and clippy if it is running, are not meant for this build.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Clink-arg=--btf")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .map_err(|error| format!("cargo did not start: {error}"))?;
    if !status.success() {
        return Err("see the compiler's messages above".into());
    }
    Ok(folder.join(target).join("release"))
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name} for a build script"))
}
