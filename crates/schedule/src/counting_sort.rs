//! Sorting by tile, or by any other small number, in time proportional to the items.

/// With more numbers than this for each item, comparing is quicker than counting.
const MOST_NUMBERS_AN_ITEM: usize = 8;

/// A stable sort.
pub(crate) fn sort_by_number<T: Copy>(items: &mut Vec<T>, number: impl Fn(&T) -> u32) {
    if items.is_sorted_by_key(&number) {
        return;
    }
    let (least, most) = items
        .iter()
        .map(&number)
        .fold((u32::MAX, 0), |(least, most), x| (least.min(x), most.max(x)));
    let span = (most - least) as usize + 1;
    if span > MOST_NUMBERS_AN_ITEM * items.len() {
        return items.sort_by_key(number);
    }
    let mut next = vec![0; span];
    items.iter().for_each(|item| next[(number(item) - least) as usize] += 1);
    next.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
    let mut sorted = vec![items[0]; items.len()];
    for item in items.iter() {
        let place: &mut usize = &mut next[(number(item) - least) as usize];
        sorted[*place] = *item;
        *place += 1;
    }
    *items = sorted;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_stable_whether_it_counts_or_compares() {
        for (len, span) in [(0, 1), (1, 1), (500, 7), (500, 3000), (500, 1 << 30)] {
            let number = |place: u32| 90 + place.wrapping_mul(2_654_435_761) % span;
            let mut items = Vec::from_iter((0..len).map(|place| (number(place), place)));
            let mut wanted = items.clone();
            wanted.sort_unstable();
            sort_by_number(&mut items, |item| item.0);
            assert_eq!(items, wanted);
        }
    }
}
