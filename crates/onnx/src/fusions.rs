//! The names of fused steps, and which of a step's nodes overflowed.

use ipusim_diagnostic::Diagnostics;

/// The nodes of each step that has several.
#[derive(Debug, Default)]
pub struct Fusions(Vec<Vec<String>>);

impl Fusions {
    /// The name of a step that does the work of these nodes.
    pub(crate) fn name(&mut self, nodes: &[&str]) -> String {
        if nodes.len() > 1 {
            self.0.push(nodes.iter().map(|&node| node.to_owned()).collect());
        }
        nodes.join("+")
    }

    /// Makes an `overflow` warning about a fused step name the node at fault. A vertex cannot tell
    /// which that is, so `run_unfused` is asked for the warnings of the same model without fusion.
    pub fn blame_node(
        &self,
        warnings: &mut Diagnostics,
        run_unfused: impl FnOnce() -> Option<Diagnostics>,
    ) -> Option<()> {
        let (warning, nodes) = warnings.iter_mut().find_map(|warning| {
            let nodes = self.0.iter().find(|nodes| warning.step == Some(nodes.join("+")))?;
            Some((warning, nodes))
        })?;
        let (step, unfused) = (nodes.join("+"), run_unfused()?);
        let node =
            nodes.iter().find(|node| unfused.iter().any(|x| x.step.as_ref() == Some(node)))?;
        warning.message = warning.message.replacen(&format!("`{step}`"), &format!("`{node}`"), 1);
        warning.notes.insert(0, format!("that node is fused into the step `{step}`"));
        Some(())
    }
}
