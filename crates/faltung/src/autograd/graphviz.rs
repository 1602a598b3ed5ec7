//! Looking at a graph.

use std::collections::HashMap;
use std::fmt::Write;

use super::node::Node;
use crate::Tensor;

impl Tensor {
    /// The name of the operation that computed this tensor, or `None` if it is a leaf or untracked.
    /// The names are for people to read, and may change.
    ///
    /// ```
    /// # use faltung::*;
    /// assert_eq!(Tensor::ones([2])?.requires_grad()?.exp()?.grad_fn(), Some("exp"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn grad_fn(&self) -> Option<&'static str> {
        self.edge().filter(|edge| edge.node.leaf.is_none()).map(|edge| edge.node.name)
    }

    /// The graph that leads to this tensor, in Graphviz's language. `dot -Tsvg` draws it.
    ///
    /// ```
    /// # use faltung::*;
    /// let graph = Tensor::ones([2])?.requires_grad()?.exp()?.to_graphviz();
    /// assert!(graph.contains(r#"0 [label="exp\n[2] f32"]"#) && graph.contains("1 -> 0"));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn to_graphviz(&self) -> String {
        let mut nodes: Vec<&Node> = self.edge().map(|edge| &*edge.node).into_iter().collect();
        let (mut text, mut numbers, mut next) =
            (String::from("digraph {\n  node [shape=box]\n"), HashMap::new(), 0);
        while let Some(&node) = nodes.get(next) {
            let name = node.name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
            let outputs: String = node
                .outputs
                .iter()
                .map(|meta| format!("\\n{:?} {}", meta.shape, meta.dtype))
                .collect();
            let style = if node.leaf.is_some() { " style=filled" } else { "" };
            _ = writeln!(text, "  {next} [label=\"{name}{outputs}\"{style}]");
            for input in node.inputs.iter().flatten() {
                let number = numbers.entry(input.node.address()).or_insert_with(|| {
                    nodes.push(&input.node);
                    nodes.len() - 1
                });
                _ = writeln!(text, "  {number} -> {next}");
            }
            next += 1;
        }
        text + "}\n"
    }
}
