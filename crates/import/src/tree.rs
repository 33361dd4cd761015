//! A transcript whose lines name their parents. It branches wherever its user went back.

use std::collections::HashMap;

use serde_json::Value;

#[derive(Default)]
pub struct Tree {
    /// In the order of the file, each with its parent's place, which is always an earlier one.
    nodes: Vec<(Option<usize>, Value)>,
    places: HashMap<String, usize>,
}

impl Tree {
    /// A line whose parent is lost follows the one before it, and one that is written again is passed over.
    pub fn add(&mut self, id: &str, parent: Option<&str>, line: Value) {
        if !self.places.contains_key(id) {
            let parent = parent.and_then(|parent| self.place(parent).or(self.nodes.len().checked_sub(1)));
            self.places.insert(id.to_owned(), self.nodes.len());
            self.nodes.push((parent, line));
        }
    }

    fn place(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    /// Each line, with whether it leads to the last one that `is_leaf`.
    pub fn into_lines(self, is_leaf: impl Fn(&Value) -> bool) -> Vec<(bool, Value)> {
        let mut leads = vec![false; self.nodes.len()];
        let leaf = self.nodes.iter().rposition(|(_, line)| is_leaf(line));
        std::iter::successors(leaf, |place| self.nodes[*place].0).for_each(|place| leads[place] = true);
        leads.into_iter().zip(self.nodes.into_iter().map(|(_, line)| line)).collect()
    }
}
