//! Examples from docs/, so that tests run what people copy.

use std::fs;

/// The first shell block of that page which has `part` in it.
#[track_caller]
pub fn example(page: &str, part: &str) -> String {
    let path = format!("{}/../docs/{page}.md", env!("CARGO_MANIFEST_DIR"));
    let text = fs::read_to_string(path).unwrap();
    let mut blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.contains(part)).expect("the page has such an example").into()
}
