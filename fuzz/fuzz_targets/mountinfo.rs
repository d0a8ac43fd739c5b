//! A mount point is found again on its own mount.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for mount in vaultsudo_common::mounts::parse(data) {
        assert_eq!(mount.translate(&mount.point, &mount).as_ref(), Some(&mount.point));
    }
});
