use vaultsudo_policy::load;

use crate::source;

#[test]
fn a_demand_that_makes_no_sense_is_refused() {
    let rule = |keys: &str| format!("[[rule]]\nname = 'r'\nwrite = ['/a']\n{keys}\n");
    load(&[source(rule("verdict = 'ask'\napprovers = ['a', 'b']\nquorum = 2"))]).unwrap();
    for (keys, why) in [
        ("verdict = 'allow'\nhardware = true", "need verdict = \"ask\""),
        ("verdict = 'ask'\nguard = 'name'\nquorum = 1", "cannot go with a demand"),
        ("verdict = 'ask'\napprovers = ['a', 'a']\nquorum = 2", "more than the number"),
        ("verdict = 'ask'\napprovers = []", "1 to 16 names"),
        ("verdict = 'ask'\napprovers = ['Kim']", "small letters"),
        ("verdict = 'ask'\nquorum = 0", "from 1 to 16"),
        ("verdict = 'ask'\nhardware = 'true'", "no quotes"),
    ] {
        let error = load(&[source(rule(keys))]).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
