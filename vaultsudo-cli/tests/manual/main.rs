//! The manual's examples, taken from its pages. These tests are here because they need the
//! programs' own command lines.

mod commands;
mod first_approval;
mod generated;
mod install;
mod links;
mod settings;

use std::path::Path;

use vaultsudo_tests::manual::Page;

/// `faults` finds none in `pages`, and one in each of `wrong`.
#[track_caller]
fn check(pages: &[Page], wrong: &[&str], mut faults: impl FnMut(&Page) -> Vec<String>) {
    for text in wrong {
        let found = faults(&Page::parse(Path::new("docs/wrong.md"), text));
        assert!(!found.is_empty(), "this would pass:\n{text}");
    }
    let found: Vec<_> = pages.iter().flat_map(faults).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
}
