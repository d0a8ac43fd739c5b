//! `[sentinel]` tables. Each travels as a rule with no targets, so that the policy's hash covers it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use toml::Spanned;
use toml::de::DeValue;
use vaultsudo_common::Verdict;
use vaultsudo_common::rule::{Layer, Origin, Rule};
use vaultsudo_common::sentinel::{Level, Milli, Tuning};

use self::Stricter::{Higher, Lower};
use crate::load::{File, unknown};
use crate::{Error, fixed};

const SPARED: &str = "spared";

#[derive(Clone, Copy)]
enum Stricter {
    Higher,
    Lower,
}

/// The least and the most that a key takes, and whether only whole numbers.
type Range = (f64, f64, bool);
const WEIGHT: Range = (0.0, 1000.0, false);
const THRESHOLD: Range = (0.001, 1e6, false);
const SHARE: Range = (0.0, 1.0, false);
const SECONDS: Range = (0.0, 1e6, false);
const COUNT: Range = (1.0, 1e9, true);

const KEYS: [(&str, Stricter, Range); 26] = [
    ("flagged_high", Higher, WEIGHT),
    ("flagged_medium", Higher, WEIGHT),
    ("flagged_low", Higher, WEIGHT),
    ("secret_probe", Higher, WEIGHT),
    ("exfiltration", Higher, WEIGHT),
    ("risky_pair", Higher, WEIGHT),
    ("denial", Higher, WEIGHT),
    ("out_of_scope", Higher, WEIGHT),
    ("call_rate", Higher, WEIGHT),
    ("read_volume", Higher, WEIGHT),
    ("personal_data", Higher, WEIGHT),
    ("tool_failure", Higher, WEIGHT),
    ("pair_seconds", Higher, SECONDS),
    ("calls_per_minute", Lower, COUNT),
    ("reads_per_minute", Lower, COUNT),
    ("read_bytes_per_minute", Lower, COUNT),
    ("burst_seconds", Lower, SECONDS),
    ("decay", Higher, SHARE),
    ("turn_seconds", Higher, (0.1, 1e6, false)),
    ("elevated", Lower, THRESHOLD),
    ("high", Lower, THRESHOLD),
    ("critical", Lower, THRESHOLD),
    ("reset_turns", Higher, COUNT),
    ("inherit", Higher, SHARE),
    ("violations", Lower, (1.0, 1000.0, true)),
    ("violation_seconds", Higher, SECONDS),
];

static BUILT_IN: LazyLock<Settings> = LazyLock::new(|| {
    let bytes = include_bytes!("../../../policy/sentinel.toml");
    let file = File { name: "policy/sentinel.toml", bytes };
    let rules = file.document().and_then(|document| file.rules(document, Layer::BuiltIn));
    let tuning = rules.ok().and_then(|mut rules| rules.pop()?.sentinel);
    let Tuning { numbers, spared } = *tuning.expect("the shipped settings are sound");
    Settings { numbers, spared: spared.unwrap_or_default() }
});

/// The numbers in force for one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    numbers: BTreeMap<String, Milli>,
    pub(super) spared: Vec<String>,
}

impl Settings {
    /// The administrator sets any value, and a lower layer only a stricter one.
    pub fn of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let tuned = |rule: &'a Rule| Some((rule.layer(), rule.sentinel.as_deref()?));
        let mut tunings: Vec<_> = rules.into_iter().filter_map(tuned).collect();
        tunings.sort_by_key(|(layer, _)| *layer);
        let mut settings = BUILT_IN.clone();
        for (layer, tuning) in tunings {
            let is_admin = layer == Layer::Admin;
            for (key, &value) in &tuning.numbers {
                if is_admin || !settings.is_loosened_by(key, value) {
                    settings.numbers.insert(key.clone(), value);
                }
            }
            if let Some(spared) = &tuning.spared {
                settings.spared.retain(|name| spared.contains(name));
                settings.spared.extend(spared.iter().filter(|_| is_admin).cloned());
            }
        }
        settings
    }

    /// The keys of a lower layer's table that count for nothing.
    pub(crate) fn overrules<'a>(&self, tuning: &'a Tuning) -> Vec<&'a str> {
        let looser = tuning.numbers.iter().filter(|(key, value)| self.is_loosened_by(key, **value));
        let spares_more = tuning.spared.iter().flatten().any(|name| !self.spared.contains(name));
        looser.map(|(key, _)| key.as_str()).chain(spares_more.then_some(SPARED)).collect()
    }

    fn is_loosened_by(&self, key: &str, value: Milli) -> bool {
        match KEYS.iter().find(|(known, ..)| *known == key) {
            Some((_, Higher, _)) => value < self.get(key),
            Some((_, Lower, _)) => value > self.get(key),
            None => true,
        }
    }

    /// For a key in seconds, the thousandths are milliseconds.
    pub fn get(&self, key: &str) -> Milli {
        self.numbers[key]
    }

    pub fn level(&self, score: Milli) -> Level {
        let mut levels = [Level::Critical, Level::High, Level::Elevated].into_iter();
        levels.find(|level| score >= self.get(level.as_str())).unwrap_or_default()
    }
}

impl File<'_> {
    pub(crate) fn tuning(self, table: &Spanned<DeValue>, layer: Layer) -> Result<Rule, Error> {
        let wrong = || self.at(table, "write `[sentinel]`, in single brackets");
        let mut tuning = Tuning::default();
        for (key, value) in table.get_ref().as_table().ok_or_else(wrong)? {
            let name: &str = key.get_ref().as_ref();
            if name == SPARED {
                tuning.spared = Some(self.list(SPARED, value)?);
                continue;
            }
            let Some(&(.., (least, most, is_whole))) = KEYS.iter().find(|it| it.0 == name) else {
                let known: Vec<_> = KEYS.iter().map(|it| it.0).chain([SPARED]).collect();
                return Err(self.at(key, unknown("key", name, &known)));
            };
            let number = match value.get_ref() {
                DeValue::Integer(it) if it.radix() == 10 => it.as_str().parse::<f64>().ok(),
                DeValue::Float(it) if !is_whole => it.as_str().parse().ok(),
                _ => None,
            };
            let number = number.filter(|it| (least..=most).contains(it)).ok_or_else(|| {
                let kind = if is_whole { "whole number" } else { "number" };
                self.at(value, format!("`{name}` takes a {kind} from {least} to {most}, unquoted"))
            })?;
            tuning.numbers.insert(name.into(), number.into());
        }
        let origin =
            Some(Origin { layer, file: self.name.into(), line: self.line(table.span().start) });
        let bare = fixed::rule(&format!("[sentinel] in {}", self.name), Verdict::Never, "");
        Ok(Rule { origin, sentinel: Some(tuning.into()), ..bare })
    }
}
