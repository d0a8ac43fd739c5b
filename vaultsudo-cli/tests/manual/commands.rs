//! Each command of ours in the manual parses.

use clap::Command;
use clap::error::{ContextKind, ErrorKind};
use vaultsudo_cli::commands::command_lines;
use vaultsudo_tests::manual::{Page, pages};

/// Blocks in which a line can be a command.
const LANGUAGES: [&str; 6] = ["", "sh", "console", "text", "yaml", "dockerfile"];
const BEFORE_A_COMMAND: [&str; 6] = ["$", "sudo", "exec", "-", "run:", "until"];
/// What is tried in place of `N` or `"$NONCE"`, where an option takes only values of one kind.
const SAMPLES: [&str; 5] = [
    "1",
    "1h",
    "shop",
    "GET https://shop.example/",
    "5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c5f1c",
];

#[test]
fn every_command_parses_with_the_real_command_line() {
    let wrong = [
        "```sh\nvaultsudo approve\n```",
        "```sh\ncd shop && vaultsudo-run --timeout soon claude # or later\n```",
        "```sh\nsudo A=1 vaultsudod \\\n  --rot /srv\n```",
        "```sh\necho \"$(vaultsudo web tokens)\"\n```",
        "```\n$ echo | vaultsudo check --dry\n```",
        "```\nvaultsudo undo [--to N]\n      [--yes | --no]\n```",
        "```\nvaultsudo undo --to N --no\n```",
        "See `vaultsudo\naudit logs`.",
    ];
    let programs = command_lines().map(|(command, _)| command);
    crate::check(&pages(), &wrong, |page| faults(&programs, page));
}

fn faults(programs: &[Command], page: &Page) -> Vec<String> {
    let mut faults = Vec::new();
    let spans = page.spans().into_iter().map(|(number, span)| (number, span, false));
    let lines = lines(page).into_iter().map(|(number, line)| (number, line, true));
    for (number, line, is_in_block) in spans.chain(lines) {
        let forms = forms(&line);
        // Prose names a command without its arguments, and a synopsis may need one of its options.
        let is_whole = is_in_block && forms.len() == 1;
        for words in forms.iter().flat_map(|form| commands(form)) {
            let program = programs.iter().find(|program| program.get_name() == words[0]);
            if let Some(Err(error)) = program.map(|program| parse(program, &words, is_whole)) {
                faults.push(format!("{}: {}: {error}", page.place(number), words.join(" ")));
            }
        }
    }
    faults
}

/// The blocks' lines. One goes on after a `\`, and a synopsis goes on with an indented `[`.
fn lines(page: &Page) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    for block in page.blocks.iter().filter(|block| LANGUAGES.contains(&&block.language[..])) {
        for (number, line) in (block.line..).zip(block.text.lines()) {
            let is_option = line.starts_with(' ') && line.trim_start().starts_with('[');
            match lines.last_mut() {
                Some((_, last)) if last.ends_with('\\') || is_option => {
                    *last = format!("{} {}", last.trim_end_matches('\\').trim_end(), line.trim());
                }
                _ => lines.push((number, line.into())),
            }
        }
    }
    lines
}

/// The line without its `[A | B]` groups, then with each choice in turn.
fn forms(line: &str) -> Vec<String> {
    let line = line.split(" # ").next().unwrap().replace("]...", "]");
    // Fixed text and groups take turns.
    let (mut parts, mut depth, mut quote) = (vec![String::new()], 0, None);
    for c in line.chars() {
        let was_inside = depth > 0;
        match (c, quote) {
            ('\'' | '"', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('[', None) => depth += 1,
            (']', None) if depth > 0 => depth -= 1,
            _ => {}
        }
        match was_inside == (depth > 0) {
            true => parts.last_mut().unwrap().push(c),
            false => parts.push(String::new()),
        }
    }
    let fixed = |parts: &[String]| {
        parts.iter().step_by(2).map(|it| it.trim()).collect::<Vec<_>>().join(" ")
    };
    let mut all = vec![fixed(&parts)];
    for group in (1..parts.len()).step_by(2) {
        let (before, after) = (fixed(&parts[..group]), fixed(&parts[group + 1..]));
        for choice in parts[group].split(" | ").flat_map(forms) {
            all.push(format!("{before} {choice} {after}"));
        }
    }
    all
}

/// The simple commands in a line of shell, or in the columns of a program's output.
fn commands(line: &str) -> Vec<Vec<String>> {
    let substituted = line.split("$(").skip(1).filter_map(|rest| rest.split(')').next());
    let mut commands: Vec<Vec<String>> = Vec::new();
    for piece in line.split("   ").chain(substituted).flat_map(|piece| piece.split("; ")) {
        // Output has apostrophes that close nothing.
        let plain = || piece.split_whitespace().map(String::from).collect();
        let words = shlex::split(piece).unwrap_or_else(plain);
        for mut part in words.split(|word| ["|", "||", "&&", "&"].contains(&&word[..])) {
            while let [first, rest @ ..] = part
                && (BEFORE_A_COMMAND.contains(&&first[..]) || first.contains('='))
            {
                part = rest;
            }
            let is_redirection = |word: &str| word.trim_start_matches('2').starts_with(['<', '>']);
            commands.push(part.iter().take_while(|word| !is_redirection(word)).cloned().collect());
        }
    }
    commands.retain(|words| !words.is_empty());
    commands
}

fn parse(program: &Command, words: &[String], is_whole: bool) -> Result<(), String> {
    let Err(error) = program.clone().try_get_matches_from(words) else { return Ok(()) };
    let value = error.get(ContextKind::InvalidValue).map(ToString::to_string).unwrap_or_default();
    let is_placeholder = value.starts_with(|c: char| c == '$' || c.is_ascii_uppercase());
    let with = |sample: &str| {
        let at = words.iter().position(|word| *word == value);
        at.is_some_and(|at| {
            let words = [&words[..at], &[sample.into()], &words[at + 1..]].concat();
            sample != value && parse(program, &words, is_whole).is_ok()
        })
    };
    let passes = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => true,
        ErrorKind::MissingRequiredArgument
        | ErrorKind::MissingSubcommand
        | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => !is_whole,
        ErrorKind::InvalidValue if value.is_empty() => !is_whole,
        ErrorKind::ValueValidation => is_placeholder && SAMPLES.into_iter().any(with),
        _ => false,
    };
    if passes { Ok(()) } else { Err(error.to_string().lines().next().unwrap().into()) }
}
