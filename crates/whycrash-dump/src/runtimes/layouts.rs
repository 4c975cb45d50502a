//! A runtime's description of its own structures.

use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashMap;

/// Bounds the search through base classes, which a damaged description may make circular.
const DEEPEST_INHERITANCE: usize = 8;
/// The most that is read of one runtime's names and tables. Damage can point every frame at the same long one.
const MOST_BYTES_READ: u64 = 1 << 30;
/// What a read counts as at least.
const SMALLEST_READ: u64 = 64;

/// The structures, global variables and constants of one build of a runtime.
#[derive(Default)]
pub(super) struct Layouts {
    structures: FxHashMap<String, Structure>,
    /// Constants, and the addresses of global variables.
    values: FxHashMap<String, u64>,
    /// Counted here because every read of the runtime has its layouts at hand.
    bytes_read: AtomicU64,
}

#[derive(Default)]
pub(super) struct Structure {
    pub parent: Option<String>,
    pub size: Option<u64>,
    pub fields: FxHashMap<String, Field>,
}

#[derive(Clone, Copy)]
pub(super) struct Field {
    pub offset: u64,
    /// Its size in bytes, where the description gives one.
    pub width: Option<usize>,
}

impl Layouts {
    /// The structure of this name, which is added if it is new.
    pub fn define(&mut self, name: &str) -> &mut Structure {
        self.structures.entry(name.to_owned()).or_default()
    }

    pub fn define_value(&mut self, name: String, value: u64) {
        self.values.insert(name, value);
    }

    /// Counts a read, and tells whether it is still allowed.
    pub fn allow_read(&self, size: usize) -> bool {
        self.bytes_read.fetch_add(SMALLEST_READ.max(size as u64), Ordering::Relaxed) < MOST_BYTES_READ
    }

    pub fn size(&self, structure: &str) -> Option<u64> {
        self.structures.get(structure)?.size
    }

    pub fn value(&self, name: &str) -> Option<u64> {
        self.values.get(name).copied()
    }

    /// The field `Structure.name`, which a base class may declare. Of alternatives, `A.x|B.y`, the first that exists.
    pub fn field(&self, paths: &str) -> Option<Field> {
        paths.split('|').find_map(|path| {
            let (structure, name) = path.split_once('.')?;
            let parent = |child: &&Structure| self.structures.get(child.parent.as_ref()?);
            let lineage = std::iter::successors(self.structures.get(structure), parent);
            lineage.take(DEEPEST_INHERITANCE).find_map(|structure| structure.fields.get(name).copied())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Field, Layouts, MOST_BYTES_READ};

    #[test]
    fn a_field_is_found_in_a_base_class_and_a_circle_ends() {
        let mut layouts = Layouts::default();
        layouts.define("Base").fields.insert("size".into(), Field { offset: 8, width: None });
        layouts.define("Base").parent = Some("Derived".into());
        layouts.define("Derived").parent = Some("Base".into());
        assert_eq!(layouts.field("Derived.length|Derived.size").map(|field| field.offset), Some(8));
        assert!(layouts.field("Derived.length").is_none());
    }

    #[test]
    fn reads_are_refused_once_the_allowance_is_spent() {
        let layouts = Layouts::default();
        assert!(layouts.allow_read(MOST_BYTES_READ as usize - 1) && layouts.allow_read(1));
        assert!(!layouts.allow_read(1));
    }
}
