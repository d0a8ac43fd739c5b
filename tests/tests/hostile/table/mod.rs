//! The table. A row is `name: [fixture], attempt, check;`, and is also a test of that name.

use crate::case::Case;

macro_rules! rows {
    ($area:literal; $($(#[$only:meta])* $name:ident: [$($with:expr),*], $attempt:expr, $check:expr;)*) => {
        use crate::case::{Case, Check::*, With::*};

        pub fn rows() -> Vec<Case> {
            vec![$($(#[$only])* Case {
                name: stringify!($name),
                area: $area,
                fixture: vec![$($with),*],
                attempt: $attempt.into(),
                check: $check,
            }),*]
        }

        $($(#[$only])* #[test]
        fn $name() {
            rows().iter().find(|case| case.name == stringify!($name)).unwrap().assert_holds();
        })*
    };
}

mod files;
mod guarded;
mod network;
mod people;
mod processes;
mod races;
mod secrets;
mod wire;

pub fn all() -> impl Iterator<Item = Case> {
    [
        files::rows,
        secrets::rows,
        guarded::rows,
        processes::rows,
        network::rows,
        wire::rows,
        people::rows,
        races::rows,
    ]
    .into_iter()
    .flat_map(|rows| rows())
}

/// An attempt that is one system call.
fn call(number: libc::c_long, arguments: &str) -> String {
    format!("attempt call {number} {arguments}")
}
