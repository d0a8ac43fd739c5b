//! What a tool's name says. `words/names.txt` has the lists.

use vaultsudo_common::tool::{Category, Name, Verb};

use crate::fields::Leaf;
use crate::is_listed;
use crate::words::{has, split};

const OPERATIONS: usize = 8;
const OPERATION_BYTES: usize = 128;

pub struct Naming {
    pub words: Vec<String>,
    /// Those of its server's name.
    pub server: Vec<String>,
    pub operations: Vec<String>,
    pub verb: Verb,
    pub category: Category,
}

impl Naming {
    pub fn of(name: &Name, leaves: &[Leaf]) -> Self {
        let (words, server) = (split(name.leaf()), split(name.server()));
        let mut verb = match () {
            () if is_listed("harmless", name) || name.namespace() == "skill" => Verb::Read,
            // A letter that only looks like ours could hide any word.
            () if !name.leaf().is_ascii() => verb_of(&words).max(Verb::Unknown),
            () => verb_of(&words),
        };
        let names_operation = |leaf: &&Leaf| {
            leaf.is_text
                && leaf.is_top()
                && has("operation-keys", &leaf.key)
                && leaf.value.len() <= OPERATION_BYTES
        };
        let operations = leaves.iter().filter(names_operation).map(|leaf| leaf.value.to_string());
        let mut operations: Vec<_> = operations.collect();
        // An argument can only make it worse, since a tool may ignore one that the agent made up.
        for said in operations.iter().map(|operation| verb_of(&split(operation))) {
            verb = match said {
                Verb::Write | Verb::Destroy => verb.max(said),
                Verb::Execute if verb < Verb::Execute => Verb::Write,
                _ => verb,
            };
        }
        if operations.len() > OPERATIONS {
            verb = Verb::Destroy;
            operations.truncate(OPERATIONS);
        }
        let category = category_of(&words).or_else(|| category_of(&server));
        Self { verb, category: category.unwrap_or(Category::Other), words, server, operations }
    }

    pub fn mentions(&self, list: &str) -> bool {
        self.words.iter().any(|word| has(list, word))
    }
}

/// Each clause of `get_or_create` counts.
fn verb_of(words: &[String]) -> Verb {
    let mut clauses = words.split(|word| has("joins", word)).map(verb_of_clause);
    let first = clauses.next().unwrap_or(Verb::Unknown);
    // What follows may be only a noun, as in `get_name_and_address`.
    clauses.filter(|verb| *verb != Verb::Unknown).fold(first, Verb::max)
}

fn verb_of_clause(words: &[String]) -> Verb {
    let find = |list| words.iter().position(|word| has(list, word));
    let is_at = |word: Option<&String>, list| word.is_some_and(|word| has(list, word));
    let read = find("reads");
    // These are nouns after a word that reads, as in `get_commit`.
    let acts = |list| find(list).is_some_and(|at| read.is_none_or(|read| at < read));
    let is_generic = |word: &String| has("executes", word) || has("runnable", word);
    if find("destroys").is_some() || acts("may-destroy") {
        Verb::Destroy
    } else if find("writes").is_some() || acts("may-write") {
        Verb::Write
    } else if read.is_none() && !words.is_empty() && words.iter().all(is_generic) {
        if find("executes").is_some() { Verb::Execute } else { Verb::Unknown }
    } else if acts("runs") {
        Verb::Write
    } else if read.is_none() && !is_at(words.first(), "looks") && !is_at(words.last(), "reports") {
        Verb::Unknown
    } else if is_at(words.iter().rfind(|word| !has("contents", word)), "secrets") {
        Verb::Reveal
    } else {
        Verb::Read
    }
}

fn category_of(words: &[String]) -> Option<Category> {
    let is_named = |list| {
        let is_listed = |word: &String| has(list, word) || has(list, word.trim_end_matches('s'));
        words.iter().any(is_listed)
    };
    let named = Category::ALL.into_iter().filter(|it| it.1 != Category::Other);
    named.filter(|(list, _)| is_named(list)).map(|(_, category)| category).next()
}
