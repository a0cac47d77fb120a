//! The arguments and fields that the reducing worker vertices share.

use std::sync::Arc;

use ipusim_vertex::{Codelet, DType, Family, Field, Kind, Role, Shape, Signature};

use super::{Operation, SCALE, VertexKind, accumulator_width};
use crate::arguments;

/// Every reducing vertex loads whole vectors.
pub(super) const VECTOR_BYTES: u32 = 8;

/// The arguments `<operation, in type, out type, update>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Spec {
    /// How values are combined.
    pub operation: Operation,
    /// The type of `partials`.
    pub input: DType,
    /// The type of `out`.
    pub output: DType,
    /// Whether the result is combined with what `out` holds.
    pub update: bool,
}

impl Spec {
    /// Says why the device has no vertex of this kind with these arguments, if it has none.
    pub fn supports(self, kind: VertexKind) -> Result<(), String> {
        let Self { operation, input, output, update } = self;
        if !operation.allows_types(input, output) {
            let types: Vec<_> = operation.types().iter().map(|dtype| dtype.name()).collect();
            return Err(format!(
                "`{operation}` cannot take {input} to {output}: it works on {}, and only floats \
                 change type",
                types.join(", ")
            ));
        }
        if update && !operation.scales_and_updates() {
            return Err(format!("`{operation}` cannot update its output"));
        }
        if !operation.has_vertex(kind, output) || update && kind == VertexKind::ScalarSingle {
            let with = if update { " with an update" } else { "" };
            let name = kind.name();
            return Err(format!("`{name}` has no `{operation}` of {input}{with}: use `Reduce`"));
        }
        Ok(())
    }

    /// The columns that one pass over the rows handles.
    pub fn block_width(self) -> u64 {
        if self.operation.is_sum() {
            accumulator_width(self.input)
        } else {
            self.input.vector_width()
        }
    }

    /// The shared fields, then `further` ones.
    pub(super) fn signature(
        self,
        kind: VertexKind,
        [partials_doc, out_doc]: [&'static str; 2],
        further: impl IntoIterator<Item = Field>,
    ) -> Signature {
        let Self { operation, input, output, update } = self;
        // Code sizes are estimates: the general vertex has a loop for each width of block.
        let (lists, out_align, code_bytes) = match kind {
            VertexKind::General => (true, VECTOR_BYTES, 800),
            VertexKind::ScalarRegions => (true, 4, 400),
            VertexKind::Continuous | VertexKind::Strided => (false, 4, 280),
            VertexKind::ScalarSingle => (false, 1, 160),
        };
        let form = |field: Field| if lists { field.list() } else { field };
        let out = Field::new("out", if update { Role::InOut } else { Role::Output }, Some(output));
        let mut fields = vec![
            form(Field::input("partials", input)).aligned(VECTOR_BYTES).doc(partials_doc),
            form(out).aligned(out_align).doc(out_doc),
            Field::state("f16_accumulator", DType::Bool)
                .or(0.0)
                .doc("Whether a running float is rounded to f16 after each step."),
        ];
        if kind != VertexKind::ScalarSingle {
            let doc = "Multiplies a sum, or is added to a `log_add`, before any update.";
            fields.push(Field::input("scale", DType::F32).scalar().optional().doc(doc));
        }
        fields.extend(further);
        let name = format!("{}<{operation}, {input}, {output}, {update}>", kind.name());
        Signature::new(name, Kind::Worker, fields).code_bytes(code_bytes)
    }

    /// Refuses a scale that the operation has no use for.
    pub(super) fn check_scale(self, shape: &Shape) -> Result<(), String> {
        if shape.count(SCALE) > 0 && !self.operation.scales_and_updates() {
            return Err(format!("`{}` takes no `scale`", self.operation));
        }
        Ok(())
    }
}

/// The family of one kind of vertex.
pub(super) fn family<C: Codelet + 'static>(
    kind: VertexKind,
    summary: &str,
    wrap: fn(Spec) -> C,
) -> Family {
    Family::new(kind.name(), summary, move |given| {
        let operations = Operation::ALL.map(|operation| (operation.name(), operation));
        let spec = Spec {
            operation: arguments::choice("an operation", given[0], &operations)?,
            input: arguments::dtype(given[1])?,
            output: arguments::dtype(given[2])?,
            update: arguments::flag(given[3])?,
        };
        spec.supports(kind)?;
        Ok(Arc::new(wrap(spec)))
    })
    .parameter("operation", "add")
    .parameter("in type", "f16")
    .parameter("out type", "f32")
    .parameter("update", "false")
}
