//! A bounding-box tree: finds the boxes that a query touches without looking at the others.

use std::ops::Range;

use crate::boxes::{Boxes, intersects};
use crate::digits::PerAxis;
use crate::spend;

const LEAF_BOXES: usize = 4;

/// Node `n` has the children `2n + 1` and `2n + 2`, which halve its part of `order`.
#[derive(Debug)]
pub(crate) struct Tree {
    order: Vec<u32>,
    nodes: Boxes,
    /// Of the boxes, along each axis.
    mean_widths: PerAxis<i64>,
}

impl Tree {
    pub fn new(boxes: &Boxes) -> Self {
        let leaves = boxes.len().div_ceil(LEAF_BOXES).next_power_of_two();
        let mut order: Vec<u32> = (0..boxes.len() as u32).collect();
        let mut nodes = Boxes::empty(boxes.rank(), 2 * leaves - 1);
        if !order.is_empty() {
            build(boxes, &mut order, 0, &mut nodes);
        }
        let width = |axis: usize| {
            let sides = (0..boxes.len()).map(|index| &boxes.get(index)[axis]);
            sides.map(|side| (side.end - side.start) as f64).sum::<f64>() / boxes.len() as f64
        };
        Self {
            order,
            nodes,
            mean_widths: (0..boxes.rank()).map(|axis| width(axis) as i64).collect(),
        }
    }

    pub fn mean_width(&self, axis: usize) -> i64 {
        self.mean_widths[axis]
    }

    /// The index of the box at a place in the tree's own order.
    pub fn box_at(&self, place: usize) -> usize {
        self.order[place] as usize
    }

    /// Visits the index of each of `boxes`, from which the tree was made, that touches `query`.
    pub fn search(&self, boxes: &Boxes, query: &[Range<i64>], visit: &mut dyn FnMut(usize)) {
        self.search_places(boxes, query, &mut |place| visit(self.box_at(place)));
    }

    /// The same, by their places in the tree's own order.
    pub fn search_places(&self, boxes: &Boxes, query: &[Range<i64>], visit: &mut dyn FnMut(usize)) {
        // With the rank known when compiling, a comparison of boxes is a few instructions.
        match query.len() {
            2 => self.descend::<2>(boxes, 0..self.order.len(), 0, query, visit),
            3 => self.descend::<3>(boxes, 0..self.order.len(), 0, query, visit),
            4 => self.descend::<4>(boxes, 0..self.order.len(), 0, query, visit),
            _ => self.descend::<0>(boxes, 0..self.order.len(), 0, query, visit),
        }
    }

    /// `RANK` is that of the boxes, or else 0.
    fn descend<const RANK: usize>(
        &self,
        boxes: &Boxes,
        mut order: Range<usize>,
        mut node: usize,
        query: &[Range<i64>],
        visit: &mut dyn FnMut(usize),
    ) {
        let touches = |sides: &[Range<i64>]| match RANK {
            0 => intersects(sides, query),
            _ => (sides[..RANK].iter().zip(&query[..RANK]))
                .fold(true, |all, (a, b)| all & (a.start < b.end) & (b.start < a.end)),
        };
        while order.len() > LEAF_BOXES {
            let middle = order.start + order.len() / 2;
            let (low, high) = (order.start..middle, middle..order.end);
            let children = [2 * node + 1, 2 * node + 2];
            (order, node) = match [
                touches(self.nodes.get(children[0])),
                touches(self.nodes.get(children[1])),
            ] {
                [false, false] => return,
                [true, false] => (low, children[0]),
                [in_low, true] => {
                    if in_low {
                        self.descend::<RANK>(boxes, low, children[0], query, visit);
                    }
                    (high, children[1])
                }
            };
        }
        spend(1);
        order.filter(|&place| touches(boxes.get(self.box_at(place)))).for_each(visit);
    }
}

fn build(boxes: &Boxes, order: &mut [u32], node: usize, nodes: &mut Boxes) {
    let mut hull: PerAxis<Range<i64>> = boxes.get(order[0] as usize).iter().cloned().collect();
    let mut widths = PerAxis::from_elem(0.0, boxes.rank());
    for &index in order.iter() {
        for (axis, side) in boxes.get(index as usize).iter().enumerate() {
            hull[axis] = hull[axis].start.min(side.start)..hull[axis].end.max(side.end);
            widths[axis] += (side.end - side.start) as f64;
        }
    }
    nodes.get_mut(node).clone_from_slice(&hull);
    if order.len() <= LEAF_BOXES {
        return;
    }
    // Halve the axis that the most boxes fit along, so that the halves overlap the least.
    let room = |axis: usize| (hull[axis].end - hull[axis].start) as f64 / widths[axis];
    let axis = (0..boxes.rank()).rev().max_by(|&a, &b| room(a).total_cmp(&room(b))).unwrap_or(0);
    let middle = order.len() / 2;
    order.select_nth_unstable_by_key(middle, |&index| {
        let side = &boxes.get(index as usize)[axis];
        (side.start + side.end, index)
    });
    let (low, high) = order.split_at_mut(middle);
    build(boxes, low, 2 * node + 1, nodes);
    build(boxes, high, 2 * node + 2, nodes);
}
