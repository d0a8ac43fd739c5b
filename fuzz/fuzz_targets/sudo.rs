//! Each line is the arguments of `sudo`, and also those of each credential tool.
#![no_main]

use vaultsudo_cli::run::elevate::sudo;
use vaultsudo_common::Bytes;
use vaultsudo_common::elevation::TOOLS;
use vaultsudo_policy::elevation::tool;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for line in data.split(|&byte| byte == b'\n') {
        let words: Vec<Bytes> = line.split(|&byte| byte == b' ').map(Bytes::from).collect();
        if let Ok(Some(line)) = sudo::parse(words.clone(), &[]) {
            assert!(!line.argv.is_empty() && words.ends_with(&line.argv));
        }
        for name in TOOLS {
            let argv = [&[name.into()], &words[..]].concat();
            let used = tool(&argv[0]).unwrap().1.read(&argv);
            let _ = (used.needs_credential(), used.only_reads(), used.exposure(&words));
            let _ = (used.root_flag(), used.mounts(), used.configuration());
        }
    }
});
