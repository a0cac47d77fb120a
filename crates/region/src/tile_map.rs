//! A value for each of some tiles.

use crate::TileId;

const PAGE: usize = 64;

/// A map from tiles that needs no hashing and no sorting. It has room only near the tiles in use.
#[derive(Clone, Debug)]
pub struct TileMap<T> {
    pages: Vec<Option<Box<[Option<T>; PAGE]>>>,
    len: usize,
}

impl<T> Default for TileMap<T> {
    fn default() -> Self {
        Self { pages: Vec::new(), len: 0 }
    }
}

impl<T> TileMap<T> {
    /// Whether no tile has a value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The value of a tile, if it has one.
    #[inline]
    pub fn get(&self, tile: TileId) -> Option<&T> {
        self.pages.get(tile.index() / PAGE)?.as_ref()?[tile.index() % PAGE].as_ref()
    }

    /// The value of a tile, which is given the default if it has none.
    #[inline]
    pub fn at(&mut self, tile: TileId) -> &mut T
    where
        T: Default,
    {
        let number = tile.index() / PAGE;
        if number >= self.pages.len() {
            self.pages.resize_with(number + 1, || None);
        }
        let page = self.pages[number].get_or_insert_with(empty_page);
        page[tile.index() % PAGE].get_or_insert_with(|| {
            self.len += 1;
            T::default()
        })
    }

    /// The tiles and their values, in order.
    pub fn into_vec(self) -> Vec<(TileId, T)> {
        let mut list = Vec::with_capacity(self.len);
        for (number, page) in self.pages.into_iter().enumerate() {
            let Some(mut page) = page else { continue };
            for (place, value) in page.iter_mut().enumerate() {
                let tile = TileId((number * PAGE + place) as u32);
                list.extend(value.take().map(|value| (tile, value)));
            }
        }
        list
    }
}

#[cold]
fn empty_page<T>() -> Box<[Option<T>; PAGE]> {
    Box::new([const { None }; PAGE])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree() {
        let (mut ours, mut tree) = (TileMap::<u32>::default(), BTreeMap::<TileId, u32>::new());
        for step in 0..3000u32 {
            let tile = TileId(step.wrapping_mul(2_654_435_761) % [70, 100_000][step as usize % 2]);
            assert_eq!(ours.get(tile), tree.get(&tile));
            *ours.at(tile) += step;
            *tree.entry(tile).or_default() += step;
        }
        assert_eq!(ours.into_vec(), Vec::from_iter(tree));
    }
}
