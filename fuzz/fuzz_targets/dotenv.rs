//! A line of a `.env` file that plainly sets a potent key is in the part that is compared.
#![no_main]

#[path = "../../vaultsudo-supervisor/src/guards/keys/dotenv.rs"]
mod dotenv;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let part = dotenv::potent_part(text, |key| key == b"A");
    for line in text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii) {
        if line.strip_prefix(b"export ").unwrap_or(line).starts_with(b"A=") {
            assert!(part == [text] || part.contains(&line));
        }
    }
});
