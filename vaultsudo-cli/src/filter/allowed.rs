//! The sequences that may reach the person's terminal: those that draw, and those whose reply the
//! session cannot choose and that reveals nothing but the terminal's looks.

/// `sequence` is what stood between the ESC and any string terminator.
pub fn sequence(sequence: &str) -> bool {
    let Some((introducer, body)) = sequence.split_at_checked(1) else { return false };
    match introducer {
        "[" => csi(body),
        "]" => osc(body),
        "P" => dcs(body),
        // APC, PM and SOS. kitty's graphics, the one use of them, can read and delete files.
        "_" | "^" | "X" => false,
        // A terminator that ends nothing.
        "\\" => false,
        // Out of UTF-8, the bytes of ordinary letters would be C1 controls.
        "%" => body == "G",
        // Protected text would outlast the clearing of the screen for the queue.
        "V" => false,
        // Keys would come with 8-bit controls, in which Ctrl-] is not looked for.
        " " => body != "G",
        _ => true,
    }
}

fn csi(body: &str) -> bool {
    match body.as_bytes() {
        // Of the window operations: size reports and the title stack. Not the title's report,
        // which would type the session's text into whatever reads the terminal next.
        [.., b't'] => {
            let mut parameters = body[..body.len() - 1].split(';');
            matches!(parameters.next(), Some("14" | "16" | "18" | "22" | "23"))
                && parameters.all(|parameter| matches!(parameter, "0" | "1" | "2"))
        }
        // Media copy pipes the screen to a print command.
        [.., b'i'] => false,
        // A checksum of one cell reads back what was on the screen before the session.
        [.., b'y'] => !body.contains('*'),
        // The queue could not undo these: other default colours (the Linux console's and DEC's),
        // output to the status line, and the VT52 and Tektronix modes, which read all else anew.
        [.., b']'] | [.., b',', b'|' | b'}'] | [.., b'$', b'}'] => false,
        [b'?', .., b'h' | b'l'] if has_mode(&body[1..], &[2, 38]) => false,
        // Ctrl-] would not be seen: Windows' key records, 8-bit keys, and a locked keyboard.
        [b'?', .., b'h'] => !has_mode(&body[1..], &[9001]),
        [.., b'"', b'p'] => false,
        [.., b'h'] => !has_mode(body, &[2]),
        _ => true,
    }
}

/// `list` ends in the sequence's final letter.
fn has_mode(list: &str, modes: &[u32]) -> bool {
    list[..list.len() - 1].split(';').flat_map(str::parse).any(|mode| modes.contains(&mode))
}

fn osc(body: &str) -> bool {
    let (code, text) = body.split_once(';').unwrap_or((body, ""));
    let first = text.split(';').next().unwrap_or_default();
    match code {
        // Titles. To some terminals a question mark asks for a report.
        "0" | "1" | "2" => text != "?",
        // Colours: set, query and reset.
        "4" | "5" | "10" | "11" | "12" | "17" | "19" | "104" | "105" | "110" | "111" | "112"
        | "117" | "119" => {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b";?#:/. ".contains(&byte))
        }
        // Hyperlinks.
        "8" => true,
        // Progress and notifications. ConEmu's other numbers here start programs.
        "9" => first == "4" || !first.starts_with(|c: char| c.is_ascii_digit()),
        "777" => first == "notify",
        // Prompt marks, and VS Code's.
        "133" => true,
        "633" => matches!(first, "A" | "B" | "C" | "D"),
        _ => false,
    }
}

/// Terminals have echoed an unknown query back as input, so only well-known forms pass.
fn dcs(body: &str) -> bool {
    match body.split_at_checked(2) {
        // The current rendition, margins, cursor shape and conformance level.
        Some(("$q", setting)) => matches!(setting, "m" | "r" | "s" | " q" | "\"p" | "\"q"),
        // Terminfo capabilities.
        Some(("+q", names)) => names.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b';'),
        // Synchronised updates.
        _ => matches!(body, "=1s" | "=2s"),
    }
}
