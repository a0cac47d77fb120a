//! A graph that is never run, on which the pieces of a draft are tried one by one.

use std::ops::Range;
use std::path::Path;

use ipusim_diagnostic::Diagnostics;
use ipusim_graph::internal::*;
use ipusim_graph::{CodeletRef, Graph, Tensor};
use ipusim_region::TileId;
use ipusim_vertex::Family;
use rustc_hash::FxHashMap;

use super::codelets::Codelets;
use super::{Builder, Lazy, StepType, step_types, tensors};
use crate::errors::Read;
use crate::language::{Names, Params};
use crate::tree::{Data, Entry, Node};
use crate::{Attached, LoadOptions};

/// What a step may name besides tensors. Only the names matter, since each was tried as it came.
#[derive(Default)]
pub(crate) struct Callees<'a> {
    pub compute_sets: Vec<&'a str>,
    pub programs: Vec<&'a str>,
}

pub(crate) struct Scratch {
    graph: Graph,
    names: Names,
    step_types: Vec<StepType>,
    codelets: Codelets,
    no_arrays: Attached,
    nothing: Node,
}

impl Scratch {
    /// `graph` is empty.
    pub fn new(graph: Graph, families: &[Family]) -> Self {
        let (mut names, errors) = (Names::default(), &mut Diagnostics::default());
        let params =
            Params::declare(&[], std::path::Path::new(""), graph.machine(), &mut names, errors);
        params.define_all(graph.num_tiles(), &mut names, errors);
        Self {
            graph,
            names,
            step_types: step_types(),
            codelets: Codelets::new(families),
            no_arrays: Attached::default(),
            nothing: Node { data: Data::List([].into()), span: None },
        }
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn names(&self) -> &Names {
        &self.names
    }

    pub fn step_types(&self) -> &[StepType] {
        &self.step_types
    }

    pub fn set_codelets(&mut self, families: &[Family]) {
        self.codelets = Codelets::new(families);
    }

    pub fn codelet(&mut self, name: &Node) -> Read<CodeletRef> {
        self.codelets.named_by(name)
    }

    /// Maps what is unmapped under `tensor`, and gives its [`Scratch::runs`].
    pub fn settled_runs(&mut self, tensor: &Tensor) -> Read<Vec<(TileId, Range<i64>)>> {
        Ok(ipusim_region::bounded(|| {
            self.graph.settle(tensor);
            self.runs(tensor)
        })?)
    }

    /// Declares a tensor, in place of any of its name.
    pub fn tensor(&mut self, entry: &Entry, attached: Attached) -> Read<()> {
        let earlier = self.names.tensors.get(&*entry.key).cloned();
        let options = LoadOptions { attached, ..LoadOptions::default() };
        let tried = self.attempt(Callees::default(), Some(&options.attached), entry, |this, x| {
            this.declare_tensors(std::slice::from_ref(x));
            this.load_values(&options, None);
            Ok(())
        });
        tried.inspect_err(|_| match earlier {
            Some(earlier) => drop(self.names.tensors.insert(entry.key.to_string(), earlier)),
            None => drop(self.names.tensors.remove(&*entry.key)),
        })
    }

    pub fn remote_buffer(&mut self, entry: &Entry, attached: Attached) -> Read<()> {
        let known = self.graph.remote_buffers().len();
        let options = LoadOptions { attached, ..LoadOptions::default() };
        let tried = self.attempt(Callees::default(), Some(&options.attached), entry, |this, x| {
            this.declare_remote(x).map(|()| this.load_values(&options, None))
        });
        tried.inspect_err(|_| self.graph.keep_remote_buffers(known))
    }

    /// Tries entries of an explicit mapping, which need not cover `tensor` yet.
    pub fn map_entries(&mut self, tensor: &Tensor, entries: &Node) -> Read<()> {
        self.attempt(Callees::default(), None, entries, |this, entries| {
            this.bounded(entries, |this| {
                tensors::read_map(entries, tensor, this.graph, &mut this.names.scope()).map(drop)
            })
        })
    }

    /// The runs of elements that share a tile, in a tensor that is mapped.
    pub fn runs(&self, tensor: &Tensor) -> Vec<(TileId, Range<i64>)> {
        let mut runs = Vec::new();
        for (tile, _, piece) in self.graph.placement(tensor) {
            let indices = piece.track(0);
            let len = indices.run_len();
            indices.run_starts().for_each(&mut |[start]| runs.push((tile, start..start + len)));
        }
        runs
    }

    pub fn vertices(&mut self, list: &Node) -> Read<()> {
        self.attempt(Callees::default(), None, list, |this, list| {
            this.bounded(list, |this| {
                let set = this.vertices("", list)?;
                list.check(this.graph.check_compute_set(&set))
            })
        })
    }

    /// Tries a step that would create the tensors `new`.
    pub fn step(&mut self, step: &Node, callees: Callees, new: &[String]) -> Read<()> {
        let streams = self.graph.streams().len();
        let tried = self.attempt(callees, None, step, |this, step| {
            this.bounded(step, |this| this.add_step(step))
        });
        tried.inspect_err(|_| {
            self.forget(new);
            if self.graph.streams().len() > streams {
                self.start_again(streams);
            }
        })
    }

    pub fn forget(&mut self, tensors: &[String]) {
        tensors.iter().for_each(|name| drop(self.names.tensors.remove(name)));
    }

    pub fn output(&mut self, output: &Node) -> Read<()> {
        self.attempt(Callees::default(), None, output, |this, output| this.add_output(output))
    }

    fn attempt<T>(
        &mut self,
        callees: Callees,
        attached: Option<&Attached>,
        piece: &T,
        add: impl for<'a> FnOnce(&mut Builder<'a>, &'a T) -> Read<()>,
    ) -> Read<()> {
        fn empty<'a, Id>(names: Vec<&'a str>, list: &'a Node) -> FxHashMap<&'a str, Lazy<'a, Id>> {
            names.into_iter().map(|name| (name, Lazy::Unused(list))).collect()
        }
        let streams = self.graph.streams().len();
        let mut builder = Builder {
            graph: &mut self.graph,
            names: &mut self.names,
            errors: Diagnostics::default(),
            folder: Path::new(""),
            attached: attached.unwrap_or(&self.no_arrays),
            step_types: &self.step_types,
            codelets: &mut self.codelets,
            compute_sets: empty(callees.compute_sets, &self.nothing),
            programs: empty(callees.programs, &self.nothing),
            functions: FxHashMap::default(),
            init_files: Vec::new(),
            depth: 0,
            is_cut_off: false,
        };
        let added = add(&mut builder, piece);
        let Builder { mut errors, is_cut_off, .. } = builder;
        if is_cut_off {
            self.start_again(streams);
        }
        let failed = added.map_err(|found| errors.extend(found)).is_err();
        if failed || errors.has_errors() { Err(errors) } else { Ok(()) }
    }

    /// Replaces a graph that a refused piece has spoilt by one with the same tensors, remote buffers
    /// and outputs, and with its first `streams`. The layouts are lost, which only the real graph needs.
    fn start_again(&mut self, streams: usize) {
        const KNOWN: &str = "the old graph took the same";
        let machine = self.graph.machine().clone();
        let fresh = match self.graph.replica_dim() {
            Some(replicas) => Graph::replicated(machine, replicas).expect(KNOWN),
            None => Graph::new(machine),
        };
        let (old, graph) = (std::mem::replace(&mut self.graph, fresh), &mut self.graph);
        for (name, known) in &mut self.names.tensors {
            let Some(tensor) = known else { continue };
            let is_constant = old.check_all_writable(tensor).is_err();
            *tensor = graph
                .scaled_tensor(name, tensor.dtype(), tensor.scale().into(), tensor.shape())
                .expect(KNOWN);
            if is_constant {
                graph.make_constant(tensor).expect(KNOWN);
            }
        }
        for stream in &old.streams()[..streams] {
            let end = graph
                .scaled_tensor("", stream.dtype, stream.scale.into(), &stream.shape)
                .expect(KNOWN);
            match stream.incoming {
                true => graph.stream_in(&stream.name, &end).expect(KNOWN),
                false => graph.stream_out(&end, &stream.name).expect(KNOWN),
            }
        }
        for buffer in old.remote_buffers() {
            graph
                .remote_buffer(&buffer.name, buffer.dtype, &buffer.shape, buffer.rows)
                .expect(KNOWN);
        }
        for output in old.outputs() {
            let tensor = graph.tensor("", output.dtype, &[]).expect(KNOWN);
            graph.output(&output.name, &tensor).expect(KNOWN);
        }
    }
}
