//! The price of moving data: one exchange, then the copies within each tile.
//!
//! The exchange moves whole aligned words, to and from any addresses. Anything else lands in a
//! buffer with the words around it, and a copy vertex puts it in place. A tile's own data is
//! copied too, unless there is an exchange anyway and sending it to itself is quicker.

mod exchange;
mod route;
mod watch;

use std::hash::BuildHasher;

use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{Piece, TileId};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Lowering, by_tile};
use crate::movement::MovementBuilder;
use crate::work::{Load, Phase};
use crate::{CopyCodelet, Movement, Place, StepKind};
use exchange::{Exchange, Inbound};
use route::{Copies, Route};
use watch::Watch;

/// A strided piece of data at its source.
pub(super) struct Parcel {
    pub from: Place,
    /// Maps (offset in the destination, offset in the source), in elements, in normal form.
    pub piece: Piece,
}

impl Parcel {
    pub fn new(from: Place, piece: Piece) -> Self {
        Self { from, piece: piece.sorted_by(0) }
    }
}

/// What one tile does with data once any exchange is over.
#[derive(Default)]
struct OnTile {
    copies: Copies,
    /// The room for words that a copy then puts in place.
    landing: Bytes,
    /// Its own data that the exchange could carry instead, and that data's size.
    optional: (Copies, Bytes),
}

/// Moves that happen at once.
pub(super) struct Traffic<'a> {
    machine: &'a Machine,
    copy: CopyCodelet,
    /// Whether every parcel comes from another replica.
    is_foreign: bool,
    exchange: Exchange<'a>,
    tiles: FxHashMap<TileId, OnTile>,
    movement: Option<MovementBuilder>,
    watch: Watch,
    /// Kept from one multicast to the next, for its room.
    routes: Vec<(Place, Route)>,
}

impl<'a> Traffic<'a> {
    /// `sources` names the replica that each replica receives from, if that is not itself.
    pub fn new(lowering: &Lowering<'a>, sources: Option<&[Option<u32>]>) -> Self {
        let machine = lowering.graph.machine();
        Self {
            machine,
            copy: lowering.options.copy,
            is_foreign: sources.is_some(),
            exchange: Exchange::new(lowering.graph, sources),
            tiles: FxHashMap::default(),
            movement: lowering.options.for_replay.then(MovementBuilder::default),
            watch: Watch::new(lowering),
            routes: Vec::new(),
        }
    }

    /// Moves parcels of elements of `size` bytes to one block.
    pub fn send(&mut self, to: Place, size: u64, parcels: &[Parcel]) {
        for parcel in parcels {
            let route = Route::of(parcel, size, self.machine, self.copy);
            if parcel.from.tile == to.tile && !self.is_foreign {
                self.keep_local(to.tile, &route);
            } else {
                // Equal sources are one multicast, as when a broadcast view is copied.
                let key = FxBuildHasher.hash_one((parcel.from, route.wire, parcel.piece.track(1)));
                let delivery = self.exchange.new_delivery(key);
                self.exchange.send(parcel.from, &route, key, delivery);
                self.exchange.cross_links(parcel.from.tile, &[to.tile], route.wire);
                self.receive(to.tile, delivery, Inbound::of(&route));
            }
        }
        self.show(to, size, parcels);
        self.record(parcels, size, (to, Bytes::ZERO), &[]);
    }

    /// Gathers parcels into one run, and delivers it to each of `receivers`, at a cost in time
    /// that is the sum of their numbers and not the product.
    pub fn multicast(&mut self, receivers: &[(Place, Bytes)], size: u64, parcels: &[Parcel]) {
        let Some(&first) = receivers.first() else { return };
        receivers.iter().for_each(|&(to, _)| self.show(to, size, parcels));
        self.record(parcels, size, first, receivers);
        let mut routes = std::mem::take(&mut self.routes);
        routes.clear();
        let route =
            |parcel: &Parcel| (parcel.from, Route::of(parcel, size, self.machine, self.copy));
        routes.extend(parcels.iter().map(route));
        routes.sort_by_key(|(from, _)| from.tile);
        let tiles = receivers.iter().map(|(place, _)| place.tile);
        let one_per_ipu = self.exchange.one_per_ipu(tiles.clone());

        let key = FxBuildHasher.hash_one(first);
        let delivery = self.exchange.new_delivery(key);
        let mut all = Inbound::default();
        for (index, (from, route)) in routes.iter().enumerate() {
            if tiles.clone().any(|tile| tile != from.tile) {
                self.exchange.send(*from, route, FxBuildHasher.hash_one((key, index)), delivery);
                self.exchange.cross_links(from.tile, &one_per_ipu, route.wire);
            }
            all.add(Inbound::of(route));
        }
        for tile in tiles {
            let start = routes.partition_point(|(from, _)| from.tile < tile);
            let mut remote = all;
            for (_, route) in routes[start..].iter().take_while(|(from, _)| from.tile == tile) {
                remote.remove(Inbound::of(route));
                self.keep_local(tile, route);
            }
            self.receive(tile, delivery, remote);
        }
        self.routes = routes;
    }

    /// Adds the phases, whose names get these suffixes, and gives the transfers.
    pub fn finish(
        mut self,
        lowering: &mut Lowering,
        exchange_suffix: &'static str,
        copy_suffix: &'static str,
    ) -> Movement {
        let workers = self.machine.workers();
        let (mut times, mut watched, mut vertices) = (Vec::new(), Vec::new(), 0);
        for (tile, OnTile { mut copies, landing, optional: (optional, bytes) }) in
            by_tile(self.tiles)
        {
            let time = |copies: Copies| copies.time(self.copy, workers);
            let as_copies = time(copies + optional) - time(copies);
            if self.exchange.is_needed() && self.machine.exchange_time(bytes) < as_copies {
                self.exchange.loop_back(tile, bytes, optional.pieces);
                self.watch.looped_back.extend(self.watch.covers(tile).then_some(tile));
            } else {
                copies = copies + optional;
            }
            if landing > Bytes::ZERO {
                lowering.scratch.take(tile, landing);
            }
            if copies.pieces > 0 {
                let resident = lowering.resident.entry(tile).or_default();
                resident.vertex_state += copies.state_bytes();
                resident.needs_copy_code = true;
                vertices += u64::from(copies.vertices(self.copy, workers));
                times.push((tile, time(copies)));
                watched.extend(self.watch.covers(tile).then_some((tile, copies)));
            }
        }
        if self.exchange.is_needed() {
            self.watch.note_arrivals(lowering);
        }
        self.exchange.finish(lowering, exchange_suffix);
        for (tile, copies) in watched {
            self.watch.note_copies(lowering, tile, copies);
        }
        if !times.is_empty() {
            push_copies(lowering, copy_suffix, times, vertices);
        }
        self.movement.map(MovementBuilder::finish).unwrap_or_default()
    }

    fn show(&mut self, to: Place, size: u64, parcels: &[Parcel]) {
        if self.watch.covers(to.tile) {
            for parcel in parcels {
                let route = Route::of(parcel, size, self.machine, self.copy);
                self.watch.see(to, parcel, (size, &route), self.is_foreign);
            }
        }
    }

    fn keep_local(&mut self, tile: TileId, route: &Route) {
        let on_tile = self.tiles.entry(tile).or_default();
        match route.landed {
            None => {
                on_tile.optional =
                    (on_tile.optional.0 + route.as_copy, on_tile.optional.1 + route.wire)
            }
            Some(_) => on_tile.copies = on_tile.copies + route.as_copy,
        }
    }

    fn receive(&mut self, tile: TileId, delivery: usize, inbound: Inbound) {
        if inbound.landed.pieces > 0 {
            let on_tile = self.tiles.entry(tile).or_default();
            on_tile.copies = on_tile.copies + inbound.landed;
            on_tile.landing += inbound.landing;
        }
        self.exchange.receive(tile, delivery, inbound);
    }

    fn record(
        &mut self,
        parcels: &[Parcel],
        size: u64,
        (to, offset): (Place, Bytes),
        runs: &[(Place, Bytes)],
    ) {
        let Some(movement) = &mut self.movement else { return };
        for Parcel { from, piece } in parcels {
            movement.push_transfer((to, (offset.0 / size) as i64), *from, piece);
        }
        let elements: i64 = parcels.iter().map(|parcel| parcel.piece.count()).sum();
        movement.end_delivery(to.tile, size, Bytes(elements as u64 * size), runs);
    }
}

fn push_copies(
    lowering: &mut Lowering,
    suffix: &'static str,
    times: Vec<(TileId, Cycles)>,
    vertices: u64,
) {
    let codelets = [(lowering.options.copy.name.to_owned(), vertices)].into();
    lowering
        .work
        .phases
        .push(Phase { codelets, ..Phase::new(StepKind::Compute, suffix, Load::Some(times)) });
}
