//! The `cargo install` line, which takes too long to run.

use std::fs;

use vaultsudo_common::layout::PROGRAMS;
use vaultsudo_tests::manual::{checkout, example};

#[test]
fn cargo_install_names_the_package_of_every_program() {
    let line = example("install", "cargo install");
    let packages = line.split_whitespace().filter(|word| word.starts_with("vaultsudo-"));
    let packages: Vec<_> = packages.map(|name| checkout().join(name)).collect();
    assert!(packages.iter().all(|package| package.join("Cargo.toml").exists()), "{packages:?}");
    for program in PROGRAMS {
        let is_built = packages.iter().any(|package| {
            let manifest = fs::read_to_string(package.join("Cargo.toml")).unwrap();
            manifest.contains(&format!("name = \"{program}\""))
                || package.join(format!("src/bin/{program}.rs")).exists()
        });
        assert!(is_built, "it leaves out {program}");
    }
}
