//! `[tensors]`: types, shapes, mappings and initial values.

use ipusim_diagnostic::{Knob, Result, diagnostic, nearest, unknown_name};
use ipusim_graph::internal::*;
use ipusim_graph::{Array, Graph, Init, Map, Tensor};
use ipusim_region::TileId;
use ipusim_vertex::{DType, Elements};

use super::Builder;
use super::keys::read_type;
use crate::Overflow;
use crate::errors::{Read, all, join};
use crate::language::{Each, Number, Quantity, Scope, list_file, read_list_file};
use crate::tree::{Data, Entry, Node};

const MAX_MAP_ENTRIES: usize = 4_000_000;
const MAP_KEYS: [&str; 6] = ["linear", "tile", "file", "like", "broadcast_of", "dim"];
const MAP_ENTRY_KEYS: [&str; 4] = ["view", "tile", "each", "where"];
const INIT_GUESSES: [&str; 6] = ["iota", "zeros", "ones", "random", "normal", "uniform"];
const INIT_FORMS: [&str; 4] = ["values", "uniform", "normal", "file"];

impl<'a> Builder<'a> {
    /// All are made before any is mapped, since a mapping may name a later one.
    pub(super) fn declare_tensors(&mut self, entries: &'a [Entry]) {
        self.each(entries, Self::declare);
        self.each(entries, |this, entry| this.bounded(&entry.value, |this| this.describe(entry)));
    }

    fn declare(&mut self, entry: &Entry) -> Read<()> {
        let (name, node) = (&*entry.key, &entry.value);
        self.names.tensors.insert(name.to_owned(), None);
        if name.is_empty() || name != name.trim() {
            let error =
                diagnostic!(BadValue, "a name cannot be empty, nor start or end with a space");
            return Err(entry.blame_key(error));
        }
        if self.graph.remote_place(name).is_some() {
            return Err(entry.blame_key(super::remote::shared_name(name)));
        }
        node.table("a tensor", &["type", "shape", "map", "init", "constant", "scale"], |table| {
            let dtype = table.need("type").and_then(read_type);
            let scope = self.names.scope();
            let shape = table.need("shape").and_then(|node| scope.read_list(node, Number::count));
            let scale = node.get("scale").map_or(Ok(0), |node| scope.read(node, Number::int));
            let (dtype, shape, scale) = join!(dtype, shape, scale)?;
            self.graph.set_origin(node.span.clone());
            table.need("shape")?.check(ipusim_region::checked_len(&shape))?;
            let tensor = node.check(self.graph.scaled_tensor(name, dtype, scale, &shape))?;
            self.names.tensors.insert(name.to_owned(), Some(tensor));
            Ok(())
        })
    }

    fn describe(&mut self, entry: &'a Entry) -> Read<()> {
        let Some(Some(tensor)) = self.names.tensors.get(&*entry.key).cloned() else {
            return Ok(());
        };
        let node = &entry.value;
        let map = node.get("map").map_or(Ok(()), |node| {
            let map = match node.get("file").and_then(|_| list_file(node, self.folder)) {
                Some(path) => {
                    let tiles =
                        self.attached.open(&path?).and_then(|x| read_list_file(x, &entry.key));
                    node.check(tiles.and_then(|tiles| on_tiles(&tiles, &tensor, self.graph)))?
                }
                None => read_map(node, &tensor, self.graph, &mut self.names.scope())?,
            };
            node.check(self.graph.map(&tensor, map))
        });
        let init = node.get("init").map_or(Ok(()), |node| self.init(&entry.key, &tensor, node));
        let constant = node.get("constant").map_or(Ok(()), |node| {
            if self.names.scope().read(node, Number::switch)? {
                node.check(self.graph.make_constant(&tensor))?;
            }
            Ok(())
        });
        join!(map, init, constant).map(drop)
    }

    pub(super) fn init(&mut self, name: &'a str, tensor: &Tensor, node: &'a Node) -> Read<()> {
        if let Data::Table(entries) = &node.data
            && let [Entry { key, value, .. }] = &entries[..]
            && &**key == "file"
        {
            self.init_files.push((name, value));
            return value.text("a path").map(drop);
        }
        let init = self.read_init(tensor, node)?;
        node.check(self.set_init(name, tensor, init))
    }

    /// Any form of `init` but a file.
    pub(super) fn read_init(&mut self, tensor: &Tensor, node: &Node) -> Read<Init> {
        let scope = self.names.scope();
        match &node.data {
            Data::Text(text) if text.trim().eq_ignore_ascii_case("iota") => Ok(Init::Iota),
            Data::Text(text) if scope.is_view(node) && nearest(text, INIT_GUESSES).is_some() => {
                let help = "give a number, \"iota\", or a table such as `{ normal = [0, 1] }`";
                Err(node.blame(unknown_name("`init`", text, ["iota"]).with_help(help)))
            }
            Data::List(_) => Err(node.expected("a number, \"iota\" or `{ values = [...] }`")),
            Data::Table(entries) => {
                node.table("`init`", &INIT_FORMS, |_| Ok(()))?;
                let [Entry { key, value, .. }] = &entries[..] else {
                    let forms = INIT_FORMS.join("`, `");
                    return Err(node.blame(diagnostic!(BadValue, "`init` takes one of `{forms}`")));
                };
                let pair = || match scope.read_list(value, |number| Ok(number.float()))?[..] {
                    [first, second] => Ok((first, second)),
                    _ => Err(value.blame(diagnostic!(BadValue, "`{key}` takes two numbers"))),
                };
                match &**key {
                    "values" => read_values(value, tensor, self.graph, &scope).map(Init::Values),
                    "uniform" => pair().map(|(low, high)| Init::Uniform(low, high)),
                    "normal" => pair().map(|(mean, deviation)| Init::Normal(mean, deviation)),
                    _ => Err(node.blame(
                        diagnostic!(BadValue, "a stream's file is given by {}", Knob::Inputs)
                            .naming(Knob::Inputs),
                    )),
                }
            }
            _ => {
                let value = scope.read(node, Ok)?.float();
                warn_of(Overflow::find(&[value], &[], tensor.dtype().on_host()), node, self.graph);
                Ok(Init::Fill(value))
            }
        }
    }
}

/// `number`, if an element of `dtype` can hold it.
pub(super) fn element(dtype: DType, number: Number) -> Result<f64> {
    let value = Some(number.float()).filter(|&value| dtype.accepts(value));
    value.ok_or_else(|| diagnostic!(BadValue, "{number} is not a value of {dtype}"))
}

fn warn_of(overflow: Option<Overflow>, node: &Node, graph: &mut Graph) {
    if let Some(overflow) = overflow {
        graph.warn(overflow.warning("`init`").at(node.span.clone()));
    }
}

pub(super) fn read_values(
    node: &Node,
    tensor: &Tensor,
    graph: &mut Graph,
    scope: &Scope,
) -> Read<Array> {
    let (mut shape, values) = scope.read_nested(node, &|x| element(tensor.dtype(), x))?;
    warn_of(Overflow::find(&values, &shape, tensor.dtype().on_host()), node, graph);
    let len = values.len() as u64;
    let per_replica = graph.replica_dim().map(|x| [&[x.into()], tensor.shape()].concat());
    if shape.len() == 1 || len == 0 {
        shape = match per_replica {
            Some(shape) if len != tensor.len() && len == shape[0] * tensor.len() => shape,
            _ => tensor.shape().to_vec(),
        };
    }
    node.check(Array::from_elements(
        &shape,
        Elements::from_f64(tensor.dtype().on_host(), values.into_iter()),
    ))
}

pub(super) fn read_map<'a>(
    node: &'a Node,
    tensor: &Tensor,
    graph: &Graph,
    scope: &mut Scope<'a>,
) -> Read<Map> {
    match &node.data {
        Data::Text(text) if text.trim().eq_ignore_ascii_case("linear") => Ok(Map::LINEAR),
        Data::Text(text) => Err(node.blame(unknown_name("mapping", text, ["linear"]))),
        Data::Table(entries) if node.get("view").is_none() => {
            node.table("a mapping", &MAP_KEYS, |_| Ok(()))?;
            match (&entries[..], node.get("broadcast_of"), node.get("dim")) {
                ([_, _], Some(leader), Some(dim)) => {
                    let (leader, index) = (scope.read_view(leader), scope.read(dim, Number::int));
                    let (leader, index) = join!(leader, index)?;
                    let dim = dim.check(leader.dimension(index))?;
                    Ok(Map::BroadcastOf(leader, dim))
                }
                ([Entry { key, value, .. }], None, None) => match &**key {
                    "like" => scope.read_view(value).map(Map::Like),
                    "tile" => {
                        let tiles = scope.evaluate(&scope.formula(value)?)?;
                        value.check(on_tiles(&tiles, tensor, graph))
                    }
                    _ => read_linear(value, scope),
                },
                _ => Err(node.blame(diagnostic!(
                    BadValue,
                    "a mapping takes one of `linear`, `tile`, `file`, `like`, or `broadcast_of` with `dim`"
                ))),
            }
        }
        Data::Table(_) | Data::List(_) => {
            let mut claims = Vec::new();
            all(node.items().iter().map(|entry| claim(entry, tensor, graph, scope, &mut claims)))?;
            Ok(Map::Explicit(claims))
        }
        _ => Err(node.expected("\"linear\", a table such as `{ tile = 0 }`, or a list of entries")),
    }
}

/// One tile for all of `tensor`, or one for each of its elements or of its leading entries.
fn on_tiles(tiles: &Quantity, tensor: &Tensor, graph: &Graph) -> Result<Map> {
    if let Quantity::Number(tile) = tiles {
        return graph.tile(tile.int()?).map(Map::Tile);
    }
    let shape = tiles.shape();
    if !tensor.shape().starts_with(shape) && shape != [tensor.len()] {
        let error = diagnostic!(BadShape, "tiles of shape {shape:?} do not fit {tensor}");
        return Err(error.with_help("give a tile for each element, or for each row"));
    }
    let tiles = tiles.items().iter().enumerate().map(|(place, tile)| {
        let tile = tile.int().and_then(|tile| graph.tile(tile));
        tile.map_err(|error| error.with_note(format!("it is item {place} of its list")))
    });
    tiles.collect::<Result<_>>().map(Map::Tiles)
}

fn read_linear(node: &Node, scope: &Scope) -> Read<Map> {
    node.table("a linear mapping", &["grain", "min_per_tile"], |table| {
        let grain = table.maybe("grain", |node| scope.read(node, Number::count));
        let min_per_tile = table.maybe("min_per_tile", |node| scope.read(node, Number::count));
        let (grain, min_per_tile) = join!(grain, min_per_tile)?;
        Ok(Map::Linear { grain, min_per_tile })
    })
}

/// Adds what one entry of an explicit mapping stands for. Without a `view` it is all of `tensor`.
fn claim<'a>(
    entry: &'a Node,
    tensor: &Tensor,
    graph: &Graph,
    scope: &mut Scope<'a>,
    claims: &mut Vec<(Tensor, TileId)>,
) -> Read<()> {
    let (each, (view, tile)) = entry.table("an entry of a mapping", &MAP_ENTRY_KEYS, |table| {
        Each::read(table, scope, |scope| {
            let view = table.maybe("view", |node| scope.view_formula(node));
            let tile = table.need("tile").and_then(|node| scope.formula(node));
            join!(view, tile)
        })
    })?;
    each.repeat(scope, &mut |scope| {
        if claims.len() >= MAX_MAP_ENTRIES {
            let error = diagnostic!(Limit, "a mapping has more than {MAX_MAP_ENTRIES} entries");
            return Err(entry.blame(error));
        }
        let view = view.as_ref().map_or_else(|| Ok(tensor.clone()), |x| scope.evaluate_view(x));
        let tile =
            scope.evaluate_as(&tile, Number::int).and_then(|x| tile.node.check(graph.tile(x)));
        claims.push(join!(view, tile)?);
        Ok(())
    })
}
