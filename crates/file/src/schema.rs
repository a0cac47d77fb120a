//! The JSON Schema of graph files, for editors. Steps are described by the keys that they declare.

use ipusim_machine::Machine;
use ipusim_ops::Kind;
use ipusim_vertex::DType;
use serde_json::{Map, Value, json};

use crate::{Form, StepType, step_types};

/// Draft 7, which is what editors' TOML and JSON servers know best.
pub fn schema() -> Value {
    let (number, view) = (named("number"), json!({"type": "string"}));
    let numbers = one_or_many(number.clone());
    let map_of = |values: Value| json!({"type": "object", "additionalProperties": values});
    let text = || json!({"type": "string"});
    let each = || {
        [
            (
                "each",
                "Repeats the entry for every combination of these variables, each from 0 up to its count.",
                map_of(named("number")),
            ),
            ("where", "Keeps only the combinations for which this is true.", named("number")),
        ]
    };
    let with_each =
        |required: &[&str], keys: Vec<Key>| table(required, keys.into_iter().chain(each()));

    let linear = table(
        &[],
        [
            ("grain", "Runs are cut at multiples of this many elements.", number.clone()),
            ("min_per_tile", "A tile takes at least this many elements.", number.clone()),
        ],
    );
    let claim = with_each(
        &["tile"],
        vec![
            ("view", "The elements; by default all.", view.clone()),
            ("tile", "The tile that holds them.", number.clone()),
        ],
    );
    let file = |doc| table(&["file"], [("file", doc, text())]);
    let param =
        json!({"anyOf": [named("values"), file("A tensor file, from the graph's folder.")]});
    let map = json!({"anyOf": [
        file("A tensor file with a tile for each element, or for each row."),
        table(&["tile"], [("tile", "One tile, or one for each element or row.", named("values"))]),
        choice(&["linear"]),
        table(&["linear"], [("linear", "Row-major runs, spread evenly from tile 0.", linear)]),
        table(&["like"], [("like", "As this tensor, which has the same shape.", view.clone())]),
        table(&["broadcast_of", "dim"], [
            ("broadcast_of", "The tensor that this vector is broadcast over.", view.clone()),
            ("dim", "The dimension that it runs along.", number.clone()),
        ]),
        one_or_many(claim),
    ]});
    let init = json!({"anyOf": [number, table(&[], [
        ("values", "A flat list, or lists nested as the shape is.", named("values")),
        ("uniform", "Random between two bounds.", numbers.clone()),
        ("normal", "Random, with a mean and a standard deviation.", numbers.clone()),
        ("file", "A .npy, .npz or .safetensors file, from the graph's folder.", text()),
    ])]});
    let tensor = table(
        &["type", "shape"],
        [
            ("type", "The type of its elements.", named("type")),
            ("shape", "The size of each dimension; [] is a scalar.", numbers.clone()),
            ("map", "Which tile holds each element. By default its first user chooses.", map),
            ("init", "The values at the start: a number, \"iota\" or a table.", named("init")),
            (
                "scale",
                "8-bit floats stand for 2 to this power times their own values.",
                number.clone(),
            ),
            ("constant", "Whether writes are forbidden.", number.clone()),
        ],
    );
    let remote_buffer = table(
        &["type", "shape"],
        [
            ("type", "The type of its elements.", named("type")),
            ("shape", "The shape of a row.", numbers.clone()),
            ("rows", "The number of rows; 1 by default.", number.clone()),
            ("init", "The values of all the rows at the start, as for a tensor.", named("init")),
        ],
    );

    let operand = named("operand");
    let operands = json!({"anyOf": [
        number,
        {"type": "array", "items": operand},
        table(&["if", "then"], [
            ("if", "The condition.", number.clone()),
            ("then", "The value if it is true.", operand.clone()),
            ("else", "The value if it is false.", operand.clone()),
        ]),
        with_each(&["view"], vec![("view", "One entry of a generated list.", operand.clone())]),
        table(&["rows"], [("rows", "A view, whose rows make a list.", json!({"type": "string"}))]),
        table(&["values"], [("values", "A constant.", numbers.clone()), ("type", "Its type.", named("type"))]),
        table(&["fill", "len"], [
            ("fill", "The value of every element of a constant.", number.clone()),
            ("len", "Their number.", number.clone()),
            ("type", "Their type.", named("type")),
        ]),
    ]});
    let vertex = with_each(
        &["codelet", "tile"],
        vec![
            ("codelet", "Its name with any arguments: see `ipusim codelets`.", text()),
            ("tile", "The tile that it runs on.", number.clone()),
            ("fields", "What each field is connected to.", map_of(operand)),
            ("cycles", "Replaces the codelet's own estimate.", number.clone()),
        ],
    );

    let machine_keys = Machine::KEYS.iter().map(|key| (key.name, key.doc, named("number")));
    let head = [
        ("base", "The built-in machine that it changes.", text()),
        ("name", "What results call it.", text()),
        ("description", "What it is.", text()),
    ];
    let machine =
        json!({"anyOf": [text(), table(&[], head.into_iter().chain(machine_keys.clone()))]});
    let output = json!({"anyOf": [view, table(&["name", "view"], [
        ("name", "What it is shown and saved as.", text()),
        ("view", "Its elements.", view.clone()),
    ])]});
    let by_name = |value: Value| json!({"anyOf": [text(), map_of(value)]});
    let expected = table(
        &[],
        [
            ("values", "A flat list, or lists nested as the shape is.", named("values")),
            ("file", "A .npy, .npz or .safetensors file, from the graph's folder.", text()),
        ],
    );
    let test = table(
        &["name"],
        [
            ("name", "Part of the name of its snapshot.", text()),
            ("machine", "A built-in machine, or a machine file.", text()),
            ("set", "Machine keys.", table(&[], machine_keys)),
            ("params", "Parameters.", map_of(param.clone())),
            (
                "inputs",
                "A file, a list or an `init` for each tensor; or one file of named arrays.",
                by_name(json!({"anyOf": [named("values"), named("init")]})),
            ),
            (
                "expect",
                "A file, a list or a number for each output; or one file of named arrays.",
                by_name(json!({"anyOf": [named("values"), expected]})),
            ),
            (
                "rtol",
                "How far a float may be off, as a share of its expected value.",
                number.clone(),
            ),
            ("atol", "How much further any number may be off.", number.clone()),
        ],
    );
    let mut root = table(
        &["version"],
        [
            ("version", "The version of the format.", json!({"const": 1})),
            ("outputs", "The tensors or views that are shown and saved.", one_or_many(output)),
            (
                "machine",
                "A built-in machine, a machine file from the graph's folder, or its keys.",
                machine,
            ),
            ("replicas", "Runs the program on this many equal shares of the IPUs.", number),
            ("params", "Numbers and lists of numbers, which `--param` can change.", map_of(param)),
            ("tensors", "The tensors, by name.", map_of(tensor)),
            ("remote_buffers", "Buffers off the chips, by name.", map_of(remote_buffer)),
            ("program", "The steps.", named("steps")),
            ("programs", "Named lists of steps, for `call`.", map_of(named("steps"))),
            (
                "compute_sets",
                "Named lists of vertices, for `execute`.",
                map_of(one_or_many(vertex)),
            ),
            ("tests", "Cases for `ipusim test`.", one_or_many(test)),
        ],
    );
    let types = DType::every().map(DType::name).chain(["float", "half", "int", "unsigned"]);
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("An ipusim graph");
    root["definitions"] = json!({
        "number": {"anyOf": [{"type": "number"}, {"type": "boolean"}, {"type": "string", "description": "An expression."}]},
        "values": {"anyOf": [named("number"), {"type": "array", "items": named("values")}]},
        "type": choice(&Vec::from_iter(types)),
        "init": init,
        "operand": operands,
        "steps": one_or_many(named("step")),
        "step": step(&step_types()),
    });
    root
}

/// A name, its meaning and its schema.
type Key<'a> = (&'a str, &'a str, Value);

fn named(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

/// In JSON a key that is null counts as absent.
fn table<'a>(required: &[&str], keys: impl IntoIterator<Item = Key<'a>>) -> Value {
    let properties = Map::from_iter(keys.into_iter().map(|(name, doc, schema)| {
        let null = (!required.contains(&name)).then(|| json!({"type": "null"}));
        let forms = Vec::from_iter([schema].into_iter().chain(null));
        (name.to_owned(), json!({"description": doc, "anyOf": forms}))
    }));
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn one_or_many(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

/// The list is for completion, and the pattern lets any letter case pass.
fn choice(words: &[&str]) -> Value {
    let either_case = |symbol: char| match symbol.is_ascii_alphabetic() {
        true => format!("[{symbol}{}]", symbol.to_ascii_uppercase()),
        false => symbol.to_string(),
    };
    let patterns =
        Vec::from_iter(words.iter().map(|word| String::from_iter(word.chars().map(either_case))));
    json!({"anyOf": [{"enum": words}, {"type": "string", "pattern": format!("^({})$", patterns.join("|"))}]})
}

fn step(types: &[StepType]) -> Value {
    let range = || of_kind(Kind::List(&Kind::Count, Some(2)));
    let scope = table(
        &[],
        [
            ("ipu", "One chip.", of_kind(Kind::Count)),
            ("ipus", "The first chip, and the one after the last.", range()),
            ("tiles", "The first tile, and the one after the last.", range()),
        ],
    );
    let cases = types.iter().map(|step| {
        let required =
            Vec::from_iter(step.keys.iter().filter(|key| key.required).map(|key| key.name));
        let own = step.keys.iter().map(|key| (key.name, key.doc, of_form(key.form)));
        let common = [
            ("op", step.doc, json!({})),
            ("name", "Labels its rows in every result.", json!({"type": "string"})),
            ("scope", "The tiles that it keeps to, with all the steps inside it.", scope.clone()),
        ];
        json!({
            "if": {"properties": {"op": choice(&[step.name])}, "required": ["op"]},
            "then": table(&required, common.into_iter().chain(own)),
        })
    });
    let op = choice(&Vec::from_iter(types.iter().map(|step| step.name)));
    json!({"type": "object", "required": ["op"], "properties": {"op": op}, "allOf": Vec::from_iter(cases)})
}

fn of_form(form: Form) -> Value {
    match form {
        Form::Param(kind) => of_kind(kind),
        Form::Steps => named("steps"),
        Form::Init => named("init"),
        Form::Cases => one_or_many(table(
            &["value", "body"],
            [
                ("value", "The value of `on` that picks it.", named("number")),
                ("body", "What runs.", named("steps")),
            ],
        )),
    }
}

fn of_kind(kind: Kind) -> Value {
    match kind {
        Kind::Bool | Kind::Int | Kind::Count | Kind::Number | Kind::Scale | Kind::Index => {
            named("number")
        }
        Kind::Text => json!({"type": "string"}),
        Kind::Choice(words) => choice(words),
        Kind::Type => named("type"),
        Kind::Tensor | Kind::Out => one_or_many(json!({"type": "string"})),
        Kind::List(&item, _) => one_or_many(of_kind(item)),
        Kind::Table(keys) => {
            let required =
                Vec::from_iter(keys.iter().filter(|key| key.required).map(|key| key.name));
            table(&required, keys.iter().map(|key| (key.name, key.doc, of_kind(key.kind))))
        }
    }
}
