//! Each line is a command. One that a rule stops is of a program that the supervisor watches.
#![no_main]

use std::sync::LazyLock;

use vaultsudo_common::action::Target;
use vaultsudo_common::{Action, Bytes, Verdict};
use vaultsudo_policy::{Policy, carries_out, load};

static POLICY: LazyLock<Policy> = LazyLock::new(|| vaultsudo_fuzz::compile(&load(&[]).unwrap()));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for line in data.split(|&byte| byte == b'\n') {
        let argv: Vec<Bytes> = line.split(|&byte| byte == b' ').map(Bytes::from).collect();
        let name = argv[0].0.rsplit(|&byte| byte == b'/').next().unwrap().to_vec();
        let program = Target { path: argv[0].clone(), folder: None, object: None };
        let action = Action::Run {
            program,
            names: vec![argv[0].clone()],
            argv,
            cwd: "/".into(),
            rider: None,
        };
        assert!(POLICY.judge(&action).verdict == Verdict::Allow || POLICY.watches_program(&name));
        assert!(carries_out(&action, &action));
    }
});
