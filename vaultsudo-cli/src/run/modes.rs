//! Follows the modes that the session sets on the person's terminal, to undo them for a screen of
//! our own and to set them again afterwards.

/// DEC modes that are off on a fresh terminal and bear on drawing or on input: cursor keys, origin,
/// keypad, side margins, mouse, focus, pasting, held-back drawing, and unasked reports.
const USUALLY_OFF: [u16; 19] = [
    1, 6, 9, 66, 69, 1000, 1001, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048,
    7727,
];
/// Wrapping and the cursor.
const USUALLY_ON: [u16; 2] = [7, 25];
const ALTERNATE_SCREEN: [u16; 3] = [47, 1047, 1049];
/// Insertion and new-line mode.
const ANSI: [u16; 2] = [4, 20];
/// Room for a whole palette. The oldest setting gives way.
const REMEMBERED: usize = 512;

/// These keep and bring back the cursor with its rendition and character sets.
pub const SAVE: &str = "\x1b7";
pub const RESTORE: &str = "\x1b8";
/// ASCII, no rendition, and positions counted from the corner. [`RESTORE`] undoes it.
pub const PLAIN_PEN: &str = "\x1b(B\x0f\x1b[0m\x1b[?6l";

#[derive(Default)]
pub struct Modes {
    /// What was set, and the sequence after its ESC that last set it, oldest first.
    settings: Vec<(String, String)>,
    pub alternate: bool,
    // Undoing these would upset a terminal that lacks them, or the person's own colours.
    kitty_keys: bool,
    other_keys: bool,
    colours: bool,
}

impl Modes {
    /// `output` has passed the filter, so its sequences are whole.
    pub fn follow(&mut self, output: &[u8]) {
        for piece in output.split(|&byte| byte == 0x1b).skip(1) {
            let text = |end: usize| str::from_utf8(&piece[1..end]).unwrap_or_default();
            match piece {
                [b'[', rest @ ..] => {
                    if let Some(at) = rest.iter().position(|byte| *byte >= b'@')
                        && (rest[at] != b'm' || rest[0] == b'>')
                    {
                        self.csi(text(at + 1), rest[at].into());
                    }
                }
                [b']', ..] => {
                    self.osc(text(piece.iter().position(|&it| it == 7).unwrap_or(piece.len())));
                }
                [mode @ (b'=' | b'>'), ..] => self.set("keypad", char::from(*mode).into()),
                [b'c', ..] => (self.settings, self.alternate) = (Vec::new(), false),
                _ => {}
            }
        }
    }

    fn csi(&mut self, parameters: &str, last: char) {
        let is_numbers = |text: &str| text.bytes().all(|it| it.is_ascii_digit() || it == b';');
        match last {
            'h' | 'l' => {
                let (prefix, list) = parameters.split_at(parameters.starts_with('?').into());
                for mode in list.split(';').flat_map(str::parse::<u16>) {
                    let is_ours = match prefix {
                        "?" => USUALLY_OFF.contains(&mode) || USUALLY_ON.contains(&mode),
                        _ => ANSI.contains(&mode),
                    };
                    if is_ours {
                        self.set(&format!("{prefix}{mode}"), format!("[{prefix}{mode}{last}"));
                    } else if prefix == "?" && ALTERNATE_SCREEN.contains(&mode) {
                        self.alternate = last == 'h';
                    }
                }
            }
            'r' if is_numbers(parameters) => self.set("region", format!("[{parameters}r")),
            's' if is_numbers(parameters) && !parameters.is_empty() => {
                self.set("margins", format!("[{parameters}s"));
            }
            'm' if parameters.starts_with(">4") => {
                self.other_keys = true;
                self.set("other keys", format!("[{parameters}m"));
            }
            'u' => self.kitty_keys |= parameters.starts_with(['>', '=']),
            _ => {}
        }
    }

    fn osc(&mut self, body: &str) {
        let (code, rest) = body.split_once(';').unwrap_or((body, ""));
        let (first, _) = rest.split_once(';').unwrap_or((rest, ""));
        let (what, step) = match code {
            "4" | "5" | "104" | "105" => (format!("colour {} {first}", &code[code.len() - 1..]), 2),
            "10" | "11" | "110" | "111" => (format!("colour {}", &code[code.len() - 2..]), 1),
            _ => return,
        };
        let mut colours = rest.split(';').skip(step - 1).step_by(step);
        self.colours |= code.len() < 3 && colours.any(|colour| colour != "?");
        if !rest.contains('?') {
            self.set(&what, format!("]{body}\x1b\\"));
        }
    }

    fn set(&mut self, what: &str, sequence: String) {
        self.settings.retain(|(other, _)| other != what);
        if self.settings.len() == REMEMBERED {
            self.settings.remove(0);
        }
        self.settings.push((what.into(), sequence));
    }

    /// Leads to a screen that can be drawn over, with the terminal in a known state.
    pub fn set_aside(&self) -> String {
        let when = |wanted: bool, text| if wanted { text } else { "" };
        let off = USUALLY_OFF.map(|mode| format!("\x1b[?{mode}l")).concat();
        [
            SAVE,
            when(!self.alternate, "\x1b[?1049h"),
            PLAIN_PEN,
            &off,
            &ANSI.map(|mode| format!("\x1b[{mode}l")).concat(),
            // The scroll region, the keypad and any open hyperlink.
            "\x1b[r\x1b>\x1b]8;;\x1b\\",
            when(self.kitty_keys, "\x1b[>0u"),
            when(self.other_keys, "\x1b[>4;0m"),
            when(self.colours, "\x1b]104\x1b\\\x1b]105\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\"),
        ]
        .concat()
    }

    /// Undoes [`Self::set_aside`]. What was on an alternate screen is the session's to draw again.
    pub fn bring_back(&self) -> String {
        let mut text = String::from(if self.kitty_keys { "\x1b[<u" } else { "" });
        text += if self.alternate { "" } else { "\x1b[?1049l" };
        text.extend(self.settings.iter().map(|(_, sequence)| format!("\x1b{sequence}")));
        text + RESTORE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(output: &str) -> Modes {
        let mut modes = Modes::default();
        modes.follow(output.as_bytes());
        modes
    }

    #[test]
    fn the_last_of_each_setting_comes_back_in_order() {
        let modes = after("\x1b[?1049;01000h\x1b[?25h\x1b[2;9r\x1b[1mh\x1b[>1u\x1b[>4;2m\x1b[?25l");
        assert_eq!(modes.bring_back(), "\x1b[<u\x1b[?1000h\x1b[2;9r\x1b[>4;2m\x1b[?25l\x1b8");
        assert!(modes.set_aside().ends_with("\x1b[>0u\x1b[>4;0m"));
    }

    #[test]
    fn colours_are_reset_only_if_the_session_set_one() {
        let resets = |output| after(output).set_aside().contains("]110");
        assert!(!resets("\x1b]11;?\x07\x1b]4;1;?\x1b\\\x1b]104;1\x07\x1b]0;title\x07"));
        assert!(resets("\x1b]10;?;black\x07") && resets("\x1b]4;1;?;2;red\x07\x1bc"));
        let back = after("\x1b]11;red\x07\x1b]111\x07\x1b]10;red\x07text").bring_back();
        assert_eq!(back, "\x1b[?1049l\x1b]111\x1b\\\x1b]10;red\x1b\\\x1b8");
    }
}
