//! A runtime's description of its own structures.

use rustc_hash::FxHashMap;

/// Bounds the search through base classes, which a damaged description may make circular.
const DEEPEST_INHERITANCE: usize = 8;

/// The structures, global variables and constants of one build of a runtime.
#[derive(Default)]
pub(super) struct Layouts {
    structures: FxHashMap<String, Structure>,
    /// Constants, and the addresses of global variables.
    values: FxHashMap<String, u64>,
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
