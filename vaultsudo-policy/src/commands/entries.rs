//! The `run` entries for one program. A long list is indexed, so that few are tried.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use smallvec::SmallVec;
use vaultsudo_common::glob::Text;
use vaultsudo_common::{Bytes, Verdict};

use super::reading::Reading;
use super::words::Words;
use crate::ruling::Rank;

/// Up to this many are tried in turn.
const FEW: usize = 8;

#[derive(Default)]
pub(super) struct Entries {
    /// Strictest first.
    list: SmallVec<[(Rank, Verdict, Arc<Words>); 1]>,
    /// Made when the program first runs, since it takes the tool's grammar.
    index: OnceLock<Box<Index>>,
}

/// Each entry is filed under the rarest of its [`Words::needs`], or else under the empty text.
struct Index {
    /// Places in the list, in order.
    buckets: HashMap<Text, Vec<usize>>,
    /// The lengths of the keys, in order.
    lengths: Vec<usize>,
}

impl Entries {
    /// Rules must come in order of rank.
    pub fn push(&mut self, rank: Rank, verdict: Verdict, words: Arc<Words>) {
        self.list.push((rank, verdict, words));
    }

    pub fn can_stop(&self) -> bool {
        self.list.first().is_some_and(|&(_, verdict, _)| verdict != Verdict::Allow)
    }

    /// The strictest rule with an entry that fits.
    pub fn find(&self, argv: &[Bytes], readings: &[Reading]) -> Option<Rank> {
        let fits = |&at: &usize| {
            let (_, verdict, words) = &self.list[at];
            words.fit(argv, readings, *verdict == Verdict::Allow)
        };
        // An unclear command line is matched as typed, which the index knows nothing of.
        let first = if self.list.len() <= FEW || readings.iter().any(|it| it.unclear) {
            (0..self.list.len()).find(fits)
        } else {
            let index = self.index.get_or_init(|| Box::new(Index::of(self)));
            let buckets = index.buckets_for(argv, readings);
            buckets.into_iter().filter_map(|bucket| bucket.iter().copied().find(fits)).min()
        };
        first.map(|at| self.list[at].0)
    }
}

impl Index {
    fn of(entries: &Entries) -> Self {
        let needs: Vec<_> = entries.list.iter().map(|(.., words)| words.needs()).collect();
        let mut counts: HashMap<&Text, usize> = HashMap::default();
        needs.iter().flatten().for_each(|need| *counts.entry(need).or_default() += 1);
        let mut buckets: HashMap<Text, Vec<usize>> = HashMap::default();
        for (at, needs) in needs.iter().enumerate() {
            let rarest = needs.iter().filter(|it| !it.is_empty()).min_by_key(|it| counts[it]);
            buckets.entry(rarest.cloned().unwrap_or_default()).or_default().push(at);
        }
        let mut lengths: Vec<_> = buckets.keys().map(Text::len).collect();
        lengths.sort_unstable();
        lengths.dedup();
        Self { buckets, lengths }
    }

    /// Those whose key begins some part of the command line, each once.
    fn buckets_for(&self, argv: &[Bytes], readings: &[Reading]) -> SmallVec<[&[usize]; 8]> {
        let mut found: SmallVec<[&[usize]; 8]> = SmallVec::new();
        let mut look_up = |text: &[u8]| {
            let starts = self.lengths.iter().map_while(|&length| text.get(..length));
            found.extend(starts.filter_map(|start| self.buckets.get(start)).map(Vec::as_slice));
        };
        look_up(b"");
        argv.iter().skip(1).for_each(|argument| look_up(&argument.0));
        for Reading { verb, operands, flags, .. } in readings {
            verb.iter().chain(operands).for_each(|word| look_up(word.as_bytes()));
            for flag in flags {
                look_up(flag.name.as_bytes());
                if let Some(value) = &flag.value {
                    look_up(value.as_bytes());
                    look_up(format!("{}={value}", flag.name).as_bytes());
                }
            }
        }
        found.sort_unstable_by_key(|bucket| bucket[0]);
        found.dedup_by_key(|bucket| bucket[0]);
        found
    }
}
