//! Where an op's results go, how it is scaled, and what it must know of its operands.

use std::sync::Arc;

use ipusim_diagnostic::{Result, diagnostic};
use ipusim_graph::internal::*;
use ipusim_graph::{ComputeSet, Edge, Graph, Init, Tensor};
use ipusim_region::Layout;
use ipusim_vertex::DType;

/// Where a result goes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Out {
    /// Into a tensor that the op creates and lays out, with this name if one is given.
    New(Option<String>),
    /// Into these elements, which may be one of the op's inputs.
    Existing(Tensor),
}

impl Out {
    /// A new tensor that is named after the step.
    pub const NEW: Self = Self::New(None);

    /// The tensor, if it exists.
    pub fn existing(&self) -> Option<&Tensor> {
        match self {
            Self::New(_) => None,
            Self::Existing(tensor) => Some(tensor),
        }
    }

    /// The type that was `asked` for, else that of an existing tensor.
    pub(crate) fn dtype(&self, asked: Option<DType>) -> Option<DType> {
        asked.or(self.existing().map(Tensor::dtype))
    }

    /// The name for a new tensor.
    pub(crate) fn name(&self, graph: &Graph) -> String {
        match self {
            Self::New(Some(name)) => name.clone(),
            _ => graph.label("out"),
        }
    }

    /// The existing tensor, if any, in `shape`, which must be its own but for dimensions of 1.
    pub(crate) fn checked(&self, dtype: DType, shape: &[u64]) -> Result<Option<Tensor>> {
        self.existing().map(|out| reshaped(out, "`out`", dtype, shape)).transpose()
    }

    /// The tensor to write, mapped: by `layout` if it is new or has no mapping yet.
    /// The caller blames the key.
    pub(crate) fn place(
        &self,
        graph: &mut Graph,
        dtype: DType,
        shape: &[u64],
        layout: impl FnOnce(&mut Graph) -> Arc<Layout>,
    ) -> Result<Tensor> {
        let out = match self.checked(dtype, shape)? {
            Some(out) => out,
            None => graph.tensor(self.name(graph), dtype, shape)?,
        };
        if out.is_empty() {
            graph.offer_layout(&out, &graph.linear_layout(dtype, 0));
        } else if !graph.is_mapped(&out) {
            let layout = layout(graph);
            graph.offer_layout(&out, &layout);
        }
        Ok(out)
    }

    /// As [`Out::place`], for an op with no operand to follow. A new tensor needs a `shape`.
    pub(crate) fn place_linearly(
        &self,
        graph: &mut Graph,
        dtype: DType,
        shape: Option<&[u64]>,
    ) -> Result<Tensor> {
        let Some(shape) = shape.or(self.existing().map(Tensor::shape)) else {
            let error =
                diagnostic!(UnknownName, "there is no tensor `{}` to fill", self.name(graph));
            let help = "declare it under `[tensors]`, or give this step a `shape`";
            return Err(error.with_help(help).in_key("out"));
        };
        let linear = |graph: &mut Graph| graph.linear_layout(dtype, shape.iter().product());
        self.place(graph, dtype, shape, linear).map_err(|error| error.in_key("out"))
    }
}

impl From<Tensor> for Out {
    fn from(tensor: Tensor) -> Self {
        Self::Existing(tensor)
    }
}

impl From<&Tensor> for Out {
    fn from(tensor: &Tensor) -> Self {
        Self::Existing(tensor.clone())
    }
}

impl From<&str> for Out {
    fn from(name: &str) -> Self {
        Self::New(Some(name.to_owned()))
    }
}

/// A factor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scale {
    /// Fixed when the graph is built.
    Number(f32),
    /// Read from an f32 tensor of one element.
    Tensor(Tensor),
}

impl Scale {
    pub(crate) fn check(&self) -> Result<()> {
        let error = match self {
            Self::Tensor(scale) if scale.dtype() != DType::F32 => {
                diagnostic!(BadType, "a scale is f32, not {}", scale.dtype())
            }
            Self::Tensor(scale) if scale.len() != 1 => {
                diagnostic!(BadShape, "a scale is one element, not {:?}", scale.shape())
            }
            _ => return Ok(()),
        };
        Err(error.in_key("scale"))
    }

    /// The same scale, copied if writing `out`, which is mapped, would change it.
    pub(crate) fn apart_from(&self, graph: &mut Graph, out: &Tensor) -> Result<Self> {
        match self {
            Self::Tensor(scale) => apart_from(graph, scale, out).map(Self::Tensor),
            number => Ok(number.clone()),
        }
    }

    /// An edge for a vertex's `scale` field, which any tile of `set` may use.
    pub(crate) fn edge(&self, set: &mut ComputeSet) -> Result<Edge> {
        match self {
            Self::Number(scale) => set.constant(DType::F32, 1, Init::Fill((*scale).into())),
            Self::Tensor(scale) => Ok(set.edge(scale)),
        }
    }
}

impl From<f32> for Scale {
    fn from(scale: f32) -> Self {
        Self::Number(scale)
    }
}

impl From<&Tensor> for Scale {
    fn from(scale: &Tensor) -> Self {
        Self::Tensor(scale.clone())
    }
}

/// The operand `name` in `shape`, which must be its own but for dimensions of 1.
pub(crate) fn reshaped(tensor: &Tensor, name: &str, dtype: DType, shape: &[u64]) -> Result<Tensor> {
    if tensor.dtype() != dtype {
        return Err(diagnostic!(BadType, "{name} is {}, but must be {dtype}", tensor.dtype()));
    }
    let is_real = |&&len: &&u64| len != 1;
    if !tensor.shape().iter().filter(is_real).eq(shape.iter().filter(is_real)) {
        return Err(diagnostic!(
            BadShape,
            "{name} has the shape {:?}, but must have {shape:?}",
            tensor.shape()
        ));
    }
    tensor.reshape(shape)
}

/// `input`, or a copy of it if element-wise work into `out` would overwrite an element that
/// another vertex reads. Both are mapped. Reading just the element that is written is safe.
pub(crate) fn unaliased(graph: &mut Graph, input: &Tensor, out: &Tensor) -> Result<Tensor> {
    if !input.overlaps(out) || input.same_elements(out) {
        return Ok(input.clone());
    }
    copy_aside(graph, input, if input.len() == out.len() { out } else { input })
}

/// `input`, or a copy of it if it shares any element with `out`, which is mapped.
pub(crate) fn apart_from(graph: &mut Graph, input: &Tensor, out: &Tensor) -> Result<Tensor> {
    if !input.overlaps(out) {
        return Ok(input.clone());
    }
    graph.settle(input);
    copy_aside(graph, input, input)
}

/// Refuses results of one op that share an element, since only one of them could be right.
pub(crate) fn check_apart<'a>(
    graph: &Graph,
    outs: impl IntoIterator<Item = &'a Out>,
) -> Result<()> {
    let existing = Vec::from_iter(outs.into_iter().filter_map(Out::existing));
    for &dtype in DType::ALL.iter() {
        let alike = existing.iter().filter(|out| out.dtype() == dtype).map(|out| out.flatten());
        let alike = alike.collect::<Result<Vec<_>>>()?;
        if alike.len() > 1
            && let Some((id, _)) = Tensor::concat(&alike, 0)?.repeated_element()
        {
            let name = &graph.def(id).name;
            return Err(diagnostic!(
                WriteConflict,
                "two results would share an element of `{name}`"
            )
            .with_help("give each result elements of its own"));
        }
    }
    Ok(())
}

/// A copy of `input`, laid out as `like`.
pub(crate) fn copy_aside(graph: &mut Graph, input: &Tensor, like: &Tensor) -> Result<Tensor> {
    graph.named("set_aside", |graph| {
        let copy = graph.tensor_with_layout(
            graph.label(""),
            input.dtype(),
            input.shape(),
            graph.layout_of(like),
        )?;
        graph.copy(input, &copy).map(|()| copy)
    })
}

/// The bytes of a tile that a step's `available_memory` stands for.
pub(crate) fn memory_share(graph: &Graph, share: f64) -> Result<u64> {
    if !(share > 0.0 && share <= 1.0) {
        let error =
            diagnostic!(BadValue, "`available_memory` is above 0 and at most 1, not {share}");
        return Err(error.in_key("available_memory"));
    }
    Ok(graph.available_memory(share).0)
}

/// The dimension of `tensor` that a step's `dim` names.
pub(crate) fn dimension(tensor: &Tensor, dim: i64) -> Result<usize> {
    tensor.dimension(dim).map_err(|error| error.in_key("dim"))
}
