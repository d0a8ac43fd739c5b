use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const PASS: &[&str] = &[
    "plain\r\n\ttext\x07",
    "é ” ✳ ❝ Ü \u{a0}£ 日本語 🦀",
    "\x1b[1;38:2::255:0:0m\x1b[?1049h\x1b[6n\x1b[>1u\x1b[2 q\x1b[?2026$p",
    "\x1b7\x1b(0\x1bM\x1b%G",
    "\x1b[18t\x1b[22;0;0t",
    "\x1b]0;✳ a title\x07",
    "\x1bka title\x1b\\",
    "\x1b]8;id=1;https://example.com/\x1b\\link\x1b]8;;\x1b\\",
    "\x1b]11;?\x07\x1b]4;1;rgb:ff/00/00\x1b\\\x1b]104\x07",
    "\x1b]133;A\x07\x1b]633;D;0\x07",
    "\x1b]9;4;1;50\x07\x1b]9;done\x07",
    "\x1bP+q544e\x1b\\\x1bP$q q\x1b\\",
];

const DROP: &[&[u8]] = &[
    b"\x1b]52;c;?\x07",
    b"\x1b]52;c;aGk=\x1b\\",
    b"\x1b]052;c;?\x07",
    b"\x9d52;c;?\x9c",
    b"\xc2\x9d52;c;?\xc2\x9c",
    b"\x1b]5522;type=read\x1b\\",
    b"\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\",
    b"\x1bP\x1b]52;c;?\x07\x1b\\",
    b"\x1bP@kitty-cmd{\"cmd\":\"ls\"}\x1b\\",
    b"\x90@kitty-cmd{}\x9c",
    b"\x1bP1000p\x1b\\",
    b"\x1bP$qecho\x1b\\",
    b"\x1b]1337;File=name=eA==:aGk=\x07",
    b"\x1b]9;7;calc\x07",
    b"\x1b]2;?\x07",
    b"\x1b_Gt=f;L2V0Yw==\x1b\\",
    b"\x1b^private\x1b\\",
    b"\x1bXstring\x1b\\",
    b"\x1b[21t",
    b"\x1b[020t",
    b"\x1b[22;21t",
    b"\x9b21t",
    b"\xc2\x9b21t",
    b"\x1b[5i",
    b"\x1b[1;1;1;1;1;1*y",
    b"\x1b%@",
    b"\x05",
    b"\x1bV",
    b"\x1b G",
    b"\x1b[64\"p",
    b"\x1b[4;2h",
    b"\x1b[?9001h",
    b"\x1b[?25;02l",
    b"\x1b[?38h",
    b"\x1b[8]",
    b"\x1b[1;0;0,|",
    b"\x1b[1$}",
];

fn filter<'a>(reads: impl IntoIterator<Item = &'a [u8]>) -> String {
    let (mut filter, mut out) = (Filter::default(), Vec::new());
    reads.into_iter().for_each(|read| filter.feed(read, &mut out));
    String::from_utf8(out).expect("the output is UTF-8")
}

fn assert_at_every_split(input: &[u8], expected: &str) {
    for at in 0..=input.len() {
        assert_eq!(filter([&input[..at], &input[at..]]), expected, "{}", input.escape_ascii());
    }
}

#[test]
fn text_and_listed_sequences_pass_unchanged() {
    PASS.iter().for_each(|text| assert_at_every_split(text.as_bytes(), text));
}

#[test]
fn other_sequences_vanish_and_the_text_around_them_stays() {
    DROP.iter().for_each(|bad| assert_at_every_split(&[b"a", *bad, b"z"].concat(), "az"));
}

#[test]
fn c1_forms_of_listed_sequences_become_seven_bit() {
    assert_at_every_split(b"\x9d0;t\x9c\xc2\x9b1m", "\x1b]0;t\x1b\\\x1b[1m");
}

#[test]
fn a_control_cannot_disguise_a_sequence() {
    assert_at_every_split(b"\x1b\r]52;c;?\x07\x1b[2\n1t", "\r\n");
}

#[test]
fn dropping_a_sequence_does_not_join_its_neighbours_into_one() {
    assert_at_every_split(b"\x1b\x1b[21t]52;c;?\x07", "]52;c;?\x07");
    assert_at_every_split(b"\xc2\x1b[21t\x9d52;c;?\x07", "\u{fffd}");
}

#[test]
fn an_unended_string_hides_only_its_line() {
    assert_at_every_split(b"a\x1b]0;b\r\nc", "a\r\nc");
}

#[test]
fn an_endless_sequence_takes_bounded_memory_and_is_dropped() {
    for start in ["\x1b]0;", "\x1b[", "\x1b "] {
        let (mut filter, mut out) = (Filter::default(), Vec::new());
        filter.feed(start.as_bytes(), &mut out);
        filter.feed(&[b' '; 10 * LONGEST], &mut out);
        assert!(filter.sequence.len() <= LONGEST + 4);
        filter.feed(b"m\x1b\\after", &mut out);
        assert_eq!(out, b"after");
    }
}

/// Whole and cut-off sequences of both kinds, mixed with the bytes that matter to a parser.
fn hostile_output() -> impl Strategy<Value = Vec<u8>> {
    let samples: Vec<_> = PASS.iter().map(|text| text.as_bytes()).chain(DROP.to_vec()).collect();
    let sample = || prop::sample::select(samples.clone());
    let piece = prop_oneof![
        sample().prop_map(<[u8]>::to_vec),
        (sample(), any::<prop::sample::Index>(), any::<bool>()).prop_map(|(bytes, at, front)| {
            let (head, tail) = bytes.split_at(at.index(bytes.len()));
            if front { head.to_vec() } else { tail.to_vec() }
        }),
        prop::sample::select(&b"\x1b\x07\x18\x00\x7f\n\\][P\xc2\xe2\x9c\x9d"[..])
            .prop_map(|byte| vec![byte]),
        any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

/// What an independent terminal parser makes of the output.
#[derive(Default)]
struct Witness {
    harm: Vec<String>,
    last_printed: Option<char>,
}

impl vte::Perform for Witness {
    fn print(&mut self, c: char) {
        self.last_printed = Some(c);
    }

    fn osc_dispatch(&mut self, parameters: &[&[u8]], _: bool) {
        let code = String::from_utf8_lossy(parameters[0]);
        if matches!(code.parse(), Ok(52 | 1337 | 5522) | Err::<u32, _>(_)) {
            self.harm.push(format!("OSC {code}"));
        }
    }

    fn hook(&mut self, _: &vte::Params, intermediates: &[u8], _: bool, action: char) {
        if !matches!((intermediates, action), (b"$" | b"+", 'q') | (b"=", 's')) {
            self.harm.push(format!("DCS {action}"));
        }
    }

    fn csi_dispatch(&mut self, parameters: &vte::Params, _: &[u8], _: bool, action: char) {
        if action == 't' && parameters.iter().any(|parameter| matches!(parameter, [20 | 21])) {
            self.harm.push("title report".into());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 3000,
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn the_size_of_the_reads_makes_no_difference(input in hostile_output(), size in 1..9usize) {
        prop_assert_eq!(filter(input.chunks(size)), filter([&input[..]]));
    }

    #[test]
    fn a_terminal_sees_nothing_harmful_and_is_left_ready_for_text(input in hostile_output()) {
        let output = filter([&input[..]]);
        prop_assert_eq!(output.find(|c: char| c.is_control() && !c.is_ascii()), None);
        prop_assert!(!["\x1b_", "\x1b^", "\x1bX"].iter().any(|start| output.contains(start)));
        let mut witness = Witness::default();
        vte::Parser::new().advance(&mut witness, format!("{output}☃").as_bytes());
        prop_assert_eq!(witness.harm, Vec::<String>::new());
        prop_assert_eq!(witness.last_printed, Some('☃'));
    }

    #[test]
    fn filtering_twice_changes_nothing(input in hostile_output()) {
        let once = filter([&input[..]]);
        prop_assert_eq!(filter([once.as_bytes()]), once);
    }

    #[test]
    fn any_text_is_unharmed(characters in any::<Vec<char>>(), size in 1..9usize) {
        let text: String = characters.into_iter().filter(|c| !c.is_control()).collect();
        prop_assert_eq!(filter(text.as_bytes().chunks(size)), text);
    }
}
