//! The headers, under all the names that programs include them by.

use std::path::PathBuf;

use include_dir::{Dir, include_dir};

static INCLUDE: Dir = include_dir!("$CARGO_MANIFEST_DIR/include");

/// Each of ours, with the further headers of its library that only include it.
const ALIASES: &[(&str, &str)] = &[
    ("gcl/Collectives", "TileAllocation"),
    ("poplar/ArrayRef", "Interval StringRef"),
    ("poplar/DebugContext", "ProfileValue"),
    ("poplar/OptionFlags", "RuntimeOptions EngineOptions"),
    ("poplar/Type", "TypeTraits"),
    (
        "poplar/Engine",
        "CSRFunctions CodeletFileType CycleCount DataStream DataStreamType DeviceManager Executable \
         HostFunctionCallback IPUModel PrintTensor ReplicatedStreamMode SerializationFormat \
         StreamCallback SyncType Target TargetType TensorCloneMethod TypeConversion \
         VariableMappingMethod VariableRef replication_factor",
    ),
    ("poplin/Convolution", "ConvUtil ConvPreplan FullyConnected"),
    ("popnn/BatchNorm", "Norms"),
    ("popnn/NonLinearity", "NonLinearityDef LogSoftmax"),
    ("popnn/Pooling", "PoolingDef"),
    ("popops/AllTrue", "NaN"),
    ("popops/DynamicSlice", "Gather Scatter"),
    ("popops/ElementWiseUtil", "Rearrange HostSliceTensor"),
    ("popops/Encoding", "EncodingConstants"),
    ("popops/Fill", "Zero"),
    ("popops/Reduce", "Operation OperationDef"),
    ("popops/Sort", "SortOrder TopK"),
    ("poputil/Util", "VarStructure exceptions"),
];

/// Each path under `include`, and its text.
pub(crate) fn all() -> Vec<(PathBuf, String)> {
    let aliases = ALIASES.iter().flat_map(|(real, names)| {
        names.split(' ').map(move |name| {
            let path = PathBuf::from(real).with_file_name(format!("{name}.hpp"));
            (path, format!("#pragma once\n#include <{real}.hpp>\n"))
        })
    });
    texts(&INCLUDE).into_iter().chain(aliases).collect()
}

/// The files under a folder that the binary carries, in order.
pub(crate) fn texts(folder: &Dir) -> Vec<(PathBuf, String)> {
    let own = folder.files().map(|file| {
        (file.path().to_owned(), file.contents_utf8().expect("the sources are UTF-8").to_owned())
    });
    let mut all = Vec::from_iter(own.chain(folder.dirs().flat_map(texts)));
    all.sort();
    all
}
