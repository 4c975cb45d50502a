//! The edges of a graph, in two flat tables.

/// For each node of a graph, the nodes that its edges lead to.
pub struct Neighbours {
    /// For each node, and one more: where its part of `nodes` starts.
    starts: Vec<u32>,
    nodes: Vec<u32>,
}

impl Neighbours {
    /// `edges` keep their order.
    pub fn new(count: usize, edges: impl Iterator<Item = (u32, u32)> + Clone) -> Self {
        let mut starts = vec![0; count + 2];
        edges.clone().for_each(|(from, _)| starts[from as usize + 2] += 1);
        (1..starts.len()).for_each(|node| starts[node] += starts[node - 1]);
        let mut nodes = vec![0; starts[count + 1] as usize];
        edges.for_each(|(from, to)| {
            let next = &mut starts[from as usize + 1];
            nodes[*next as usize] = to;
            *next += 1;
        });
        Self { starts, nodes }
    }

    pub fn of(&self, node: usize) -> &[u32] {
        &self.nodes[self.starts[node] as usize..self.starts[node + 1] as usize]
    }
}
