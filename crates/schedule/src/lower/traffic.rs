//! The price of moving data: one exchange, then the copies within each tile.
//!
//! The exchange moves whole aligned words, to and from any addresses. Anything else lands in a
//! buffer with the words around it, and a copy vertex puts it in place. A tile's own data is
//! copied too, as profiles of Poplar show.

mod route;
mod watch;

use std::hash::BuildHasher;

use ipusim_graph::internal::*;
use ipusim_machine::{Bytes, Cycles, Machine};
use ipusim_region::{KEY, Piece, TileId, TileMap, VALUE, in_parts};
use rustc_hash::FxBuildHasher;

use super::Lowering;
use crate::exchange::{Audience, DeliveryId, Exchange, Price};
use crate::movement::MovementBuilder;
use crate::work::{Load, Phase};
use crate::{CopyCodelet, Movement, Place, StepKind};
use route::{Copies, Inbound, Route, Router};
use watch::Watch;

/// A strided piece of data at its source.
pub(super) struct SourcePiece {
    pub from: Place,
    /// Maps (offset in the destination, offset in the source), in elements, in normal form.
    pub piece: Piece,
}

impl SourcePiece {
    pub fn new(from: Place, piece: Piece) -> Self {
        Self { from, piece: piece.sorted_by(KEY) }
    }
}

/// What one tile does with data once any exchange is over.
#[derive(Default)]
struct OnTile {
    copies: Copies,
    /// The room for words that a copy then puts in place.
    landing: Bytes,
}

impl OnTile {
    fn add(&mut self, other: Self) {
        self.copies = self.copies + other.copies;
        self.landing += other.landing;
    }
}

/// Moves that happen at once.
pub(super) struct Traffic<'a> {
    machine: &'a Machine,
    copy: CopyCodelet,
    /// Whether every piece comes from another replica.
    is_foreign: bool,
    exchange: Exchange<'a>,
    tiles: TileMap<OnTile>,
    router: Box<Router<'a>>,
    /// The messages of multicasts so far, which gives each a key of its own.
    messages: u64,
    movement: Option<MovementBuilder>,
    watch: Watch,
    /// Kept from one multicast to the next, for its room.
    routes: Vec<(TileId, Route)>,
}

impl<'a> Traffic<'a> {
    /// `sources` names the replica that each replica receives from, if that is not itself.
    pub fn new(lowering: &Lowering<'a>, sources: Option<&[Option<u32>]>) -> Self {
        let machine = lowering.graph.machine();
        Self {
            machine,
            copy: lowering.options.copy,
            is_foreign: sources.is_some(),
            exchange: Exchange::new(machine, lowering.graph.ipus(), sources),
            tiles: TileMap::default(),
            router: Box::new(Router::new(machine, lowering.options.copy)),
            messages: 0,
            movement: lowering.options.for_replay().then(MovementBuilder::default),
            watch: Watch::new(lowering),
            routes: Vec::new(),
        }
    }

    /// As [`Traffic::new`], once `send` has been called for each of `jobs`, which may be cut into
    /// parts of `least` for other threads.
    pub fn of_jobs(
        (lowering, sources): (&Lowering<'a>, Option<&[Option<u32>]>),
        (jobs, least): (usize, usize),
        send: impl Fn(&mut Self, std::ops::Range<usize>) + Sync,
    ) -> Self {
        // Transfers and notes are lists of their own, which cannot be joined.
        let is_plain = !lowering.options.for_replay() && Watch::new(lowering).is_idle();
        let parts = in_parts(jobs, if is_plain { least } else { jobs }, |part| {
            let mut traffic = Self::new(lowering, sources);
            send(&mut traffic, part);
            traffic
        });
        let joined = parts.into_iter().reduce(|mut all, later| {
            all.exchange.append(later.exchange);
            later.tiles.into_vec().into_iter().for_each(|(tile, x)| all.tiles.at(tile).add(x));
            all
        });
        joined.expect("there is a part")
    }

    /// Moves pieces of elements of `size` bytes to one block.
    pub fn send(&mut self, to: Place, size: u64, source_pieces: &[SourcePiece]) {
        let mut inbound = Inbound::default();
        for source_piece @ SourcePiece { from, piece } in source_pieces {
            let route = self.router.route(source_piece, size);
            if from.tile == to.tile && !self.is_foreign {
                self.keep_local(to.tile, &route);
            } else {
                // Equal sources are sent once, as when a broadcast view is copied.
                let key = FxBuildHasher.hash_one((from, route.form.bytes, piece.track(VALUE)));
                self.exchange.send(from.tile, route.message(Audience::Tile(to.tile), key));
                inbound.add(Inbound::of(&route));
            }
        }
        self.receive(to.tile, None, inbound);
        self.show(to, size, source_pieces);
        self.record(source_pieces, size, (to, Bytes::ZERO), &[]);
    }

    /// Gathers pieces into one run, and delivers it to each of `receivers`, at a cost in time
    /// that is the sum of their numbers and not the product.
    pub fn multicast(
        &mut self,
        receivers: &[(Place, Bytes)],
        size: u64,
        source_pieces: &[SourcePiece],
    ) {
        let Some(&first) = receivers.first() else { return };
        receivers.iter().for_each(|&(to, _)| self.show(to, size, source_pieces));
        self.record(source_pieces, size, first, receivers);
        let mut routes = std::mem::take(&mut self.routes);
        routes.clear();
        routes.extend(source_pieces.iter().map(|x| (x.from.tile, self.router.route(x, size))));
        routes.sort_by_key(|&(from, _)| from);
        let tiles = receivers.iter().map(|(place, _)| place.tile);
        let chips = self.exchange.chips_of(tiles.clone());

        let delivery = self.exchange.new_multicast(FxBuildHasher.hash_one(first));
        let mut all = Inbound::default();
        for &(from, ref route) in &routes {
            if tiles.clone().any(|tile| tile != from) {
                self.messages += 1;
                let message = route.message(Audience::Multicast(delivery), self.messages);
                self.exchange.send(from, message);
                self.exchange.cross_links(from, &chips, route.form);
            }
            all.add(Inbound::of(route));
        }
        for tile in tiles {
            let start = routes.partition_point(|&(from, _)| from < tile);
            let mut remote = all;
            for (_, route) in routes[start..].iter().take_while(|&&(from, _)| from == tile) {
                remote.remove(Inbound::of(route));
                self.keep_local(tile, route);
            }
            self.receive(tile, Some(delivery), remote);
        }
        self.routes = routes;
    }

    /// Adds the phases, whose names get these suffixes, and gives the transfers.
    pub fn finish(
        self,
        lowering: &mut Lowering,
        exchange_suffix: &'static str,
        copy_suffix: &'static str,
    ) -> Movement {
        let workers = self.machine.workers();
        let (mut times, mut watched, mut vertices) = (Vec::new(), Vec::new(), 0);
        for (tile, OnTile { copies, landing }) in self.tiles.into_vec() {
            if landing > Bytes::ZERO {
                lowering.scratch[0].take(tile, landing);
            }
            if copies.pieces > 0 {
                let resident = lowering.resident.at(tile);
                resident.vertex_state += copies.state_bytes();
                resident.needs_copy_code = true;
                vertices += u64::from(copies.vertices(self.copy, workers));
                times.push((tile, copies.time(self.copy, workers)));
                watched.extend(self.watch.covers(tile).then_some((tile, copies)));
            }
        }
        if let Some(price) = self.exchange.price() {
            self.watch.note_arrivals(lowering);
            push_exchange(lowering, exchange_suffix, price);
        }
        for (tile, copies) in watched {
            self.watch.note_copies(lowering, tile, copies);
        }
        if !times.is_empty() {
            push_copies(lowering, copy_suffix, times, vertices);
        }
        self.movement.map(MovementBuilder::finish).unwrap_or_default()
    }

    fn show(&mut self, to: Place, size: u64, source_pieces: &[SourcePiece]) {
        if self.watch.covers(to.tile) {
            for source_piece in source_pieces {
                let route = self.router.route(source_piece, size);
                self.watch.see(to, source_piece, (size, &route), self.is_foreign);
            }
        }
    }

    fn keep_local(&mut self, tile: TileId, route: &Route) {
        self.tiles.at(tile).add(OnTile { copies: route.as_copy, landing: Bytes::ZERO });
    }

    fn receive(&mut self, tile: TileId, multicast: Option<DeliveryId>, inbound: Inbound) {
        if inbound.landed.pieces > 0 {
            self.tiles.at(tile).add(OnTile { copies: inbound.landed, landing: inbound.landing });
        }
        self.exchange.receive(tile, multicast, inbound.words);
    }

    fn record(
        &mut self,
        source_pieces: &[SourcePiece],
        size: u64,
        (to, offset): (Place, Bytes),
        runs: &[(Place, Bytes)],
    ) {
        let Some(movement) = &mut self.movement else { return };
        for SourcePiece { from, piece } in source_pieces {
            movement.push_transfer((to, (offset.0 / size) as i64), *from, piece);
        }
        let elements: i64 =
            source_pieces.iter().map(|source_piece| source_piece.piece.count()).sum();
        movement.end_delivery(to.tile, size, Bytes(elements as u64 * size), runs);
    }
}

fn push_exchange(lowering: &mut Lowering, suffix: &'static str, price: Price) {
    let machine = lowering.graph.machine();
    lowering.sync(suffix, price.sync, price.ipus);
    let times = price.tiles.into_iter().map(|(tile, (duties, code))| {
        lowering.resident.at(tile).exchange_code += code;
        if let Some(note) = lowering.note_ahead(0, tile) {
            note.costs = duties.costs(machine);
        }
        (tile, duties.time(machine))
    });
    let phase = Phase::new(StepKind::Exchange, suffix, Load::Some(times.collect()))
        .resting_on(price.sync.basis());
    lowering.work.phases.push(Phase { bytes: Some(price.bytes), links: price.links, ..phase });
}

fn push_copies(
    lowering: &mut Lowering,
    suffix: &'static str,
    times: Vec<(TileId, Cycles)>,
    vertices: u64,
) {
    let codelets = [(lowering.options.copy.name.to_owned(), vertices)].into();
    let phase = Phase {
        codelets,
        only_moves: true,
        ..Phase::new(StepKind::Compute, suffix, Load::Some(times.into()))
    };
    lowering.work.phases.push(phase.resting_on(lowering.options.copy.basis));
}
