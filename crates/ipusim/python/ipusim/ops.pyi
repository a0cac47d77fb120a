"""Every op and simple step. `cargo xtask stubs` writes this file from the registry."""

from collections.abc import Mapping, Sequence
from typing import Literal, SupportsFloat, SupportsIndex

from numpy.typing import DTypeLike

from . import Graph, Tensor

def all_gather(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    group_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Gives each replica the values of all in its group of consecutive replicas.

    Args:
        in_: Each replica's own values.
        out: Those of the group, along a new first dimension. One that exists needs only as many
            elements.
        group_size: The replicas in each group; all by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def all_reduce(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    operation: Literal["add", "square_add", "log_add", "mul", "min", "max", "logical_and", "logical_or"] | None = None,
    group_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Combines a tensor across each group of consecutive replicas, over the links between IPUs.

    Args:
        in_: Each replica's own values.
        out: The group's result, on each of its replicas. A new one is laid out as `in` is.
        operation: How values are combined; `add` by default.
        group_size: The replicas in each group; all by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def arg_max(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    last: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The index of the greatest element along one dimension.

    Args:
        in_: The elements: f32, f16 or i32. A NaN counts as the extreme.
        out: The indices, as i32, in the shape of `in` without `dim`.
        dim: The dimension that is searched; the last by default.
        last: Whether a tie goes to the last index, and not the first; false by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def arg_min(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    last: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The index of the least element along one dimension.

    Args:
        in_: The elements: f32, f16 or i32. A NaN counts as the extreme.
        out: The indices, as i32, in the shape of `in` without `dim`.
        dim: The dimension that is searched; the last by default.
        last: Whether a tie goes to the last index, and not the first; false by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def batch_norm(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    eps: SupportsFloat | None = None,
    unbiased: bool | None = None,
    stable: bool | None = None,
    partials: DTypeLike | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""Normalises each channel over the batch: `norm_statistics`, `norm_whiten` and `normalise`.

    Args:
        in_: x, which is [batch, channels, …], and for each channel gamma and beta.
        out: y, mean and inv_std.
        eps: Is added to the variance; 1e-5 by default.
        unbiased: Whether the variance is scaled by n / (n − 1); false by default.
        stable: Whether the mean is subtracted before squaring; false by default.
        partials: The type of the mean of the squares; f32 by default.
        norm_size: The batch that shares statistics across replicas. Only a batch norm has any
            to share.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def batch_norm_grad(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    in4: Tensor,
    in5: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""The gradients of `batch_norm`.

    Args:
        in_: x, dy, gamma, and the mean and inv_std of the forward pass.
        out: dx, dgamma and dbeta. The last two are sums over the replica's own batch.
        norm_size: As in the forward pass.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def cast(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    type: DTypeLike | None = None,
    scale: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Converts elements to another type, rounding to nearest even. A finite value past the range
    of f16 or of an 8-bit float follows the machine's `f16_overflow`. To the same type it is a
    copy.

    Args:
        in_: The elements to convert.
        out: The result. A new one is laid out as `in` is.
        type: The type of the result; by default that of an existing `out`.
        scale: The scale of a result in 8-bit floats; by default that of an existing `out`, or
            else 0.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def clip(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    min: SupportsFloat | None = None,
    max: SupportsFloat | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Limits each element to a range: min(max(x, `min`), `max`). For f16 the bounds are first
    limited to ±65504, so an infinity comes out finite.

    Args:
        in_: The elements to limit.
        out: The result, which may be `in`. A new one is laid out as `in` is.
        min: The lower bound; −∞ by default.
        max: The upper bound; +∞ by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def clip_grad(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    min: SupportsFloat | None = None,
    max: SupportsFloat | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of `clip`: dy × (y ≠ `min`) × (y ≠ `max`). An input that lay exactly on a bound
    gets none, and a NaN in dy survives.

    Args:
        in_: dy, and the clip's output y.
        out: dx. A new one is laid out as an operand is.
        min: The clip's lower bound; −∞ by default.
        max: The clip's upper bound; +∞ by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def conv(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    stride: Sequence[SupportsIndex] | SupportsIndex | None = None,
    dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    input_dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_lower: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_upper: Sequence[SupportsIndex] | SupportsIndex | None = None,
    groups: SupportsIndex | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    pass_: Literal["inference_fwd", "training_fwd", "training_bwd", "training_wu"] | None = None,
    method: Literal["amp", "slic", "horizontal_mac", "vertical_mac", "outer_product"] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Cross-correlates activations with weights, over one to three field dimensions.

    Args:
        in_: x, as [batch, channels, field…], and w, as [output channels, channels / groups,
            kernel…].
        out: The result. A new one stays where it is computed.
        stride: The step of the kernel along each field dimension; 1 by default.
        dilation: The distance between the kernel's elements; 1 by default.
        input_dilation: The distance between the elements of x, with zeros between them; 1 by
            default.
        padding: The zeros at both ends of each field dimension; none by default.
        padding_lower: The zeros before each field dimension, in place of `padding`.
        padding_upper: The zeros after each field dimension, in place of `padding`.
        groups: The number of separate convolutions, each of adjacent channels; 1 by default.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
            For 8-bit floats it is always f16.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        pass_: Which pass of a layer this is: a hint that lets its passes agree on layouts.
        method: The only kind of vertex that the planner may use. By default it picks.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def conv_input_grad(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    field: Sequence[SupportsIndex] | SupportsIndex,
    out: Tensor | str | None = None,
    stride: Sequence[SupportsIndex] | SupportsIndex | None = None,
    dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    input_dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_lower: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_upper: Sequence[SupportsIndex] | SupportsIndex | None = None,
    groups: SupportsIndex | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    pass_: Literal["inference_fwd", "training_fwd", "training_bwd", "training_wu"] | None = None,
    method: Literal["amp", "slic", "horizontal_mac", "vertical_mac", "outer_product"] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of a convolution's activations. Its keys are those of the forward convolution.

    Args:
        in_: dy, the gradient of the forward result, and w.
        field: The field of x.
        out: The result. A new one stays where it is computed.
        stride: The step of the kernel along each field dimension; 1 by default.
        dilation: The distance between the kernel's elements; 1 by default.
        input_dilation: The distance between the elements of x, with zeros between them; 1 by
            default.
        padding: The zeros at both ends of each field dimension; none by default.
        padding_lower: The zeros before each field dimension, in place of `padding`.
        padding_upper: The zeros after each field dimension, in place of `padding`.
        groups: The number of separate convolutions, each of adjacent channels; 1 by default.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
            For 8-bit floats it is always f16.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        pass_: Which pass of a layer this is: a hint that lets its passes agree on layouts.
        method: The only kind of vertex that the planner may use. By default it picks.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def conv_weight_grad(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    kernel: Sequence[SupportsIndex] | SupportsIndex,
    out: Tensor | str | None = None,
    update: bool | None = None,
    scale: SupportsFloat | Tensor | None = None,
    stride: Sequence[SupportsIndex] | SupportsIndex | None = None,
    dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    input_dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_lower: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_upper: Sequence[SupportsIndex] | SupportsIndex | None = None,
    groups: SupportsIndex | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    pass_: Literal["inference_fwd", "training_fwd", "training_bwd", "training_wu"] | None = None,
    method: Literal["amp", "slic", "horizontal_mac", "vertical_mac", "outer_product"] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of a convolution's weights. Its keys are those of the forward convolution.

    Args:
        in_: dy, the gradient of the forward result, and x.
        kernel: The size of the kernel.
        out: The result. A new one stays where it is computed.
        update: Whether to add `scale` × the gradient to an existing `out`; false by default.
        scale: The factor of an update; 1 by default.
        stride: The step of the kernel along each field dimension; 1 by default.
        dilation: The distance between the kernel's elements; 1 by default.
        input_dilation: The distance between the elements of x, with zeros between them; 1 by
            default.
        padding: The zeros at both ends of each field dimension; none by default.
        padding_lower: The zeros before each field dimension, in place of `padding`.
        padding_upper: The zeros after each field dimension, in place of `padding`.
        groups: The number of separate convolutions, each of adjacent channels; 1 by default.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
            For 8-bit floats it is always f16.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        pass_: Which pass of a layer this is: a hint that lets its passes agree on layouts.
        method: The only kind of vertex that the planner may use. By default it picks.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def copy(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Copies elements in row-major order.

    Args:
        in_: The elements to read.
        out: As many elements of the same type. A new one has the shape of `in`.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def cumsum(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    exclusive: bool | None = None,
    reverse: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The running sum along one dimension. Floats are summed in f32, and integers wrap round.

    Args:
        in_: The terms: floats or integers.
        out: The sums, which may be `in`. New ones are laid out as `in` is.
        dim: The dimension that is summed along; the last by default.
        exclusive: Whether each term is left out of its own sum; false by default.
        reverse: Whether the sums run from the end; false by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def cycle_stamp(
    *,
    out: Tensor | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Reads the cycles so far, at no cost.

    Args:
        out: Two u32, the low word first. Without them it is shown on standard error.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def dynamic_slice(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    size: SupportsIndex,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Consecutive entries along one dimension, from an offset that is known at run time.

    Args:
        in_: The tensor, and the offset: one integer. The slice must lie wholly inside.
        size: The number of entries.
        out: The slice.
        dim: The dimension that is sliced; 0 by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def dynamic_update(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The reverse of `dynamic_slice`: overwrites consecutive entries along one dimension.

    Args:
        in_: The slice, and its offset: one integer. The slice must lie wholly inside.
        out: The tensor to update, which must exist.
        dim: The dimension that is sliced; 0 by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def fill(
    *,
    value: SupportsFloat,
    out: Tensor | str | None = None,
    type: DTypeLike | None = None,
    shape: Sequence[SupportsIndex] | SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Sets every element to one value.

    Args:
        value: The value.
        out: The elements to set. A new tensor needs `shape`, and is mapped linearly.
        type: The type of a new `out`; f32 by default.
        shape: The shape of a new `out`.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def gather(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    available_memory: SupportsFloat | None = None,
    minimise: Literal["cycles", "memory"] | None = None,
    worst_case: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""NumPy's `take`: the entries of a table, along one dimension, that the indices name.

    Args:
        in_: The table, and integer indices of any shape. A negative one counts from the end.
        out: The result: the table's shape, with that of the indices in place of `dim`.
        dim: The dimension that is indexed; 0 by default.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        minimise: What the plan is chosen for. By default it is `memory` for a table that a
            graph file both gathers from and adds to, and else `cycles`.
        worst_case: Whether it is charged as if all the indices named one row, and not as if
            they were spread evenly. By default it is so where `memory` is minimised.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def group_norm(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    groups: SupportsIndex,
    out: Sequence[Tensor | str] | None = None,
    eps: SupportsFloat | None = None,
    unbiased: bool | None = None,
    stable: bool | None = None,
    partials: DTypeLike | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""Normalises each group of adjacent channels of each sample. Statistics are [batch × groups].

    Args:
        in_: x, which is [batch, channels, …], and for each channel gamma and beta.
        groups: The number of groups, which divides the channels.
        out: y, mean and inv_std.
        eps: Is added to the variance; 1e-5 by default.
        unbiased: Whether the variance is scaled by n / (n − 1); false by default.
        stable: Whether the mean is subtracted before squaring; false by default.
        partials: The type of the mean of the squares; f32 by default.
        norm_size: The batch that shares statistics across replicas. Only a batch norm has any
            to share.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def group_norm_grad(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    in4: Tensor,
    in5: Tensor,
    /,
    *,
    groups: SupportsIndex,
    out: Sequence[Tensor | str] | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""The gradients of `group_norm`.

    Args:
        in_: x, dy, gamma, and the mean and inv_std of the forward pass.
        groups: The number of groups, which divides the channels.
        out: dx, dgamma and dbeta. The last two are sums over the replica's own batch.
        norm_size: As in the forward pass.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def gru(
    *in_: Tensor,
    out: Sequence[Tensor | str] | None = None,
    activations: Sequence[str] | str | None = None,
    linear_before_reset: bool | None = None,
    initial_h: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] | None = None,
    clip: SupportsFloat | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor]:
    r"""A layer of gated recurrent units, as a loop over the steps. Its gates are in the order
    update, reset, candidate.

    Args:
        in_: x [steps, batch, inputs], of f32 or f16; w [directions, gates × hidden, inputs]; r
            [directions, gates × hidden, hidden]; and perhaps b [directions, 2 × gates ×
            hidden], which has the biases of w and then those of r.
        out: y [steps, directions, batch, hidden], and the last h [directions, batch, hidden].
        activations: For the gates and the candidate: names such as `tanh`, or expressions in
            `_1`. By default sigmoid, tanh. The reverse direction may have two of its own.
        linear_before_reset: Whether the reset gate comes after the product with r, as in
            PyTorch; false by default.
        initial_h: The first h [directions, batch, hidden]; zeros by default.
        sequence_lens: The steps of each of the batch, as i32. Past them y is 0 and the state
            stays.
        direction: By default `forward`, or `bidirectional` if w has two directions.
        clip: Holds what goes into each gate's activation within ± this.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
        available_memory: The share of a tile's memory for a product's temporaries; 0.6 by
            default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def layer_norm(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    eps: SupportsFloat | None = None,
    unbiased: bool | None = None,
    stable: bool | None = None,
    partials: DTypeLike | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""Normalises each sample: a `group_norm` of one group.

    Args:
        in_: x, which is [batch, channels, …], and for each channel gamma and beta.
        out: y, mean and inv_std.
        eps: Is added to the variance; 1e-5 by default.
        unbiased: Whether the variance is scaled by n / (n − 1); false by default.
        stable: Whether the mean is subtracted before squaring; false by default.
        partials: The type of the mean of the squares; f32 by default.
        norm_size: The batch that shares statistics across replicas. Only a batch norm has any
            to share.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def layer_norm_grad(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    in4: Tensor,
    in5: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""The gradients of `layer_norm`.

    Args:
        in_: x, dy, gamma, and the mean and inv_std of the forward pass.
        out: dx, dgamma and dbeta. The last two are sums over the replica's own batch.
        norm_size: As in the forward pass.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def log_softmax(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The logarithm of `softmax`, as x − m − log Σ exp(x − m).

    Args:
        in_: x, of f32 or f16.
        out: The result, which may be `in`. A new one is laid out as `in` is.
        dim: The dimension that is normalised; the last by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def lstm(
    *in_: Tensor,
    out: Sequence[Tensor | str] | None = None,
    activations: Sequence[str] | str | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    input_forget: bool | None = None,
    initial_h: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] | None = None,
    clip: SupportsFloat | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    r"""A layer of long short-term memory, as a loop over the steps. Its gates are in the order
    input, output, forget, cell.

    Args:
        in_: x [steps, batch, inputs], of f32 or f16; w [directions, gates × hidden, inputs]; r
            [directions, gates × hidden, hidden]; and perhaps b [directions, 2 × gates ×
            hidden], which has the biases of w and then those of r.
        out: y [steps, directions, batch, hidden], and the last h and c [directions, batch,
            hidden].
        activations: For the gates, the candidate and the output: names such as `tanh`, or
            expressions in `_1`. By default sigmoid, tanh, tanh. The reverse direction may have
            three of its own.
        initial_c: The first c; zeros by default.
        peepholes: [directions, 3 × hidden]: what c is multiplied by in the input, output and
            forget gates.
        input_forget: Whether the forget gate is 1 less the input gate; false by default.
        initial_h: The first h [directions, batch, hidden]; zeros by default.
        sequence_lens: The steps of each of the batch, as i32. Past them y is 0 and the state
            stays.
        direction: By default `forward`, or `bidirectional` if w has two directions.
        clip: Holds what goes into each gate's activation within ± this.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
        available_memory: The share of a tile's memory for a product's temporaries; 0.6 by
            default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def map(
    *in_: Tensor,
    expr: str,
    out: Tensor | str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Evaluates an expression for each element, with NumPy's broadcasting, in one compute set.

    Args:
        in_: The operands `_1`, `_2` and so on.
        expr: Made of operands, numbers, `+ - * / %`, comparisons, `&& || !`, `abs sign square
            sqrt rsqrt exp log tanh sigmoid erf gelu relu sin cos floor ceil round pow min max
            clamp`, `select(condition, then, else)`, and casts such as `f32(_1)`. An operator's
            arguments have one type, and a number takes its neighbour's.
        out: The result. A new one is laid out as an operand of its size is.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def matmul(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    update: bool | None = None,
    scale: SupportsFloat | Tensor | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    pass_: Literal["inference_fwd", "training_fwd", "training_bwd", "training_wu"] | None = None,
    method: Literal["amp", "slic", "horizontal_mac", "vertical_mac", "outer_product"] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The matrix product ab. With a training `pass`, the three passes of a fully connected layer
    (xw, dy wᵀ and xᵀ dy) are planned together.

    Args:
        in_: a and b: both of rank 2, or both of rank 3 with a leading dimension of groups.
        out: The result. A new one stays where it is computed.
        update: Whether to add `scale` × ab to an existing `out`; false by default.
        scale: The factor of an update; 1 by default.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
            For 8-bit floats it is always f16.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        pass_: Which pass of a layer this is: a hint that lets its passes agree on layouts.
        method: The only kind of vertex that the planner may use. By default it picks.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def multi_conv(
    *,
    convs: Sequence[Mapping[str, object]] | Mapping[str, object],
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, ...]:
    r"""Several convolutions at once, which share their supersteps. Where it is clearly quicker,
    those that differ only in their groups are joined, and the others share out the tiles.

    Args:
        convs: The convolutions. All read their operands before any writes its `out`.
            in_: The two operands of the op.
            out: The result. A new one stays where it is computed.
            op: Which op it is; `conv` by default.
            field: For `conv_input_grad`, the field of x.
            kernel: For `conv_weight_grad`, the size of the kernel.
            update: Whether to add `scale` × the result to an existing `out`; false by default.
            scale: The factor of an update; 1 by default.
            stride: The step of the kernel along each field dimension; 1 by default.
            dilation: The distance between the kernel's elements; 1 by default.
            input_dilation: The distance between the elements of x, with zeros between them; 1
                by default.
            padding: The zeros at both ends of each field dimension; none by default.
            padding_lower: The zeros before each field dimension, in place of `padding`.
            padding_upper: The zeros after each field dimension, in place of `padding`.
            groups: The number of separate convolutions, each of adjacent channels; 1 by
                default.
            partials: The type that products are summed in: f32 by default, or f16 for f16
                operands. For 8-bit floats it is always f16.
            available_memory: The share of a tile's memory that the plan's temporaries should
                fit in; 0.6 by default. It is doubled until some plan fits.
            pass_: Which pass of a layer this is: a hint that lets its passes agree on layouts.
            method: The only kind of vertex that the planner may use. By default it picks.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def norm_gradients(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""dy × gamma: the gradient of `normalise` with respect to the whitened activations.

    Args:
        in_: dy, and for each channel gamma.
        out: dw. A new one is laid out as dy is.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def norm_param_gradients(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor]:
    r"""The sums over each channel of w × dy and of dy, as one reduction.

    Args:
        in_: The whitened activations w, and dy.
        out: dgamma and dbeta.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def norm_statistics(
    in_: Tensor,
    /,
    *,
    out: Sequence[Tensor | str] | None = None,
    eps: SupportsFloat | None = None,
    unbiased: bool | None = None,
    stable: bool | None = None,
    partials: DTypeLike | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor]:
    r"""The mean of each channel, and 1 / √((variance + eps) × scale_var), over the n elements of
    all the other dimensions.

    Args:
        in_: The activations: [batch, channels, …], of f32 or f16.
        out: mean and inv_std, of the activations' type. New ones are laid out to be broadcast.
        eps: Is added to the variance; 1e-5 by default.
        unbiased: Whether scale_var is n / (n − 1), and not 1; false by default.
        stable: Whether the variance is the mean of (x − mean)², which takes a second pass, and
            not the mean of x² less mean²; false by default.
        partials: The type of the mean of the squares; f32 by default.
        norm_size: The batch that shares statistics, if that spans several replicas.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def norm_statistics_gradients(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    norm_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of whitening: inv_std × (dw − w × mean(w × dw) − mean(dw)).

    Args:
        in_: The whitened activations w, their gradient dw, and inv_std for each channel.
        out: dx. A new one is laid out as w is.
        norm_size: The batch that shares statistics, if that spans several replicas.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def norm_whiten(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""(x − mean) × inv_std, in two compute sets, rounding after each.

    Args:
        in_: x, and for each channel mean and inv_std.
        out: The whitened activations. New ones are laid out as x is.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def normalise(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""w × gamma + beta, in two compute sets, rounding after each.

    Args:
        in_: The whitened activations w, and for each channel gamma and beta.
        out: The result. A new one is laid out as w is.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def pool(
    in_: Tensor,
    /,
    *,
    kind: Literal["max", "average", "sum"],
    kernel: Sequence[SupportsIndex] | SupportsIndex,
    out: Tensor | str | None = None,
    stride: Sequence[SupportsIndex] | SupportsIndex | None = None,
    dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_lower: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_upper: Sequence[SupportsIndex] | SupportsIndex | None = None,
    count_padding: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The maximum, average or sum of each window of each channel. A window that is the whole field
    is a `reduce`.

    Args:
        in_: x, as [batch, channels, field…].
        kind: What is made of each window. Padding is never an element of one.
        kernel: The size of a window.
        out: The result. A new one stays where it is computed.
        stride: The step of the window along each field dimension; 1 by default.
        dilation: The distance between a window's elements; 1 by default.
        padding: How far windows reach past both ends of each field dimension; 0 by default.
        padding_lower: How far they reach before each field dimension, in place of `padding`.
        padding_upper: How far they reach after each field dimension, in place of `padding`.
        count_padding: Whether an average divides by the whole window, padding too; false by
            default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def pool_grad(
    in1: Tensor,
    in2: Tensor,
    in3: Tensor,
    /,
    *,
    kind: Literal["max", "average", "sum"],
    kernel: Sequence[SupportsIndex] | SupportsIndex,
    out: Tensor | str | None = None,
    stride: Sequence[SupportsIndex] | SupportsIndex | None = None,
    dilation: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_lower: Sequence[SupportsIndex] | SupportsIndex | None = None,
    padding_upper: Sequence[SupportsIndex] | SupportsIndex | None = None,
    count_padding: bool | None = None,
    ties: Literal["all", "first"] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of `pool`, whose keys it has.

    Args:
        in_: dy, and the x and y of the forward pass.
        kind: What is made of each window. Padding is never an element of one.
        kernel: The size of a window.
        out: The result. A new one stays where it is computed.
        stride: The step of the window along each field dimension; 1 by default.
        dilation: The distance between a window's elements; 1 by default.
        padding: How far windows reach past both ends of each field dimension; 0 by default.
        padding_lower: How far they reach before each field dimension, in place of `padding`.
        padding_upper: How far they reach after each field dimension, in place of `padding`.
        count_padding: Whether an average divides by the whole window, padding too; false by
            default.
        ties: Which of the equal maxima of a window get its gradient; `all` by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def print(
    in_: Tensor,
    /,
    *,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Shows values on standard error.

    Args:
        in_: The elements to show.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def random(
    *,
    out: Tensor | str | None = None,
    type: DTypeLike | None = None,
    shape: Sequence[SupportsIndex] | SupportsIndex | None = None,
    uniform: Sequence[SupportsFloat] | None = None,
    normal: Sequence[SupportsFloat] | None = None,
    bernoulli: SupportsFloat | None = None,
    seed: Tensor | None = None,
    modifier: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Random values from each worker's own generator, which are new each time that the step runs.
    It takes one of `uniform`, `normal` and `bernoulli`.

    Args:
        out: The elements to set. A new tensor needs `shape`, and is mapped linearly.
        type: The type of a new `out`; f32 by default.
        shape: The shape of a new `out`.
        uniform: Uniform from the first bound up to the second, which an integer never reaches.
        normal: Floats that are nearly normal, with this mean and standard deviation.
        bernoulli: Ones with this chance, and else zeros.
        seed: Two u32 or i32. With the same seed, `modifier` and layout, the values are the
            same.
        modifier: Tells apart steps that share a `seed`: up to 2³² − 1, and 0 by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def reduce(
    in_: Tensor,
    /,
    *,
    dims: Sequence[SupportsIndex] | SupportsIndex,
    out: Tensor | str | None = None,
    operation: Literal["add", "square_add", "log_add", "mul", "min", "max", "logical_and", "logical_or"] | None = None,
    scale: SupportsFloat | Tensor | None = None,
    update: bool | None = None,
    type: DTypeLike | None = None,
    accumulate: Mapping[str, object] | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Combines the elements along some dimensions. It works on each tile as far as it can, then
    across tiles in as many stages as pay, and scales, updates and rounds in the last.

    Args:
        in_: The elements to combine.
        dims: The dimensions that go. A negative one counts from the end.
        out: The result, with the shape of `in` without `dims`.
        operation: How elements are combined; `add` by default.
        scale: Multiplies a sum, or is added to a `log_add`.
        update: Whether a sum or a `log_add` takes in what `out` holds; false by default.
        type: The type of the result; by default that of an existing `out`, else of `in`.
        accumulate: The types of running results. Each is that of the result by default, but f32
            where f16 is summed or multiplied.
            in_vertex: Within a vertex.
            between_tiles: Of the partial results that tiles exchange.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def reduce_l1(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dims: Sequence[SupportsIndex] | SupportsIndex | None = None,
    keepdims: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The sum of the absolute values along some dimensions.

    Args:
        in_: The elements to sum.
        out: The result.
        dims: The dimensions to sum along; all by default.
        keepdims: Whether those stay in the result, with a size of 1; false by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def reduce_l1_grad(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dims: Sequence[SupportsIndex] | SupportsIndex | None = None,
    keepdims: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The gradient of `reduce_l1`: dy, broadcast over `dims`, times the sign of x, which is 0 at
    0.

    Args:
        in_: dy, with or without the kept dimensions, and x.
        out: dx.
        dims: The dimensions that were summed along; all by default.
        keepdims: May be given as it was to `reduce_l1`. The shape of dy says as much.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def reduce_many(
    *,
    reductions: Sequence[Mapping[str, object]] | Mapping[str, object],
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, ...]:
    r"""Several reductions that share their supersteps. Those with the same number of rows, types,
    operation, update and scale are joined side by side into one.

    Args:
        reductions: Tables with the keys of `reduce`. New outputs are mapped linearly.
            in_: The elements to combine.
            dims: The dimensions that go. A negative one counts from the end.
            out: The result, with the shape of `in` without `dims`.
            operation: How elements are combined; `add` by default.
            scale: Multiplies a sum, or is added to a `log_add`.
            update: Whether a sum or a `log_add` takes in what `out` holds; false by default.
            type: The type of the result; by default that of an existing `out`, else of `in`.
            accumulate: The types of running results. Each is that of the result by default, but
                f32 where f16 is summed or multiplied.
                in_vertex: Within a vertex.
                between_tiles: Of the partial results that tiles exchange.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def reduce_scatter(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    operation: Literal["add", "square_add", "log_add", "mul", "min", "max", "logical_and", "logical_or"] | None = None,
    group_size: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Combines a tensor across each group of consecutive replicas, and gives each its own part.

    Args:
        in_: Each replica's own values.
        out: On the kth replica of a group, the kth of equal parts of the result's first
            dimension. Past the end of that there are zeros. One that exists needs only as many
            elements.
        operation: How values are combined; `add` by default.
        group_size: The replicas in each group; all by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def remote_load(
    *,
    buffer: str,
    out: Tensor | str | None = None,
    row: SupportsIndex | Tensor | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Copies rows of a remote buffer to the tiles, in `host` cycles.

    Args:
        buffer: The buffer's name.
        out: The rows: the shape of `row`, and then that of the buffer. One that exists needs
            only as many elements.
        row: A number, 0 by default; or integers of any shape, which pick rows as the program
            runs. A negative one counts from the end.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def remote_store(
    in_: Tensor,
    /,
    *,
    buffer: str,
    row: SupportsIndex | Tensor | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Copies from the tiles to rows of a remote buffer, in `host` cycles.

    Args:
        in_: As many elements as the rows have.
        buffer: The buffer's name.
        row: A number, 0 by default; or integers of any shape, which pick rows as the program
            runs. A negative one counts from the end, and a row that is named twice keeps the
            later values.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def rnn(
    *in_: Tensor,
    out: Sequence[Tensor | str] | None = None,
    activations: Sequence[str] | str | None = None,
    initial_h: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    direction: Literal["forward", "reverse", "bidirectional"] | None = None,
    clip: SupportsFloat | None = None,
    partials: DTypeLike | None = None,
    available_memory: SupportsFloat | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor]:
    r"""A plain recurrent layer with one gate, as a loop over the steps.

    Args:
        in_: x [steps, batch, inputs], of f32 or f16; w [directions, gates × hidden, inputs]; r
            [directions, gates × hidden, hidden]; and perhaps b [directions, 2 × gates ×
            hidden], which has the biases of w and then those of r.
        out: y [steps, directions, batch, hidden], and the last h [directions, batch, hidden].
        activations: A name such as `relu`, or an expression in `_1`; tanh by default. The
            reverse direction may have one of its own.
        initial_h: The first h [directions, batch, hidden]; zeros by default.
        sequence_lens: The steps of each of the batch, as i32. Past them y is 0 and the state
            stays.
        direction: By default `forward`, or `bidirectional` if w has two directions.
        clip: Holds what goes into each gate's activation within ± this.
        partials: The type that products are summed in: f32 by default, or f16 for f16 operands.
        available_memory: The share of a tile's memory for a product's temporaries; 0.6 by
            default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def scaled_add(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    scale: SupportsFloat | Tensor | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""a + `scale` × b, worked out in f32 and rounded once. It is quickest when `out` is a.

    Args:
        in_: a and b, of one shape. Both are f32, f16 or i32, or else a is f32 and b is f16.
        out: The result, of a's type. A new one is laid out as an operand is.
        scale: Multiplies b; 1 by default. For i32 the product is cut towards zero.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def scatter(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    operation: Literal["replace", "mul", "min", "max"] | None = None,
    available_memory: SupportsFloat | None = None,
    minimise: Literal["cycles", "memory"] | None = None,
    worst_case: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The reverse of `gather`: writes updates into a table, in the order of their indices.

    Args:
        in_: The updates, shaped as `gather` would give them, and the integer indices.
        out: The table, which must exist.
        dim: The dimension that is indexed; 0 by default.
        operation: What becomes of an element and its update; `replace` by default.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        minimise: What the plan is chosen for. By default it is `memory` for a table that a
            graph file both gathers from and adds to, and else `cycles`.
        worst_case: Whether it is charged as if all the indices named one row, and not as if
            they were spread evenly. By default it is so where `memory` is minimised.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def scatter_add(
    in1: Tensor,
    in2: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    scale: SupportsFloat | Tensor | None = None,
    available_memory: SupportsFloat | None = None,
    minimise: Literal["cycles", "memory"] | None = None,
    worst_case: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""The reverse of `gather`: adds scaled updates to a table. Repeated indices all count.

    Args:
        in_: The updates, shaped as `gather` would give them, and the integer indices.
        out: The table, which must exist: f32, f16 or i32.
        dim: The dimension that is indexed; 0 by default.
        scale: Multiplies the updates; 1 by default.
        available_memory: The share of a tile's memory that the plan's temporaries should fit
            in; 0.6 by default. It is doubled until some plan fits.
        minimise: What the plan is chosen for. By default it is `memory` for a table that a
            graph file both gathers from and adds to, and else `cycles`.
        worst_case: Whether it is charged as if all the indices named one row, and not as if
            they were spread evenly. By default it is so where `memory` is minimised.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def set_rounding(
    *,
    stochastic: bool | None = None,
    nan_on_overflow: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Changes how later steps round to f16.

    Args:
        stochastic: In place of the machine's `stochastic_rounding`.
        nan_on_overflow: Whether a result past the range is NaN, or saturates.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def softmax(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""exp(x − m) / Σ exp(x − m) along one dimension, where m is the maximum. The sum is in f32.

    Args:
        in_: x, of f32 or f16.
        out: The result, which may be `in`. A new one is laid out as `in` is.
        dim: The dimension that sums to 1; the last by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def sort(
    in_: Tensor,
    /,
    *,
    out: Tensor | str | None = None,
    dim: SupportsIndex | None = None,
    descending: bool | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> Tensor:
    r"""Sorts along one dimension. A NaN is greater than any number.

    Args:
        in_: The elements, of any type.
        out: The result, which may be `in`. A new one is laid out as `in` is.
        dim: The dimension that is sorted; the last by default.
        descending: Whether the greatest comes first; false by default.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def stream_in(
    *,
    out: Tensor,
    stream: str | None = None,
    init: object | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Copies from the host. The data is the `--input` of the stream's name.

    Args:
        out: The elements to write.
        stream: The name of the stream; by default that of the tensor.
        init: The data if there is no `--input`. Random values are drawn afresh each time.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def stream_out(
    in_: Tensor,
    /,
    *,
    stream: str | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Copies to the host. The data is saved as `stream_NAME`.

    Args:
        in_: The elements to read.
        stream: The name of the stream; by default that of the tensor.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def sync(
    *,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Makes every tile of the scope's chips, or of all, wait for the slowest.

    Args:
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def top_k(
    in_: Tensor,
    /,
    *,
    k: SupportsIndex,
    out: Sequence[Tensor | str] | None = None,
    dim: SupportsIndex | None = None,
    largest: bool | None = None,
    stable: bool | None = None,
    payload: Tensor | None = None,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> tuple[Tensor, Tensor]:
    r"""The k greatest elements along one dimension, greatest first, and their indices. A NaN is
    greater than any number.

    Args:
        in_: The elements, of any type.
        k: How many are kept. With all of them it is a sort that gives indices.
        out: The elements, and their indices as i32. New ones are mapped linearly.
        dim: The dimension that is searched; the last by default.
        largest: With false it finds the least, least first; true by default.
        stable: Whether the lower index wins a tie; true by default. Without that it is twice as
            quick.
        payload: Elements in the shape of `in`, which take the place of the indices.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """

def write_undef(
    *,
    out: Tensor,
    name: str | None = None,
    scope: Mapping[str, object] | None = None,
    graph: Graph | None = None,
) -> None:
    r"""Says that values are dead from here on.

    Args:
        out: The elements.
        name: Labels its rows in every result.
        scope: Where it works: `ipu`, or a pair for `ipus` or `tiles`.
        graph: The graph to add to, if no tensor says which.
    """
