//! Field offsets from the kernel's BTF. aya keeps a struct's members private, and parsers that
//! build every type take many times longer than the daemon does to start.

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
/// `typedef`, `volatile`, `const`, `restrict` and a type tag, which each stand for another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
/// The bytes of a type's fixed part, and of a member.
const RECORD: usize = 12;
/// How many aliases and unnamed members one name may lie behind.
const DEPTH: u32 = 4;

pub struct Btf<'a> {
    types: &'a [u8],
    names: &'a [u8],
    /// Where each type starts. Ids count from 1.
    starts: Vec<u32>,
    structs: Vec<u32>,
}

impl<'a> Btf<'a> {
    pub fn parse(data: &'a [u8]) -> Option<Self> {
        let body = data.starts_with(&MAGIC.to_ne_bytes()).then(|| word(data, 4))??;
        let section = |at| {
            let rest = data.get(body as usize..)?.get(word(data, at)? as usize..)?;
            rest.get(..word(data, at + 4)? as usize)
        };
        let (types, names) = (section(8)?, section(16)?);
        let (mut starts, mut structs, mut at) = (Vec::new(), Vec::new(), 0);
        while at < types.len() {
            let (kind, count) = kind_and_count(word(types, at + 4)?);
            starts.push(at as u32);
            if kind == STRUCT {
                structs.push(starts.len() as u32);
            }
            // What follows each kind: Documentation/bpf/btf.rst.
            at += RECORD
                + match kind {
                    2 | 7..=12 | 16 | 18 => 0,
                    1 | 14 | 17 => 4,
                    3 => RECORD,
                    6 | 13 => 8 * count,
                    STRUCT | UNION | 15 | 19 => RECORD * count,
                    _ => return None,
                };
        }
        Some(Self { types, names, starts, structs })
    }

    /// In bytes, for a path such as `dentry.d_name.len`.
    pub fn offset(&self, path: &str) -> Option<u32> {
        let (name, members) = path.split_once('.')?;
        let is_named = |id: &&u32| self.record(**id).is_some_and(|it| self.is_called(it, name));
        self.structs.iter().filter(is_named).find_map(|&id| {
            let descend = |(id, outer): (u32, u32), name| {
                let (id, inner) = self.member(id, name, DEPTH)?;
                Some((id, outer.checked_add(inner)?))
            };
            members.split('.').try_fold((id, 0), descend).map(|(_, bits)| bits / 8)
        })
    }

    /// The member's type, and its offset in bits.
    fn member(&self, id: u32, name: &str, depth: u32) -> Option<(u32, u32)> {
        let (record, depth) = (self.record(id)?, depth.checked_sub(1)?);
        let info = word(record, 4)?;
        let (kind, count) = kind_and_count(info);
        if ALIASES.contains(&kind) {
            return self.member(word(record, 8)?, name, depth);
        }
        let members = record.get(RECORD..).filter(|_| matches!(kind, STRUCT | UNION))?;
        // In a struct with bit fields, the top byte of an offset is a size.
        let mask = if info >> 31 == 0 { u32::MAX } else { u32::MAX >> 8 };
        members.chunks_exact(RECORD).take(count).find_map(|member| {
            let (id, bits) = (word(member, 4)?, word(member, 8)? & mask);
            if !self.is_called(member, "") {
                return self.is_called(member, name).then_some((id, bits));
            }
            let (id, inner) = self.member(id, name, depth)?;
            Some((id, bits.checked_add(inner)?))
        })
    }

    fn record(&self, id: u32) -> Option<&[u8]> {
        self.types.get(*self.starts.get(id.checked_sub(1)? as usize)? as usize..)
    }

    fn is_called(&self, record: &[u8], name: &str) -> bool {
        let text = word(record, 0).and_then(|at| self.names.get(at as usize..));
        text.is_some_and(|text| {
            text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes())
        })
    }
}

fn kind_and_count(info: u32) -> (u32, usize) {
    (info >> 24 & 0x1f, info as usize & 0xffff)
}

fn word(data: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*data.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `struct a { int x; const union { int y; }; }`
    fn sample() -> Vec<u8> {
        let types: [&[u32]; 4] = [
            &[0, 1 << 24, 4, 32],
            &[0, UNION << 24 | 1, 4, 5, 1, 0],
            &[0, 10 << 24, 2],
            &[1, STRUCT << 24 | 2, 8, 3, 1, 0, 0, 3, 32],
        ];
        let (types, names) = (types.concat(), b"\0a\0x\0y\0");
        let size = 4 * types.len() as u32;
        let words = [24, 0, size, size, names.len() as u32].into_iter().chain(types);
        let words: Vec<u8> = words.flat_map(u32::to_ne_bytes).collect();
        [&MAGIC.to_ne_bytes()[..], &[1, 0], &words, names].concat()
    }

    #[test]
    fn a_field_is_found_behind_an_unnamed_member() {
        let data = sample();
        let btf = Btf::parse(&data).unwrap();
        let offsets = ["a.x", "a.y", "a.z", "x.y", "a.x.y"].map(|path| btf.offset(path));
        assert_eq!(offsets, [Some(0), Some(4), None, None, None]);
    }

    #[test]
    fn a_cut_file_is_refused() {
        let data = sample();
        assert!((0..data.len()).all(|length| Btf::parse(&data[..length]).is_none()));
    }
}
