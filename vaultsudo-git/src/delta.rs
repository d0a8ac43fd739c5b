//! An object written as changes to another: the two sizes, then pieces to copy or insert.

/// The size of the result.
pub fn size(mut delta: &[u8]) -> Option<usize> {
    number(&mut delta).and(number(&mut delta))
}

/// Never makes more than [`size`] bytes.
pub fn apply(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    number(&mut delta).filter(|&size| size == base.len())?;
    let (size, mut result) = (number(&mut delta)?, Vec::new());
    while let Some(&order) = delta.split_off_first() {
        let piece = match order {
            0 => return None,
            1..0x80 => delta.split_off(..usize::from(order))?,
            _ => {
                let start = sparse(&mut delta, order & 0xf)?;
                let length = sparse(&mut delta, (order >> 4) & 7)?;
                base.get(start..)?.get(..if length == 0 { 0x10000 } else { length })?
            }
        };
        if result.len() + piece.len() > size {
            return None;
        }
        result.extend(piece);
    }
    (result.len() == size).then_some(result)
}

fn number(delta: &mut &[u8]) -> Option<usize> {
    let mut number = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *delta.split_off_first()?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

/// A little-endian number, of which only the bytes marked as `present` are written.
fn sparse(delta: &mut &[u8], present: u8) -> Option<usize> {
    let mut places = (0..4).filter(|place| (present >> place) & 1 == 1);
    places.try_fold(0, |sum, place| {
        Some(sum | (usize::from(*delta.split_off_first()?) << (8 * place)))
    })
}
