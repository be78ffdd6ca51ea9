//! A flow network in which each edge carries one unit or none.

use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Node(usize);

#[derive(Clone, Copy)]
pub struct Edge(usize);

/// Every `Node` and `Edge` comes from the network that it is used with, so no index is out of range.
#[derive(Default)]
pub struct Network {
    /// The arcs that leave each node, in the order in which they are tried.
    leaving: Vec<Vec<usize>>,
    /// Where each arc leads, and whether it can take a unit. Arc `n ^ 1` undoes arc `n`.
    arcs: Vec<(usize, bool)>,
}

impl Network {
    pub fn node(&mut self) -> Node {
        self.leaving.push(Vec::new());
        Node(self.leaving.len() - 1)
    }

    pub fn edge(&mut self, Node(from): Node, Node(to): Node) -> Edge {
        let forward = self.arcs.len();
        self.arcs.extend([(to, true), (from, false)]);
        self.leaving[from].push(forward);
        self.leaving[to].push(forward ^ 1);
        Edge(forward)
    }

    pub fn carries(&self, Edge(forward): Edge) -> bool {
        !self.arcs[forward].1
    }

    /// Sends one more unit along the shortest way, which may divert earlier ones but loses none. If there is no way,
    /// no arrangement of them has room for it (Ford and Fulkerson).
    pub fn send(&mut self, Node(source): Node, Node(sink): Node) -> bool {
        let mut reached_by = vec![None; self.leaving.len()];
        let mut queue = VecDeque::from([source]);
        while let Some(node) = queue.pop_front().filter(|_| reached_by[sink].is_none()) {
            for &arc in &self.leaving[node] {
                let (next, is_open) = self.arcs[arc];
                if is_open && next != source && reached_by[next].is_none() {
                    reached_by[next] = Some(arc);
                    queue.push_back(next);
                }
            }
        }
        let mut node = sink;
        while let Some(arc) = reached_by[node] {
            (self.arcs[arc].1, self.arcs[arc ^ 1].1) = (false, true);
            node = self.arcs[arc ^ 1].0;
        }
        node == source
    }
}
