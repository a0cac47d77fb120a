//! Poplar's types, as our headers have them.

use ipusim::f16;
use ipusim::vertex::Harness;
use rand::{RngExt, SeedableRng};

use crate::sandbox::{Sandbox, floats, project};
use crate::{assert_has, message};

const OWN: &str = "--codelets own/fields.cpp";

/// A graph with these tensors, and one vertex that runs twice.
fn one_vertex(outputs: &str, tensors: &str, codelet: &str, fields: &str) -> Sandbox {
    Sandbox::with_sources(&format!(
        r#"outputs = {outputs}
        compute_sets.s = [{{ codelet = "{codelet}", tile = 0, cycles = 1, fields = {{ {fields} }} }}]
        program = [{{ op = "repeat", times = 2, body = [{{ op = "execute", compute_set = "s" }}] }}]
        [tensors]
        {tensors}"#
    ))
}

#[test]
fn every_type_of_field_is_connected() {
    for (dtype, arguments) in
        [("f32", "float, demo::inner::Sign::PLUS, true"), ("f16", "F16, Sign::MINUS")]
    {
        let sandbox = one_vertex(
            r#"["sums", "firsts", "calls"]"#,
            &format!(
                r#"x = {{ type = "{dtype}", shape = [10], init = "iota", map = {{ tile = 1 }} }}
                sums = {{ type = "{dtype}", shape = [2] }}
                firsts = {{ type = "{dtype}", shape = [2] }}
                calls = {{ type = "u32", shape = [], init = 5 }}"#
            ),
            &format!("demo::inner::RowSums<{arguments}>"),
            r#"bias = 0.5, gain = 2, rows = ["x[1:3]", "x[3:6]"], more = ["x[9:]", "x[6:8]"], sums = "sums", firsts = "firsts", calls = "calls", order = { values = [1, 0] }, weights = [-1, 10], count = 7"#,
        );
        let (mut saved, sign) = (sandbox.outputs(OWN), if dtype == "f32" { 1.0 } else { -1.0 });
        let sums =
            [0.5 - (3.0 + 4.0 + 5.0) + sign * 9.0, 0.5 + 10.0 * (1.0 + 2.0) + sign * (6.0 + 7.0)];
        assert_eq!(saved.values("sums"), sums.map(|sum| 2.0 * sum));
        assert_eq!((saved.values("firsts"), saved.values("calls")), (floats([1, 3]), floats([7])));
    }
}

#[test]
fn a_class_is_described() {
    let described = Sandbox::with_sources("").json(&format!("codelets demo::inner::RowSums {OWN}"));
    let codelet = &described["codelet"];
    assert_eq!(codelet["example"], "demo::inner::RowSums<half, Sign::MINUS>");
    assert_eq!(codelet["kind"], "supervisor");
    let fields = codelet["fields"].as_array().unwrap().iter();
    let fields = fields.map(|x| {
        ["name", "role", "form", "type", "align"]
            .map(|key| x[key].to_string())
            .join(" ")
            .replace('"', "")
    });
    let expected = [
        "bias input scalar f16 2",
        "gain state scalar f16 2",
        "rows input list f16 8",
        "more input list f16 2",
        "sums output vector f16 16",
        "firsts output list f16 2",
        "calls in-out scalar u32 4",
        "order input vector u32 4",
        "weights state vector i16 2",
        "count state scalar u32 4",
    ];
    assert_eq!(fields.collect::<Vec<_>>(), expected);
}

#[test]
fn halves_round_at_each_step_and_overflow_as_the_machine_says() {
    let sandbox = one_vertex(
        r#"["y", "z"]"#,
        r#"y = { type = "f16", shape = [8] }
        z = { type = "f32", shape = [6] }"#,
        "Halves",
        r#"x = { values = [0, 1, 2, 3] }, y = "y", z = "z", one = 1"#,
    );
    let mut saved = sandbox.outputs(OWN);
    assert_eq!(saved.values("y"), [0.5, 2.0, 6.0, 12.0, 2048.0, 65504.0, 65504.0, -3.0]);
    assert_eq!(saved.values("z"), floats([4, 2, 2, 4, 6, 8]));
    assert_eq!(sandbox.json(&format!("run g.toml {OWN}"))["diagnostics"][0]["code"], "overflow");
    assert!(sandbox.outputs(&format!("{OWN} --set f16_overflow=nan")).values("y")[5].is_nan());
}

#[test]
fn the_headers_convert_halves_as_the_half_crate_does() {
    let families = ipusim::load_codelets(&[project("tests/codelets/sources/fields.cpp")]).unwrap();
    let codelet =
        families.iter().find(|family| family.name == "Conversions").unwrap().example().unwrap();
    let halves: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).filter(|x| !x.is_nan()).collect();
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(5);
    // Each half, the tie after it, and something between it and the next.
    let near = |x: &f16| {
        [0, 0x1000, random.random_range(0..0x2000)]
            .map(|more| f32::from_bits(x.to_f32().to_bits() + more))
    };
    let ties = (0..2048).map(|n| n as f32 * 2f32.powi(-25));
    let values: Vec<f32> =
        halves.iter().flat_map(near).chain(ties).filter(|x| !x.is_nan()).collect();
    let bits: Vec<u16> = halves.iter().map(|x| x.to_bits()).collect();
    let mut vertex = (Harness::new(&*codelet).vector("bits", &bits).vector("floats", &values))
        .zeros("widened", bits.len())
        .zeros("narrowed", values.len());
    vertex.run().unwrap();
    assert!(
        vertex
            .read::<f32>("widened", 0)
            .iter()
            .map(|x| x.to_bits())
            .eq(halves.iter().map(|x| x.to_f32().to_bits()))
    );
    assert!(
        vertex
            .read::<u16>("narrowed", 0)
            .iter()
            .copied()
            .eq(values.iter().map(|&x| f16::from_f32(x).to_bits()))
    );
}

#[test]
fn each_vertex_keeps_its_state_on_any_number_of_workers() {
    let sandbox = Sandbox::with_sources(
        r#"outputs = ["seen"]
        tensors.seen = { type = "u32", shape = [2, "workers"] }
        compute_sets.s = [{ codelet = "Counter", each = { t = 2 }, tile = "t", cycles = 1, fields.seen = "seen[t]" }]
        program = [{ op = "repeat", times = 3, body = [{ op = "execute", compute_set = "s" }] }]"#,
    );
    assert_eq!(sandbox.outputs(OWN).values("seen"), [6303.0; 12]);
    assert_eq!(sandbox.outputs(&format!("{OWN} --set workers=4")).values("seen"), [4303.0; 8]);
}

#[test]
fn what_a_tile_cannot_have_is_refused() {
    let fail = |codelet, fields, code| {
        let sandbox =
            one_vertex("[]", r#"x = { type = "f16", shape = [2048], init = 0 }"#, codelet, fields);
        message(&sandbox.fail(&format!("check g.toml {OWN}"), 2, code)).to_owned()
    };
    assert_has(&fail("Pointer", "", "unsupported"), "the field `raw` of `Pointer`");
    assert_has(&fail("Halves<float>", "", "bad-type"), "it is not a template");
    assert_has(&fail("demo::inner::RowSums<flaot, Sign::PLUS>", "", "bad-type"), "flaot");
    assert_has(
        &fail("demo::inner::RowSums<half, Sign::PLUS>; int x = y<0>", "", "bad-type"),
        "there is no such",
    );
    let fields = r#"bias = 0, gain = 0, rows = "x", sums = "x[:0]", calls = "n", order = { values = [] }, count = 0"#;
    let tensors =
        "x = { type = 'f16', shape = [2048], init = 0 }\nn = { type = 'u32', shape = [] }";
    let sandbox = one_vertex("[]", tensors, "demo::inner::RowSums<half, Sign::MINUS>", fields);
    let result = sandbox.fail(&format!("check g.toml {OWN}"), 2, "bad-shape");
    assert_has(message(&result), "`rows` has 2048 elements, and a SHORT_SPAN holds 2047");
}

#[test]
fn each_of_poplars_headers_compiles_by_itself() {
    const IN_POPLAR: &str = "Alignment FieldTypes HalfFloat IeeeHalf InOutTypes Loops Quarter \
        QuarterFloat StackSizeDefs TileConstants VectorLayout VectorListTypes VectorTypes Vertex";
    const OTHERS: &str = "poplar/AvailableVTypes.h StackSizeDefs.hpp arch/gc_tile_defines.h print.h \
        ipudef.h ipu_builtins.h ipu_intrinsics ipu_memory_intrinsics ipu_vector_math";
    let headers = IN_POPLAR.split_whitespace().map(|name| format!("poplar/{name}.hpp"));
    let headers = Vec::from_iter(headers.chain(OTHERS.split_whitespace().map(str::to_owned)));
    let compiler = std::env::var("CXX").unwrap_or_else(|_| "c++".to_owned());
    let mut alone = std::process::Command::new(compiler);
    alone.args(["-std=gnu++17", "-fsyntax-only", "-w", "-DIPUSIM_WORKERS=6", "-I."]);
    assert!(
        alone
            .args(headers.iter().flat_map(|name| ["-xc++", name]))
            .current_dir(project("crates/plugin/include"))
            .status()
            .unwrap()
            .success()
    );

    let y = r#"y = { type = "f32", shape = [] }"#;
    let sandbox = one_vertex(r#"["y"]"#, y, "Seven", r#"y = "y", one = 1"#);
    let includes = String::from_iter(headers.iter().map(|name| format!("#include <{name}>\n")));
    let class = r#"
        DEF_STACK_USAGE(256, "__runCodelet_Seven");
        DEF_FUNC_CALL_PTRS("__runCodelet_Seven", "first,second");
        struct Seven : poplar::Vertex {
          poplar::Output<float> y;
          const float one;
          void compute() { *y = CTXT_WORKERS + one * sizeof(quarter); }
        };"#;
    sandbox.write("all.cpp", includes + class);
    assert_eq!(sandbox.outputs("--codelets all.cpp").values("y"), [7.0]);
}

#[test]
fn placement_follows_the_specialisation_that_is_used() {
    let tops = ["false, false", "true, false", "false, true"].map(|arguments| {
        let sandbox = one_vertex(
            r#"["y"]"#,
            r#"x = { type = "f32", shape = [4], init = "iota" }
            y = { type = "f32", shape = [4] }"#,
            &format!("Placed<{arguments}>"),
            r#"in = "x", out = "y""#,
        );
        let own = "--codelets own/placed.cpp";
        assert_eq!(sandbox.outputs(own).values("y"), floats([0, 2, 4, 6]));
        sandbox.json(&format!("estimate g.toml {own}"))["memory"]["max_tile_bytes"].clone()
    });
    assert_eq!(tops, [16_384 + 32, 2 * 16_384 + 16, 212_992 + 16]);
    let described =
        Sandbox::with_sources("").succeed("codelets Placed<true,true> --codelets own/placed.cpp");
    assert_has(&described, "`out` lies in interleaved memory.\n  `in` and `out` lie in different");
}
