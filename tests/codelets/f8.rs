//! Codelets whose fields are 8-bit floats.

use crate::sandbox::Sandbox;

#[test]
fn each_field_has_its_format_and_its_scale() {
    let sandbox = Sandbox::with_sources(
        r#"outputs = ["y"]
        tensors.x = { type = "f8_143", scale = 2, shape = [6], init = { values = [0, 1, -0.5, 1.25, 7, 960] } }
        tensors.y = { type = "f8_152", scale = -5, shape = [6] }
        compute_sets.s = [{ codelet = "Triple<f8_143, f8_152>", tile = 3, cycles = 1, fields = { x = "x", y = "y" } }]
        program = [{ op = "execute", compute_set = "s" }]"#,
    );
    for source in ["f8.cpp", "f8.rs"] {
        let result = sandbox.json(&format!("run g.toml --codelets own/{source} --out o.npz"));
        // 3.75 is a tie, 21 is not, and the greatest is 57,344 / 32.
        assert_eq!(sandbox.saved("o.npz").values("y"), [0.0, 3.0, -1.5, 4.0, 20.0, 1792.0]);
        assert_eq!(result["diagnostics"][0]["code"], "overflow");
    }
}
