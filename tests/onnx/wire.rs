//! Models that are put together byte by byte, from the field numbers in `onnx.proto`, so that they
//! owe nothing to the importer's own messages.

use ipusim_file::TensorFile;

use crate::sandbox::Sandbox;

fn varint(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = (number as u64, Vec::new());
    while rest > 127 {
        bytes.push(rest as u8 | 128);
        rest >>= 7;
    }
    [bytes, vec![rest as u8]].concat()
}

fn int(field: i64, number: i64) -> Vec<u8> {
    [varint(field << 3), varint(number)].concat()
}

/// A string, a message or a packed list.
fn bytes(field: i64, bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&varint(field << 3 | 2), &varint(bytes.as_ref().len() as i64), bytes.as_ref()].concat()
}

/// `y = op(w)`, where `w` has two elements. The arguments are more fields of their messages.
fn model(op: &str, node: &[u8], tensor: &[u8], model: &[u8]) -> Sandbox {
    let node = [&bytes(1, "w"), &bytes(2, "y"), &bytes(4, op), node].concat();
    let tensor = [&bytes(1, [2]), &bytes(8, "w"), tensor].concat();
    let graph = [bytes(1, node), bytes(5, tensor), bytes(12, bytes(1, "y"))].concat();
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", [&int(1, 10), &bytes(7, graph), model].concat());
    sandbox
}

fn opset(domain: &str) -> Vec<u8> {
    bytes(8, [bytes(1, domain), int(2, 21)].concat())
}

fn zeros() -> Vec<u8> {
    [int(2, 1), bytes(9, [0; 8])].concat()
}

#[test]
fn every_type_is_read_from_its_own_field_packed_or_not_and_from_raw_data() {
    const VARINT: i64 = 0;
    const FIXED_64: i64 = 1;
    const FIXED_32: i64 = 5;
    let double = |x: f64| x.to_bits() as i64;
    // Its code, its size, its field, that field's wire type, the stored numbers and their values.
    for (code, size, field, wire, stored, wanted) in [
        (1, 4, 4, FIXED_32, [0x3fc0_0000, 0xc000_0000], [1.5, -2.0]),
        (2, 1, 5, VARINT, [255, 1], [255.0, 1.0]),
        (3, 1, 5, VARINT, [-128, 127], [-128.0, 127.0]),
        (4, 2, 5, VARINT, [65535, 1], [65535.0, 1.0]),
        (5, 2, 5, VARINT, [-32768, 300], [-32768.0, 300.0]),
        (6, 4, 5, VARINT, [-(1 << 31), 7], [-2_147_483_648.0, 7.0]),
        (7, 8, 7, VARINT, [-(1 << 40), 7], [-1_099_511_627_776.0, 7.0]),
        (9, 1, 5, VARINT, [1, 0], [1.0, 0.0]),
        (10, 2, 5, VARINT, [0x3e00, 0xc000], [1.5, -2.0]),
        (11, 8, 10, FIXED_64, [double(1.5), double(-2.0)], [1.5, -2.0]),
        (12, 4, 11, VARINT, [0xffff_ff00, 1], [4_294_967_040.0, 1.0]),
    ] {
        let raw = stored.map(|number: i64| number.to_le_bytes()[..size].to_vec());
        let each = if wire == VARINT { stored.map(varint) } else { raw.clone() };
        let unpacked = each.each_ref().map(|x| [&varint(field << 3 | wire)[..], x].concat());
        let to_float = bytes(5, [bytes(1, "to"), int(3, 1), int(20, 2)].concat());
        for data in [bytes(9, raw.concat()), bytes(field, each.concat()), unpacked.concat()] {
            let sandbox = model("Cast", &to_float, &[int(2, code), data].concat(), &opset(""));
            sandbox.succeed("run m.onnx --out .");
            let mut saved = TensorFile::open(&sandbox.path("y.npy")).unwrap();
            assert_eq!(saved.array(0).unwrap().read_f64().unwrap(), wanted, "type {code}");
        }
    }
}

#[test]
fn an_op_is_onnxs_own_only_in_its_domain_and_without_an_overload() {
    model("Neg", &bytes(7, "ai.onnx"), &zeros(), &opset("ai.onnx")).succeed("check m.onnx");
    model("Relu", &[], &zeros(), &opset("ai.onnx.ml")).fail("check m.onnx", 2, "syntax");
    for (domain, overload, name) in [("mine", "", "mine.Neg"), ("", "fast", "Neg:fast")] {
        let node = [bytes(7, domain), bytes(8, overload)].concat();
        let own =
            [bytes(1, "Neg"), bytes(10, domain), bytes(13, overload), bytes(4, "a"), bytes(5, "a")];
        let defined = [opset(domain), bytes(25, own.concat())].concat();
        model("Neg", &node, &zeros(), &defined).succeed("check m.onnx");
        let sandbox = model("Neg", &node, &zeros(), &opset(domain));
        let result = sandbox.fail("check m.onnx", 2, "unsupported").to_string();
        assert!(result.contains(name), "{result}");
    }
}

#[test]
fn a_reference_to_an_attribute_is_not_taken_for_zero() {
    let alpha = bytes(5, [bytes(1, "alpha"), int(20, 1), bytes(21, "slope")].concat());
    model("LeakyRelu", &alpha, &zeros(), &opset("")).fail("check m.onnx", 2, "bad-type");
}

#[test]
fn nesting_has_a_limit() {
    // The start and the end of a group with an unknown number.
    let groups = |depth| [3, 4].map(|wire| varint(99 << 3 | wire).repeat(depth)).concat();
    let nested = |depth| model("Neg", &[], &zeros(), &[opset(""), groups(depth)].concat());
    nested(100).succeed("check m.onnx");
    nested(101).fail("check m.onnx", 2, "limit");
    nested(1_000_000).fail("check m.onnx", 2, "limit");

    let branch = (0..2000).fold(Vec::new(), |node, _| bytes(5, bytes(6, bytes(1, node))));
    model("If", &branch, &zeros(), &opset("")).fail("check m.onnx", 2, "limit");
}
