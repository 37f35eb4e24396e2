//! The slice index: which pods Kubernetes lists for each function.

mod pods;
mod slice;

use foldhash::HashMap;

pub use pods::{Pod, Pods};
pub use slice::{Endpoint, SELECTOR, Slice, SliceName};

use crate::model::FunctionName;

#[derive(Debug, Default)]
pub struct Index {
    owners: HashMap<SliceName, FunctionName>,
    functions: HashMap<FunctionName, Vec<(SliceName, Vec<Endpoint>)>>,
}

impl Index {
    /// Stores a slice, or deletes it. Returns the functions that this concerns.
    pub fn set(&mut self, name: SliceName, slice: Option<Slice>) -> Vec<FunctionName> {
        let mut concerned = Vec::from_iter(self.owners.remove(&name));
        if let Some(function) = concerned.first()
            && let Some(slices) = self.functions.get_mut(function)
        {
            slices.retain(|(known, _)| *known != name);
            if slices.is_empty() {
                self.functions.remove(function);
            }
        }
        if let Some(slice) = slice {
            self.owners.insert(name.clone(), slice.function.clone());
            let slices = self.functions.entry(slice.function.clone()).or_default();
            slices.reserve_exact(1);
            slices.push((name, slice.endpoints));
            // Which slice changed last must not decide which address a dual-stack pod is called at.
            slices.sort_by(|(one, _), (other, _)| one.cmp(other));
            concerned.push(slice.function);
            concerned.dedup();
        }
        concerned
    }

    pub fn endpoints(&self, function: &str) -> impl Iterator<Item = &Endpoint> {
        let slices = self.functions.get(function).into_iter().flatten();
        slices.flat_map(|(_, endpoints)| endpoints)
    }

    pub fn ready_count(&self, function: &str) -> usize {
        self.endpoints(function).filter(|it| it.is_ready).count()
    }

    pub fn function_count(&self) -> usize {
        self.functions.len()
    }
}

#[cfg(test)]
mod tests;
