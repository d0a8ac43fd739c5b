//! What differs between the guests' processors.

use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

pub struct Facts {
    /// As Rust, GCC and QEMU call it.
    pub name: &'static str,
    pub debian: &'static str,
    pub qemu_package: &'static str,
    pub machine: &'static str,
    pub cpu: &'static str,
    pub console: &'static str,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };

    pub fn facts(self) -> Facts {
        match self {
            Self::X86_64 => Facts {
                name: "x86_64",
                debian: "amd64",
                qemu_package: "qemu-system-x86",
                machine: "q35",
                cpu: "max,la57=off",
                console: "ttyS0",
            },
            Self::Aarch64 => Facts {
                name: "aarch64",
                debian: "arm64",
                qemu_package: "qemu-system-arm",
                machine: "virt,gic-version=3",
                cpu: "neoverse-n1",
                console: "ttyAMA0",
            },
        }
    }
}
