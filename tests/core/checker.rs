//! Confirms the first two invariants of a schedule, sharing no logic with the scheduler.
//!
//! It gives each tile a memory of labels, one for each byte, saying which version of which element
//! the byte is part of. It then follows the program, and demands that:
//!
//! 1. whatever is read is found at its address, so no live byte was overwritten, and no address is
//!    above what the memory figures report for its tile;
//! 2. a vertex finds everything in its own tile's memory, and bytes change tile only in a step
//!    that is charged an exchange on both tiles;
//! 3. each field lies in the region, and apart from the fields, that its codelet asks for.

use std::collections::HashMap;

use ipusim::{Bytes, Graph, Tensor, TileId};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, EdgeSource, VertexId};
use ipusim_region::{Piece, TensorId};
use ipusim_schedule::{
    Body, CopyCodelet, Movement, Node, Options, Place, ProgramId, Purpose, Schedule, SiteId, Task,
    Work,
};

use crate::support::elements;

type Element = (usize, usize);
type Address = (TileId, u64);
/// A version of an element, and which of its bytes.
type Label = (u64, u64);
type Checked<T = ()> = Result<T, String>;

struct Checker<'a> {
    schedule: &'a Schedule,
    reported: Vec<Bytes>,
    homes: HashMap<Element, (TileId, u64)>,
    /// The inverse of `homes`.
    owners: HashMap<(usize, TileId, u64), usize>,
    versions: HashMap<Element, u64>,
    next_version: u64,
    memory: HashMap<Address, Label>,
}

/// Branches and loops go as they are expected to.
pub fn verify(graph: Graph) -> Checked {
    let copy = CopyCodelet {
        basis: ipusim::Basis::Silicon,
        name: "Copy",
        code_bytes: Bytes(8),
        worker_cycles: |runs, bytes, _| 9 + runs * bytes,
    };
    let options = Options {
        purpose: Purpose::OneRun,
        is_lenient: false,
        host_memory: ipusim::Bytes::MAX,
        copy,
        progress: &|_, _| Ok(()),
    };
    let schedule = Schedule::new(graph, options).map_err(|errors| errors.to_string())?;
    let graph = schedule.graph();
    let mut checker = Checker {
        schedule: &schedule,
        reported: schedule.memory_by_tile().unwrap().by_tile.unwrap(),
        homes: HashMap::new(),
        owners: HashMap::new(),
        versions: HashMap::new(),
        next_version: 0,
        memory: HashMap::new(),
    };
    for (id, def) in graph.tensors().iter().enumerate() {
        for (tile, piece) in def.layout().unwrap().pieces() {
            piece.for_each(&mut |[index, slot]| {
                checker.homes.insert((id, index as usize), (tile, slot as u64));
                checker.owners.insert((id, tile, slot as u64), index as usize);
            });
        }
        if def.init.is_some() {
            for element in elements(&graph.whole(TensorId(id as u32))) {
                checker.write(element, checker.home(element)?);
            }
        }
    }
    checker.block(schedule.tree().program(ProgramId::MAIN))
}

impl Checker<'_> {
    fn block(&mut self, block: &Body) -> Checked {
        block.nodes.iter().try_for_each(|node| match node {
            Node::Site(site) => self.site(*site),
            Node::Repeat { times, body } => (0..*times).try_for_each(|_| self.block(body)),
            Node::Staggered { rounds, parts, .. } => (0..*rounds).try_for_each(|round| {
                let mut running = parts.iter().filter(|(own, _)| own.contains(&round));
                running.try_for_each(|(_, part)| self.block(part))
            }),
            Node::While { test, body, expect, .. } => {
                (0..expect.unwrap())
                    .try_for_each(|_| self.site(*test).and_then(|()| self.block(body)))?;
                self.site(*test)
            }
            Node::Branch { test, bodies, expect, .. } => {
                self.site(*test).and_then(|()| self.block(&bodies[expect.unwrap()]))
            }
        })
    }

    fn site(&mut self, site: SiteId) -> Checked {
        let (schedule, work) = (self.schedule, self.schedule.work(site));
        match schedule.tree().task(site) {
            Task::Execute(set) => self.execute(site, schedule.graph().compute_set(*set)),
            Task::Copy(from, to, _) => {
                self.expect_at_home(elements(from))?;
                let versions: Vec<u64> =
                    elements(from).iter().map(|element| self.versions[element]).collect();
                self.perform(site, &work.before)?;
                self.perform(site, &work.after)?;
                self.versions.extend(elements(to).into_iter().zip(versions));
                self.expect_at_home(elements(to))
            }
            Task::Handover(pairs) => {
                let [from, to] =
                    [0, 1].map(|end| Vec::from_iter(pairs.iter().flat_map(|x| elements(&x[end]))));
                self.expect_at_home(from.clone())?;
                let versions = Vec::from_iter(from.iter().map(|element| self.versions[element]));
                self.perform(site, &work.before)?;
                self.versions.extend(to.iter().copied().zip(versions));
                self.expect_at_home(to)
            }
            Task::StreamIn(_, to) | Task::Reserve(to) => elements(to)
                .into_iter()
                .try_for_each(|element| self.home(element).map(|at| self.write(element, at))),
            Task::Remote(copy) => {
                self.expect_at_home(copy.rows.tensor().map(elements).unwrap_or_default())?;
                if !copy.is_load {
                    return self.expect_at_home(elements(&copy.tensor));
                }
                let mut loaded = elements(&copy.tensor).into_iter();
                loaded.try_for_each(|element| self.home(element).map(|at| self.write(element, at)))
            }
            Task::WriteUndef(_) | Task::Directive(_) => Ok(()),
            Task::StreamOut(view, _)
            | Task::Print(view)
            | Task::Test(view)
            | Task::Output(view) => self.expect_at_home(elements(view as &Tensor)),
        }
    }

    fn execute(&mut self, site: SiteId, set: &ComputeSet) -> Checked {
        let work = self.schedule.work(site);
        self.perform(site, &work.before)?;
        let mut writes = Vec::new();
        for &vertex in &work.vertices {
            let tile = set.vertices()[vertex.0 as usize].tile;
            self.check_placement(set, vertex, work)?;
            for (field, edge) in set.connections(vertex) {
                let operand = work.operands[edge];
                for (place, element) in self.edge_elements(set, edge) {
                    let offset = operand.offset.0 + place * self.size(element);
                    let address = self.address(
                        Place { buffer: operand.buffer, tile },
                        offset,
                        self.size(element),
                    )?;
                    if place == 0 && address.1 % u64::from(field.align) != 0 {
                        return Err(format!("{vertex:?} has a misaligned `{}`", field.name));
                    }
                    if field.role.reads() {
                        self.expect(element, address)?;
                    }
                    writes.extend(field.role.writes().then_some((element, address)));
                }
            }
        }
        writes.iter().for_each(|&(element, address)| self.write(element, address));
        self.perform(site, &work.after)?;
        self.expect_at_home(writes.into_iter().map(|(element, _)| element).collect())
    }

    fn check_placement(&self, set: &ComputeSet, vertex: VertexId, work: &Work) -> Checked {
        let (machine, signature) =
            (self.schedule.graph().machine(), set.codelet_of(vertex).signature());
        let bank =
            machine.bytes_per_tile().0.div_ceil(machine.memory_banks().into()).next_multiple_of(16);
        let plain = u64::from(machine.plain_memory_banks());
        let element =
            |at: u64| if at / bank < plain { at / bank } else { plain + (at / bank - plain) / 2 };
        let mut elements = HashMap::<&str, Vec<u64>>::new();
        for (field, edge) in set.connections(vertex) {
            let (operand, extent) = (work.operands[edge], set.edges()[edge].extent());
            let Some(last) = (extent.len * extent.dtype.size()).checked_sub(1) else { continue };
            let place =
                Place { buffer: operand.buffer, tile: set.vertices()[vertex.0 as usize].tile };
            let (_, start) = self.address(place, operand.offset.0, last + 1)?;
            if element(start) < if field.is_interleaved { plain } else { 1 } {
                return Err(format!(
                    "`{}` of {vertex:?} is in code, or not interleaved",
                    field.name
                ));
            }
            elements.entry(&field.name).or_default().extend(element(start)..=element(start + last));
        }
        for pair in &signature.apart {
            let [one, other] =
                pair.map(|id| elements.get(&*signature.fields[usize::from(id.0)].name));
            if one.zip(other).is_some_and(|(one, other)| one.iter().any(|x| other.contains(x))) {
                return Err(format!("{pair:?} of {vertex:?} share a memory element"));
            }
        }
        Ok(())
    }

    fn edge_elements(&self, set: &ComputeSet, edge: usize) -> Vec<(u64, Element)> {
        let edge = set.edges()[edge];
        let pieces: Vec<(TensorId, Option<TileId>, Piece)> = match edge.source() {
            EdgeSource::Slots { tensor, tile, first } if edge.extent().len > 0 => {
                vec![(tensor, Some(tile), Piece::run([0, first as i64], edge.extent().len as i64))]
            }
            EdgeSource::Region(region) => set
                .pieces_of(region)
                .iter()
                .map(|part| (part.tensor, part.tile, part.piece.clone()))
                .collect(),
            _ => Vec::new(),
        };
        let mut listed = Vec::new();
        for (tensor, tile, piece) in pieces {
            piece.for_each(&mut |[place, at]| {
                let index = tile
                    .map_or(at as usize, |tile| self.owners[&(tensor.index(), tile, at as u64)]);
                listed.push((place as u64, (tensor.index(), index)));
            });
        }
        listed
    }

    fn perform(&mut self, site: SiteId, movement: &Movement) -> Checked {
        // Each destination byte, with its source.
        let mut moves: Vec<(Address, Address)> = Vec::new();
        for delivery in movement.deliveries() {
            let (size, first) = (delivery.element_size, moves.len());
            for (transfer, dims) in movement.transfers(delivery) {
                let mut pairs = Vec::new();
                Piece { base: transfer.base, dims: dims.into() }
                    .for_each(&mut |pair| pairs.push(pair));
                for [to, from] in pairs {
                    let (to, from) = (
                        self.address(transfer.to, to as u64 * size, size)?,
                        self.address(transfer.from, from as u64 * size, size)?,
                    );
                    moves.extend(
                        (0..size).map(|byte| ((to.0, to.1 + byte), (from.0, from.1 + byte))),
                    );
                }
            }
            let runs = movement
                .multicast(delivery)
                .map(|(place, offset)| self.address(place, offset.0, delivery.bytes.0));
            let runs: Vec<Address> = runs.collect::<Checked<_>>()?;
            let gathered = moves[first..].to_vec();
            for &(tile, start) in runs.iter().skip(1) {
                moves.extend(
                    gathered.iter().map(|&((_, at), from)| ((tile, start + at - runs[0].1), from)),
                );
            }
        }

        let exchanges: Vec<Vec<TileId>> = self.schedule.work(site).exchanges().collect();
        let written: HashMap<Address, Address> = moves.iter().copied().collect();
        if written.len() < moves.len() || moves.iter().any(|(_, from)| written.contains_key(from)) {
            return Err("the transfers of one movement overlap".to_owned());
        }
        for (to, from) in moves {
            if to.0 != from.0
                && !exchanges.iter().any(|tiles| tiles.contains(&to.0) && tiles.contains(&from.0))
            {
                return Err(format!(
                    "data goes from tile {} to tile {} with no exchange",
                    from.0, to.0
                ));
            }
            self.memory.insert(to, *self.memory.get(&from).ok_or("a transfer reads nothing")?);
        }
        Ok(())
    }

    fn address(&self, place: Place, offset: u64, len: u64) -> Checked<Address> {
        let block = self
            .schedule
            .allocation()
            .block(place)
            .ok_or_else(|| format!("{place:?} has no address"))?;
        let reported = self.reported[place.tile.index()];
        if block.start.0 + offset + len > block.end.min(reported).0 {
            return Err(format!(
                "{place:?} is used past its end, or past its tile's reported {reported} bytes"
            ));
        }
        Ok((place.tile, block.start.0 + offset))
    }

    fn size(&self, (tensor, _): Element) -> u64 {
        self.schedule.graph().tensors()[tensor].dtype.size()
    }

    fn home(&self, element: Element) -> Checked<Address> {
        let ((tile, slot), size) = (self.homes[&element], self.size(element));
        self.address(Place { buffer: TensorId(element.0 as u32).into(), tile }, slot * size, size)
    }

    fn write(&mut self, element: Element, (tile, start): Address) {
        self.next_version += 1;
        self.versions.insert(element, self.next_version);
        let version = self.next_version;
        self.memory
            .extend((0..self.size(element)).map(|byte| ((tile, start + byte), (version, byte))));
    }

    fn expect(&self, element: Element, (tile, start): Address) -> Checked {
        let version =
            *self.versions.get(&element).ok_or_else(|| format!("{element:?} was never written"))?;
        match (0..self.size(element))
            .all(|byte| self.memory.get(&(tile, start + byte)) == Some(&(version, byte)))
        {
            true => Ok(()),
            false => Err(format!("{element:?} is not at address {start} of tile {tile}")),
        }
    }

    fn expect_at_home(&self, elements: Vec<Element>) -> Checked {
        elements.into_iter().try_for_each(|element| self.expect(element, self.home(element)?))
    }
}
