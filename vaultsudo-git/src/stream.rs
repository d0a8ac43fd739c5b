//! Git on one lasting stream, as over SSH, where only the packets say when a side has finished.

use std::io::{self, ErrorKind, Read};

use crate::packet::{self, FLUSH, Packet, frame};
use crate::{Order, REFS_BYTES, malformed};

const DELIMITER: &[u8] = b"0001";
/// How many of a server's refs are asked for, in place of a commit that it will not hand out.
const TIPS: usize = 1024;

/// One packet, with its length.
pub fn next_packet(input: &mut impl Read) -> io::Result<Vec<u8>> {
    Ok(match packet::read(input)? {
        Packet::Flush => FLUSH.into(),
        Packet::Delimiter => DELIMITER.into(),
        Packet::Data(data) => frame(data),
    })
}

/// Adds whole packets, up to and with a flush.
pub fn section(input: &mut impl Read, into: &mut Vec<u8>) -> io::Result<()> {
    while into.len() < REFS_BYTES {
        let packet = next_packet(input)?;
        into.extend(&packet);
        if packet == FLUSH {
            return Ok(());
        }
    }
    Err(malformed(&format!("its list takes over {REFS_BYTES} bytes")))
}

/// Reads all that comes before a push's pack, and no further. `None` if there is nothing to push.
pub fn gather(input: &mut impl Read) -> io::Result<Option<(Order, Vec<u8>)>> {
    let mut bytes = Vec::new();
    section(input, &mut bytes)?;
    if Order::is_empty(&bytes[..]) {
        return Ok(None);
    }
    let order = match Order::read(&mut &bytes[..]) {
        // It has announced options.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            section(input, &mut bytes)?;
            Order::read(&mut &bytes[..])
        }
        read => read,
    };
    Ok(Some((order?, bytes)))
}

/// A request of [`prove`](crate::prove), for the server that has just said `advertisement`.
/// On a stream, version 0 hands out only what a ref names, and version 2 any commit.
pub fn restate(request: &[u8], advertisement: &[u8]) -> Vec<u8> {
    let (asked, offered) = (lines(request), lines(advertisement));
    let Some((first, rest)) = asked.split_first() else { return Vec::new() };
    let words: Vec<_> = first.split(' ').collect();
    let (want, abilities) = words.split_at(words.len().min(2));
    let line = |text: &str| frame(format!("{text}\n"));
    if offered.first().is_some_and(|it| it == "version 2") {
        let format = abilities.iter().copied().filter(|it| it.starts_with("object-format="));
        let head = ["command=fetch"].into_iter().chain(format).flat_map(line);
        let want = want.join(" ");
        let arguments = ["ofs-delta", "no-progress", &want].into_iter();
        let arguments = arguments.chain(rest.iter().map(String::as_str)).flat_map(line);
        return [head.collect(), DELIMITER.to_vec(), arguments.collect(), FLUSH.into()].concat();
    }
    let tips = offered.iter().filter(|it| !it.ends_with("^{}"));
    let tips = tips.filter_map(|it| packet::id(it.split(' ').next()?.as_bytes()));
    let tips: Vec<_> = tips.collect();
    let mut wants = asked.iter().filter_map(|it| it.strip_prefix("want ")?.split(' ').next());
    let Some(first) = tips.first().filter(|_| !wants.all(|id| tips.iter().any(|it| it == id)))
    else {
        return request.into();
    };
    // All that the refs lead to includes what is wanted. Commits come first in the pack.
    let mut restated = line(&format!("want {first} {}", abilities.join(" ")));
    restated.extend(tips[1..].iter().take(TIPS).flat_map(|id| line(&format!("want {id}"))));
    let starting =
        |word| rest.iter().filter(move |it| it.starts_with(word)).flat_map(|it| line(it));
    restated.extend(starting("filter ").chain(FLUSH.iter().copied()));
    restated.extend(starting("have ").chain(starting("done")));
    restated
}

fn lines(mut bytes: &[u8]) -> Vec<String> {
    let lines = std::iter::from_fn(|| packet::line(&mut bytes).ok()).flatten();
    lines.map(|line| String::from_utf8_lossy(&line).into()).collect()
}
